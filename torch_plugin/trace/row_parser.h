#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "torch_plugin/trace/trace_format.h"

namespace snugfit::trace {

// The unparsed fields of one row. The parse methods throw TraceError.
struct Row {
  Op op = Op::kStep;
  std::array<std::string_view, kColumnNames.size()> fields;

  uint64_t parse_integer(Column column) const;
  uint64_t parse_integer_or_zero(Column column) const;
};

// Splits lines into rows. The header determines the separator and the column order.
class RowParser {
 public:
  // Returns nullopt for the header, a comment or an empty row. Throws TraceError.
  std::optional<Row> parse_line(std::string_view line);

  bool has_header() const { return header_field_count_ > 0; }

 private:
  void split_fields(std::string_view line);
  void read_header(std::string_view line);

  char separator_ = ',';
  size_t header_field_count_ = 0;
  std::array<std::optional<size_t>, kColumnNames.size()> field_indexes_;
  std::vector<std::string_view> fields_;
};

}  // namespace snugfit::trace

#pragma once

#include <zlib.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace snugfit::trace {

// Reads the lines of a plain or gzipped file in constant memory. Throws TraceError.
class LineReader {
 public:
  explicit LineReader(const std::string& path);

  // Returns the next line, valid until the next call. LF, CRLF and CR each end a line.
  std::optional<std::string_view> read_line();

  // The number of the last line returned, or of the line that failed to read.
  uint64_t line_number() const { return line_number_; }

 private:
  bool refill_buffer();

  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::vector<char> buffer_;
  std::string_view unread_;
  uint64_t line_number_ = 0;
  uint64_t text_bytes_ = 0;
  bool is_after_carriage_return_ = false;
};

}  // namespace snugfit::trace

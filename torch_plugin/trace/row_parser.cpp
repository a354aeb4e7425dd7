#include "torch_plugin/trace/row_parser.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <format>
#include <ranges>
#include <string>

#include "torch_plugin/trace/trace_reader.h"

namespace snugfit::trace {
namespace {

constexpr std::string_view kSeparators = ",;\t|";
constexpr std::string_view kPadding = " \t\"";
constexpr std::string_view kPaddingAndSeparators = " \t\",;|";

std::string_view trim(std::string_view text, std::string_view characters) {
  const auto is_trimmed = [&](char c) { return std::ranges::count(characters, c) > 0; };
  while (!text.empty() && is_trimmed(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_trimmed(text.back())) text.remove_suffix(1);
  return text;
}

bool equals_ignoring_case(std::string_view text, std::string_view lower_case_keyword) {
  return std::ranges::equal(text, lower_case_keyword,
                            [](unsigned char a, char b) { return std::tolower(a) == b; });
}

template <size_t N>
std::optional<size_t> find_keyword(std::string_view text,
                                   const std::array<std::string_view, N>& keywords) {
  for (size_t i = 0; i < N; ++i) {
    if (equals_ignoring_case(text, keywords[i])) return i;
  }
  return std::nullopt;
}

// Quotes `text` for an error message: truncates it and replaces unprintable characters.
std::string quote_text(std::string_view text) {
  std::string printable(text.substr(0, 60));
  std::ranges::replace_if(printable, [](unsigned char c) { return std::isprint(c) == 0; }, '?');
  return std::format("'{}{}'", printable, printable.size() < text.size() ? "..." : "");
}

uint64_t parse_uint64(std::string_view name, std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  const std::string_view suffix(end, text.end());
  // pandas writes 7 as 7.0 in a column with missing values. 7.000 may mean 7000, so is rejected.
  if (error != std::errc() || !(suffix.empty() || suffix == ".0" || suffix == ".00")) {
    throw TraceError(std::format("{} is {}; expected an unsigned decimal integer below 2^64", name,
                                 quote_text(text)));
  }
  return value;
}

void check_version(std::string_view comment) {
  if (!equals_ignoring_case(comment.substr(0, kVersionPrefix.size()), kVersionPrefix)) return;
  const std::string_view text = trim(comment.substr(kVersionPrefix.size()), kPadding);
  if (std::isdigit(static_cast<unsigned char>(text.front())) == 0) return;
  const uint64_t version = parse_uint64("the version", text);
  if (version != kVersion) {
    throw TraceError(std::format("this trace has version {}, and this snugfit reads version {}{}",
                                 version, kVersion, version > kVersion ? "; upgrade snugfit" : ""));
  }
}

}  // namespace

uint64_t Row::parse_integer(Column column) const {
  if (fields[column].empty()) {
    throw TraceError(std::format("{} needs a value in the column '{}'",
                                 kOpNames[static_cast<size_t>(op)], kColumnNames[column]));
  }
  return parse_uint64(kColumnNames[column], fields[column]);
}

uint64_t Row::parse_integer_or_zero(Column column) const {
  return fields[column].empty() ? 0 : parse_integer(column);
}

void RowParser::split_fields(std::string_view line) {
  fields_.clear();
  bool in_quotes = false;
  size_t start = 0;
  for (size_t i = 0; i <= line.size(); ++i) {
    if (i == line.size() || (line[i] == separator_ && !in_quotes)) {
      fields_.push_back(trim(line.substr(start, i - start), kPadding));
      start = i + 1;
    } else if (line[i] == '"') {
      in_quotes = !in_quotes;
    }
  }
  if (in_quotes) throw TraceError("unterminated quote");
}

void RowParser::read_header(std::string_view line) {
  separator_ = *std::ranges::max_element(kSeparators, {},
                                         [&](char c) { return std::ranges::count(line, c); });
  split_fields(line);
  for (size_t i = 0; i < fields_.size(); ++i) {
    const auto column = find_keyword(fields_[i], kColumnNames);
    if (!column) continue;
    if (field_indexes_[*column]) {
      throw TraceError(std::format("the header has two columns named {}", quote_text(fields_[i])));
    }
    field_indexes_[*column] = i;
  }
  for (const Column column : {kOp, kId, kBytes, kStream}) {
    if (field_indexes_[column]) continue;
    throw TraceError(std::format(
        "expected the header op,id,bytes,stream, but {} has no column '{}' (comments start with #)",
        quote_text(line), kColumnNames[column]));
  }
  header_field_count_ = fields_.size();
}

std::optional<Row> RowParser::parse_line(std::string_view line) {
  const std::string_view content = trim(line, kPaddingAndSeparators);
  if (content.empty()) return std::nullopt;
  if (content.front() == '#') {
    check_version(content);
    return std::nullopt;
  }
  if (!has_header()) {
    // Skip Excel's "sep=" line: the separator is detected from the header.
    if (!content.starts_with("sep=")) read_header(line);
    return std::nullopt;
  }

  split_fields(line);
  while (!fields_.empty() && fields_.back().empty()) fields_.pop_back();
  if (fields_.size() > header_field_count_) {
    throw TraceError(std::format("the row has {} fields, and the header {}", fields_.size(),
                                 header_field_count_));
  }
  Row row;
  for (size_t column = 0; column < field_indexes_.size(); ++column) {
    const size_t field_index = field_indexes_[column].value_or(fields_.size());
    if (field_index < fields_.size()) row.fields[column] = fields_[field_index];
  }
  const auto op = find_keyword(row.fields[kOp], kOpNames);
  if (!op) {
    throw TraceError(std::format(
        "unknown op {}; the ops are {}", quote_text(row.fields[kOp]),
        kOpNames | std::views::join_with(std::string_view(", ")) | std::ranges::to<std::string>()));
  }
  row.op = static_cast<Op>(*op);
  return row;
}

}  // namespace snugfit::trace

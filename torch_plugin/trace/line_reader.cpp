#include "torch_plugin/trace/line_reader.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <format>

#include "torch_plugin/trace/trace_reader.h"

namespace snugfit::trace {
namespace {

constexpr size_t kBufferBytes = size_t{256} << 10;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

void check_size(uint64_t bytes) {
  if (bytes > kMaxTextBytes) {
    throw TraceError(std::format("the trace is over the limit of {} GiB", kMaxTextBytes >> 30));
  }
}

}  // namespace

LineReader::LineReader(const std::string& path) : file_(nullptr, gzclose), buffer_(kBufferBytes) {
  file_.reset(gzopen(path.c_str(), "rbe"));
  if (!file_) throw TraceError(std::strerror(errno));
  if (std::filesystem::is_regular_file(path)) check_size(std::filesystem::file_size(path));
  refill_buffer();
  if (unread_.starts_with(kByteOrderMark)) unread_.remove_prefix(kByteOrderMark.size());
  if (unread_.substr(0, kMaxLineBytes).find('\0') != std::string_view::npos) {
    throw TraceError("this is not UTF-8 text; a trace is a CSV file in UTF-8, plain or gzipped");
  }
}

bool LineReader::refill_buffer() {
  const size_t unread_bytes = unread_.size();
  if (unread_bytes > 0) std::memmove(buffer_.data(), unread_.data(), unread_bytes);
  const int bytes_read =
      gzread(file_.get(), buffer_.data() + unread_bytes, buffer_.size() - unread_bytes);
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) throw TraceError(std::strerror(errno));
  if (status == Z_BUF_ERROR) throw TraceError("the gzip data is truncated");
  if (status != Z_OK) throw TraceError("the gzip data is corrupt");
  check_size(text_bytes_ += bytes_read);
  unread_ = {buffer_.data(), unread_bytes + bytes_read};
  return bytes_read > 0;
}

std::optional<std::string_view> LineReader::read_line() {
  ++line_number_;
  if (unread_.empty() && !refill_buffer()) return std::nullopt;
  if (is_after_carriage_return_ && unread_.front() == '\n') unread_.remove_prefix(1);

  size_t length = 0;
  do {
    const auto is_line_end = [](char c) { return c == '\n' || c == '\r'; };
    length = std::ranges::find_if(unread_, is_line_end) - unread_.begin();
    if (length > kMaxLineBytes) {
      throw TraceError(std::format("the line is over the limit of {} bytes", kMaxLineBytes));
    }
  } while (length == unread_.size() && refill_buffer());
  if (unread_.empty()) return std::nullopt;
  if (line_number_ > kMaxLines) {
    throw TraceError(std::format("the trace is over the limit of {} lines", kMaxLines));
  }

  const std::string_view line = unread_.substr(0, length);
  is_after_carriage_return_ = unread_.substr(length).starts_with('\r');
  unread_.remove_prefix(std::min(length + 1, unread_.size()));
  return line;
}

}  // namespace snugfit::trace

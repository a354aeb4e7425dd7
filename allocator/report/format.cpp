#include "allocator/report/format.h"

#include <algorithm>
#include <bit>
#include <format>

#include "allocator/common/units.h"

namespace snugfit::report {
namespace {

bool is_continuation_byte(char byte) { return (byte & 0xc0) == 0x80; }

// The byte length of the first character of `text`, or 0 for a control character or invalid UTF-8.
std::size_t get_printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= ' ' && lead != 0x7f ? 1 : 0;
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (lead < 0xc2 || lead > 0xf4 || length > text.size()) return 0;
  if (!std::ranges::all_of(text.substr(1, length - 1), is_continuation_byte)) return 0;
  const auto second = static_cast<unsigned char>(text[1]);
  const unsigned min_second = lead == 0xc2 || lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const unsigned max_second = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  return second >= min_second && second <= max_second ? length : 0;
}

}  // namespace

std::string format_bytes(std::size_t bytes) {
  const auto convert_to = [&](std::size_t unit) {
    return static_cast<double>(bytes) / static_cast<double>(unit);
  };
  if (bytes <= kKiB) return std::format("{} bytes", bytes);
  if (bytes <= kMiB) return std::format("{:.2f} KiB", convert_to(kKiB));
  if (bytes <= kGiB) return std::format("{:.2f} MiB", convert_to(kMiB));
  return std::format("{:.2f} GiB", convert_to(kGiB));
}

std::string format_size_option(std::size_t bytes) {
  return std::format("{}MiB", round_up(bytes, kMiB) / kMiB);
}

// Python cannot raise an exception whose message is not UTF-8, and a control character could move
// the terminal cursor.
std::string sanitize_utf8(std::string_view name, std::size_t width) {
  std::string sanitized;
  if (name.size() > width) {
    sanitized = "...";
    name.remove_prefix(name.size() - width + sanitized.size());
    while (!name.empty() && is_continuation_byte(name.front())) name.remove_prefix(1);
  }
  while (!name.empty()) {
    const std::size_t length = get_printable_length(name);
    sanitized += length > 0 ? name.substr(0, length) : "?";
    name.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return sanitized;
}

}  // namespace snugfit::report

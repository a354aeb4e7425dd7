// Formats sizes and untrusted names for a report.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace snugfit::report {

// In PyTorch's format: "20.00 MiB".
std::string format_bytes(std::size_t bytes);

// In SNUGFIT_CONF's syntax, rounded up: "20MiB".
std::string format_size_option(std::size_t bytes);

// Returns a suffix of `name` as at most `width` bytes of printable UTF-8.
std::string sanitize_utf8(std::string_view name, std::size_t width);

}  // namespace snugfit::report

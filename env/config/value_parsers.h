// Parsers for each type of value. The caller prefixes an Error's message with the quoted value, as
// in "'6' needs a unit".
#pragma once

#include <chrono>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "allocator/common/options.h"
#include "env/config/error.h"

namespace snugfit::config {

inline constexpr std::size_t kMiB = std::size_t{1} << 20;
inline constexpr std::size_t kMaxSizeBytes = std::size_t{1} << 60;
inline constexpr std::size_t kMinSplitBytes = 20 * kMiB;

// "6G", "1.5 GiB". Units are binary, and only zero may omit the unit.
std::size_t parse_size(std::string_view text, std::size_t min_bytes);

// A size whose default unit is MiB, as in PyTorch's `_mb` options. As in PyTorch, a value that is
// too large is clamped (to kMaxSizeBytes).
std::size_t parse_mebibytes(std::string_view text, std::size_t min_bytes);

// "0.8" or "80%": at most 1, and above 0 unless `allows_zero`.
double parse_fraction(std::string_view text, bool allows_zero = false);

bool parse_bool(std::string_view text);

// Whether `text` is a keyword that disables an option.
bool is_off_keyword(std::string_view text);

// "10s", "500 ms", "2min", or a sum in descending units such as "1m30s". The default unit is
// seconds.
std::chrono::milliseconds parse_duration(std::string_view text);

// The absolute path of a directory that is writable or can be created. "~/" expands to $HOME.
std::string parse_directory(std::string_view text);

// "4" or "[256:1,512:2,>:4]".
std::vector<RoundingRange> parse_rounding(std::string_view text);

// The index of `text` among the lower-case `names`.
std::size_t parse_enum(std::string_view text, std::initializer_list<std::string_view> names);

}  // namespace snugfit::config

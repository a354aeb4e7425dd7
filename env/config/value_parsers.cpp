#include "env/config/value_parsers.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <limits>
#include <optional>
#include <ranges>
#include <string>
#include "env/config/text.h"
#include "env/config/tokenizer.h"

namespace snugfit::config {
namespace {

struct Quantity {
  double number = 0;
  std::string unit;  // Lower case.
};

Quantity parse_quantity(std::string_view text, std::string_view expected) {
  text = trim(text);
  Quantity quantity;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), quantity.number);
  if (error == std::errc::invalid_argument || std::isnan(quantity.number)) {
    throw Error(std::format("is not {}", expected));
  }
  if (text.find(',') != text.npos) {
    throw Error("has a comma in a number: use a decimal point, and no thousands separator");
  }
  if (error == std::errc::result_out_of_range) {
    quantity.number = std::numeric_limits<double>::infinity();
  }
  quantity.unit = to_lower_case(trim({end, text.end()}));
  return quantity;
}

// The base-2 logarithm of the bytes in `unit`.
int get_unit_exponent(std::string_view unit) {
  if (unit == "b" || unit == "bytes") return 0;
  const std::size_t prefix = std::string_view("kmgt").find(unit.front());
  const std::string_view suffix = unit.substr(1);
  if (prefix == unit.npos ||
      !(suffix.empty() || suffix == "b" || suffix == "i" || suffix == "ib")) {
    throw Error("has an unknown unit: use B, KiB, MiB, GiB or TiB");
  }
  return 10 * static_cast<int>(prefix + 1);
}

bool is_one_of(std::string_view token, std::initializer_list<std::string_view> keywords) {
  return std::ranges::find(keywords, token) != keywords.end();
}

double get_milliseconds_per_unit(std::string_view unit) {
  if (is_one_of(unit, {"ms", "msec", "millisecond", "milliseconds"})) return 1;
  if (is_one_of(unit, {"", "s", "sec", "secs", "second", "seconds"})) return 1e3;
  if (is_one_of(unit, {"m", "min", "mins", "minute", "minutes"})) return 60e3;
  if (is_one_of(unit, {"h", "hr", "hrs", "hour", "hours"})) return 3600e3;
  throw Error("has an unknown unit: use ms, s, min or h");
}

// In milliseconds. Only a single term may omit its unit, since "1h30" is ambiguous.
double sum_duration_terms(std::string_view text, std::optional<double> previous_unit = {}) {
  const auto [number, suffix] = parse_quantity(text, "a duration, such as 10s or 1m30s, or off");
  const std::size_t unit_end = std::min(suffix.find_first_of("0123456789"), suffix.size());
  const std::string_view unit_name = trim(std::string_view(suffix).substr(0, unit_end));
  const bool is_last = unit_end == suffix.size();
  if (unit_name.empty() && (previous_unit || !is_last)) {
    throw Error("needs a unit after each number, as in 1m30s");
  }
  const double unit = get_milliseconds_per_unit(unit_name);
  if (previous_unit && unit >= *previous_unit) {
    throw Error("needs its units in descending order, as in 1m30s");
  }
  if (is_last || number < 0) return number * unit;
  return (number * unit) + sum_duration_terms(std::string_view(suffix).substr(unit_end), unit);
}

double parse_byte_count(std::string_view text, std::string_view default_unit) {
  auto [number, unit] = parse_quantity(text, "a size, such as 512MiB or 6GiB");
  if (unit.empty()) unit = number == 0 ? "b" : default_unit;
  if (unit.empty()) throw Error(std::format("needs a unit, as in {0}GiB or {0}MiB", trim(text)));
  return std::ldexp(number, get_unit_exponent(unit));
}

std::size_t check_size_range(double bytes, std::size_t min_bytes) {
  if (bytes < static_cast<double>(min_bytes) || bytes > static_cast<double>(kMaxSizeBytes)) {
    throw Error(std::format("is out of range: it must be from {} MiB to 1 EiB",
                            static_cast<double>(min_bytes) / kMiB));
  }
  return static_cast<std::size_t>(bytes);
}

std::optional<std::size_t> parse_unsigned(std::string_view text) {
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return number;
}

std::size_t parse_divisions(std::string_view text) {
  const auto divisions = parse_unsigned(text);
  if (!divisions || (*divisions != 0 && !std::has_single_bit(*divisions))) {
    throw Error("needs a number of divisions that is 0 or a power of two");
  }
  return *divisions;
}

std::size_t parse_log2_mebibytes(std::string_view text) {
  const std::size_t bytes = parse_mebibytes(text, kMiB);
  if (!std::has_single_bit(bytes)) throw Error("needs sizes that are powers of two");
  return static_cast<std::size_t>(std::countr_zero(bytes / kMiB));
}

// As in PyTorch, a listed size covers requests from itself to its double, the first one covers
// all smaller requests too, and ">" covers all above the size before it. Others are not rounded.
std::vector<RoundingRange> parse_rounding_bands(std::string_view list) {
  std::vector<std::size_t> divisions_by_exponent(std::bit_width(kMaxSizeBytes / kMiB));
  std::size_t previous_end = 0;
  for (const auto& [size, divisions] : split_entries(list)) {
    const bool is_open_ended = size == ">";
    const std::size_t end =
        is_open_ended ? divisions_by_exponent.size() : parse_log2_mebibytes(size) + 1;
    const std::size_t begin = is_open_ended || previous_end == 0 ? previous_end : end - 1;
    std::fill(divisions_by_exponent.data() + begin, divisions_by_exponent.data() + end,
              parse_divisions(divisions));
    previous_end = end;
  }
  std::vector<RoundingRange> bands{{0, divisions_by_exponent.front()}};
  for (std::size_t exponent = 1; exponent < divisions_by_exponent.size(); ++exponent) {
    if (divisions_by_exponent[exponent] == bands.back().divisions) continue;
    bands.push_back({kMiB << exponent, divisions_by_exponent[exponent]});
  }
  return bands;
}

}  // namespace

std::size_t parse_size(std::string_view text, std::size_t min_bytes) {
  return check_size_range(parse_byte_count(text, ""), min_bytes);
}

std::size_t parse_mebibytes(std::string_view text, std::size_t min_bytes) {
  return check_size_range(std::min(parse_byte_count(text, "mib"), double{kMaxSizeBytes}),
                          min_bytes);
}

double parse_fraction(std::string_view text, bool allows_zero) {
  constexpr std::string_view kExpected = "a fraction, such as 0.8 or 80%";
  const auto [number, unit] = parse_quantity(text, kExpected);
  if (!unit.empty() && unit != "%") throw Error(std::format("is not {}", kExpected));
  const double fraction = unit.empty() ? number : number / 100;
  if (fraction < 0 || fraction > 1 || (fraction == 0 && !allows_zero)) {
    throw Error(std::format("is out of range: it must be {} 0 and at most 1 (100%)",
                            allows_zero ? "at least" : "above"));
  }
  return fraction;
}

bool parse_bool(std::string_view text) {
  return parse_enum(text, {"true", "false", "1", "0", "on", "off", "yes", "no"}) % 2 == 0;
}

bool is_off_keyword(std::string_view text) {
  return is_one_of(to_lower_case(text),
                   {"off", "false", "no", "none", "never", "null", "disabled", "unlimited"});
}

std::chrono::milliseconds parse_duration(std::string_view text) {
  constexpr double kMaxMilliseconds = 1000 * 3600e3;
  const double milliseconds = sum_duration_terms(trim(text));
  if (milliseconds == 0) throw Error("is ambiguous: use off for never, or 1ms for immediately");
  if (milliseconds < 1 || milliseconds > kMaxMilliseconds) {
    throw Error("is out of range: it must be from 1 ms to 1000 h");
  }
  return std::chrono::milliseconds(std::llround(milliseconds));
}

std::string parse_directory(std::string_view text) {
  namespace fs = std::filesystem;
  const char* home = std::getenv("HOME");
  const bool has_home_prefix = home != nullptr && (text == "~" || text.starts_with("~/"));
  std::error_code error;
  const fs::path directory = fs::absolute(
      has_home_prefix ? std::string(home).append(text.substr(1)) : std::string(text), error);
  if (error) throw Error("cannot be used: " + error.message());
  fs::path existing_ancestor = directory;
  while (!fs::exists(existing_ancestor, error) && existing_ancestor.has_relative_path()) {
    existing_ancestor = existing_ancestor.parent_path();
  }
  if (!fs::is_directory(existing_ancestor, error) ||
      access(existing_ancestor.c_str(), W_OK | X_OK) != 0) {
    throw Error(
        std::format("cannot be used: {} is not a writable directory", existing_ancestor.string()));
  }
  return directory.string();
}

std::vector<RoundingRange> parse_rounding(std::string_view text) {
  if (!text.starts_with('[')) return {{0, parse_divisions(text)}};
  if (!text.ends_with(']')) throw Error("is missing its closing ']'");
  return parse_rounding_bands(text.substr(1, text.size() - 2));
}

std::size_t parse_enum(std::string_view text, std::initializer_list<std::string_view> names) {
  const auto* match = std::ranges::find(names, to_lower_case(text));
  if (match == names.end()) {
    const auto list = names | std::views::join_with(std::string_view(", "));
    throw Error("is not one of " + std::ranges::to<std::string>(list));
  }
  return static_cast<std::size_t>(match - names.begin());
}

}  // namespace snugfit::config

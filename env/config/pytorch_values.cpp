#include "env/config/pytorch_values.h"

#include <algorithm>
#include <cstdlib>
#include <format>

#include "env/config/text.h"
#include "env/config/tokenizer.h"
#include "env/config/value_parsers.h"

namespace snugfit::config {
namespace {

std::string remove_whitespace(std::string_view value) {
  std::string text(value);
  std::erase_if(text, [](char character) { return kWhitespace.contains(character); });
  return text;
}

std::string normalize_integer(std::string_view value, unsigned long long minimum = 0) {
  const std::string text = remove_whitespace(value);
  char* end = nullptr;
  const unsigned long long number = std::strtoull(text.c_str(), &end, 10);
  return end == text.c_str() ? std::string(value) : std::to_string(std::max(number, minimum));
}

std::string normalize_real(std::string_view value) {
  const std::string text = remove_whitespace(value);
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  return end == text.c_str() ? std::string(value) : std::format("{}", number);
}

std::string normalize_rounding(std::string_view value) {
  if (!value.starts_with('[') || !value.ends_with(']')) return normalize_integer(value);
  const std::string list = remove_whitespace(value.substr(1, value.size() - 2));
  std::string text;
  for (const auto& [size, divisions] : split_entries(list)) {
    if (!text.empty()) text += ',';
    text += std::format("{}:{}", normalize_integer(size), normalize_integer(divisions));
  }
  return std::format("[{}]", text);
}

}  // namespace

std::string normalize_pytorch_value(std::string_view key, std::string_view value,
                                    std::string_view settings) {
  if (key == "expandable_segments") return remove_whitespace(value);
  if (key == "roundup_power2_divisions") return normalize_rounding(value);
  if (!key.ends_with("_mb")) return normalize_real(value);
  // large_segment_size_mb lowers PyTorch's minimum, but not the size of snugfit's segments.
  const bool has_lower_minimum = settings.contains("large_segment_size_mb");
  return normalize_integer(value, has_lower_minimum ? kMinSplitBytes / kMiB : 0);
}

}  // namespace snugfit::config

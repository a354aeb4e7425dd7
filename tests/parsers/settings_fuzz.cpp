// Any input either throws an Error that names its variable, or gives options that are in range.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>

#include "env/config/settings.h"
#include "env/config/value_parsers.h"

namespace snugfit::config {
namespace {

bool is_valid_fraction(std::optional<double> fraction) {
  return !fraction || (*fraction >= 0 && *fraction <= 1);
}

bool is_in_range(const Options& options) {
  const SegmentOptions& segments = options.segments;
  const auto has_invalid_divisions = [](RoundingRange range) {
    return std::popcount(range.divisions) > 1;
  };
  return std::max({options.limit.bytes.value_or(0), options.spill_bytes,
                   segments.max_split_bytes.value_or(0), segments.max_non_split_rounding_bytes}) <=
             kMaxSizeBytes &&
         is_valid_fraction(options.limit.device_fraction) &&
         is_valid_fraction(segments.garbage_collection_threshold) &&
         (!options.idle_release || options.idle_release->count() > 0) &&
         std::ranges::is_sorted(segments.rounding, {}, &RoundingRange::from_bytes) &&
         std::ranges::none_of(segments.rounding, has_invalid_divisions);
}

void check_parse_result(const Variable& snugfit_variable, const Variable& pytorch_variable) {
  try {
    if (!is_in_range(parse_settings(snugfit_variable, pytorch_variable))) std::abort();
  } catch (const Error& error) {
    if (!std::string_view(error.what()).starts_with("FUZZED")) std::abort();
  }
}

}  // namespace
}  // namespace snugfit::config

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  // report_dir accesses the file system, so restrict it to relative paths of one component.
  if (text.find_first_of("/~") != text.npos) return 0;
  snugfit::config::check_parse_result({"FUZZED", text}, {});
  snugfit::config::check_parse_result({}, {"FUZZED", text});
  return 0;
}

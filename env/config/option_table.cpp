#include "env/config/option_table.h"

#include <algorithm>
#include <array>

#include "env/config/text.h"
#include "env/config/value_parsers.h"

namespace snugfit::config {
namespace {

constexpr std::size_t kMinLimitBytes = 2 * kMiB;  // The driver's allocation granularity.

void apply_max_fraction(Limit& limit, double fraction) {
  limit.device_fraction = std::min(limit.device_fraction.value_or(1.0), fraction);
}

constexpr auto kOptionTable = std::to_array<OptionDefinition>({
    {"limit", "SIZE or PERCENT%", "none", Owner::kSnugfit,
     "Maximum reserved memory on each device. A request that needs more is an out-of-memory error.",
     [](Options& options, std::string_view value) {
       if (is_off_keyword(value)) return;
       if (value.ends_with('%')) return apply_max_fraction(options.limit, parse_fraction(value));
       options.limit.bytes = parse_size(value, kMinLimitBytes);
     }},
    {"per_process_memory_fraction", "FRACTION", "none", Owner::kPyTorch,
     "The limit as a fraction of device memory. If limit is also set, the lower one applies.",
     [](Options& options, std::string_view value) {
       if (!is_off_keyword(value))
         apply_max_fraction(options.limit, parse_fraction(value, /*allows_zero=*/true));
     }},
    {"expandable_segments", "true or false", "true", Owner::kPyTorch,
     "True allocates pages of CUDA virtual memory; false allocates cudaMalloc segments. Unless "
     "true is set explicitly, CUDA graphs and MemPools use segments.",
     [](Options& options, std::string_view value) {
       options.expandable_segments = parse_bool(value);
       options.segments.is_expandable_explicit = options.expandable_segments;
     }},
    {"moves", "eager, fenced or off", "eager", Owner::kSnugfit,
     "Which free pages may be remapped at a new address: any that the requesting stream could "
     "reuse, only those that the device has finished using, or none.",
     [](Options& options, std::string_view value) {
       options.remap_mode = static_cast<RemapMode>(parse_enum(value, {"eager", "fenced", "off"}));
     }},
    {"idle_release", "DURATION or off", "off", Owner::kSnugfit,
     "How long a page may stay unused before it is released to the driver. The timeout grows for "
     "pages that are repeatedly needed again.",
     [](Options& options, std::string_view value) {
       options.idle_release =
           is_off_keyword(value) ? std::nullopt : std::optional(parse_duration(value));
     }},
    {"spill", "SIZE or off", "off", Owner::kSnugfit,
     "Maximum host memory that may back each device's allocations when a request would otherwise "
     "fail. Kernels that access it are much slower.",
     [](Options& options, std::string_view value) {
       options.spill_bytes =
           is_off_keyword(value) || value == "0" ? 0 : parse_size(value, kMinLimitBytes);
     }},
    {"report_dir", "DIRECTORY", "none", Owner::kSnugfit,
     "Where each process writes its last out-of-memory report, as JSON. It is created if it does "
     "not exist.",
     [](Options& options, std::string_view value) {
       options.report_dir = is_off_keyword(value) ? "" : parse_directory(value);
     }},
    {"log", "off, error, warning, info or debug", "warning", Owner::kSnugfit,
     "Minimum severity of the messages written to standard error.",
     [](Options& options, std::string_view value) {
       if (to_lower_case(value) == "warn") value = "warning";
       options.log =
           static_cast<LogLevel>(parse_enum(value, {"off", "error", "warning", "info", "debug"}));
     }},
    {"max_split_size_mb", "MiB or SIZE, at least 20", "none", Owner::kPyTorch,
     "Segments only. Larger blocks are not split, and serve only requests that are also larger.",
     [](Options& options, std::string_view value) {
       const std::size_t bytes =
           is_off_keyword(value) ? kMaxSizeBytes : parse_mebibytes(value, kMinSplitBytes);
       if (bytes < kMaxSizeBytes) options.segments.max_split_bytes = bytes;
     }},
    {"max_non_split_rounding_mb", "MiB or SIZE, at least 20", "20", Owner::kPyTorch,
     "Segments only. How much larger than the request an unsplit block may be.",
     [](Options& options, std::string_view value) {
       options.segments.max_non_split_rounding_bytes = parse_mebibytes(value, kMinSplitBytes);
     }},
    {"garbage_collection_threshold", "FRACTION", "none", Owner::kPyTorch,
     "Segments only. Above this fraction of the limit, the oldest free segments are released.",
     [](Options& options, std::string_view value) {
       if (!is_off_keyword(value))
         options.segments.garbage_collection_threshold = parse_fraction(value);
     }},
    {"roundup_power2_divisions", "N or [MiB:N,...,>:N]", "none", Owner::kPyTorch,
     "Requests are rounded up to one of N steps between consecutive powers of two. N is a power of "
     "two; the list sets it by request size.",
     [](Options& options, std::string_view value) {
       if (!is_off_keyword(value)) options.segments.rounding = parse_rounding(value);
     }},
});

}  // namespace

std::span<const OptionDefinition> get_option_table() { return kOptionTable; }

}  // namespace snugfit::config

// Estimates the minimum limit, or free memory, with which a finished job would succeed.
#pragma once

#include <algorithm>

#include "allocator/stats/statistics.h"

namespace snugfit::report {

// Excludes idle pages, which the heap reuses when the device is full. The margin covers different
// placement on a smaller device, which may leave more pages partly used.
inline std::size_t estimate_min_limit(const LifetimeStats& lifetime) {
  if (lifetime.allocation_count == 0) return 0;
  const std::size_t peak_live_bytes = lifetime.peak_live_bytes;
  const std::size_t margin_bytes =
      std::min(16 * kMiB + peak_live_bytes / 32, 48 * kMiB) + peak_live_bytes / 512;
  const std::size_t compacted_bytes = peak_live_bytes + lifetime.peak_overhead_bytes;
  const std::size_t observed_peak_bytes = lifetime.peak_reserved_bytes + lifetime.peak_host_bytes;
  return round_up(std::min(compacted_bytes, observed_peak_bytes) + margin_bytes, 2 * kMiB);
}

}  // namespace snugfit::report

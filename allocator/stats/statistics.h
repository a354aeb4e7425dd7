// The statistics that a heap reports.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "allocator/stats/stat.h"

namespace snugfit {

struct Statistics {
  CountAndBytesStats allocated;  // Live blocks.
  CountAndBytesStats active;     // Those, and freed blocks that other streams may still be using.
  StatArray requested;           // The active blocks' sizes before rounding.
  CountAndBytesStats reserved;   // Pages and segments on the device.
  CountAndBytesStats inactive_split;  // Free blocks inside partly used segments.
  Stat oversize_blocks;
  Stat oversize_segments;
  Stat host_bytes;               // Host pages.
  std::int64_t retry_count = 0;  // Requests that needed a synchronization and a retry.
  std::int64_t oom_count = 0;
  std::int64_t synchronize_count = 0;
  std::int64_t device_allocation_count = 0;
  std::int64_t device_free_count = 0;
  std::int64_t max_split_bytes = -1;  // -1 if max_split_size_mb does not apply.
};

// Statistics that the program cannot reset.
struct LifetimeStats {
  std::size_t peak_live_bytes = 0;
  std::size_t peak_reserved_bytes = 0;
  std::size_t peak_host_bytes = 0;
  // The maximum device capacity required beyond the live bytes, sampled at each growth.
  std::size_t peak_overhead_bytes = 0;
  std::uint64_t allocation_count = 0;
  std::uint64_t spill_count = 0;
  std::uint64_t remap_count = 0;
  std::uint64_t oom_count = 0;
  std::uint64_t device_allocation_count = 0;  // Pages and segments on the device.
  std::uint64_t alias_mapping_count = 0;
  // The longest period in which much reserved memory stayed unused, and the minimum during it.
  std::chrono::milliseconds longest_idle{0};
  std::size_t longest_idle_bytes = 0;
};

}  // namespace snugfit

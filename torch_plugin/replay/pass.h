// A pass replays a trace once, through one allocator, at one simulated device capacity.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "torch_plugin/replay/allocators.h"
#include "torch_plugin/trace/trace_reader.h"

namespace snugfit::replay {

inline constexpr size_t kMaxTimelinePoints = 1000;

struct PassConfig {
  AllocatorKind allocator = AllocatorKind::kSnugfit;
  uint64_t capacity_bytes = 0;
  // A timed pass skips device work and statistics, and reports only ns_per_pair.
  bool is_timed = false;
  bool is_plugin_mode = false;
};

// Totals from the simulator's counters.
struct Costs {
  uint64_t driver_us = 0;
  uint64_t memory_calls = 0;
  uint64_t host_waits = 0;
  uint64_t simulator_ns = 0;  // Wall time spent inside the simulator.
};

// The peaks over one interval of the trace, which ends after `allocation_count` allocations.
struct TimelinePoint {
  uint64_t allocation_count = 0;
  uint64_t live_bytes = 0;
  uint64_t reserved_bytes = 0;
};

// Contains no pointers, because the child process returns it through shared memory.
struct PassResult {
  bool is_finished = false;
  uint64_t allocation_count = 0;
  uint64_t peak_reserved_bytes = 0;
  Costs costs;
  uint64_t second_half_allocation_count = 0;
  Costs second_half_costs;
  double ns_per_pair = 0;
  size_t timeline_point_count = 0;
  std::array<TimelinePoint, kMaxTimelinePoints> timeline;
};

// Call at most once per process: an installed allocator cannot be reset. Device OOM is reported in
// the result, a simulator violation aborts, and other errors throw. Stores the number of completed
// allocations in `progress`, which another process may read.
PassResult run_pass(const trace::Trace& trace, const PassConfig& pass,
                    std::atomic<uint64_t>& progress);

}  // namespace snugfit::replay

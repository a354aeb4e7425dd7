// Attributes each byte of a device's memory to a category.
#pragma once

#include <vector>

#include "allocator/report/report_input.h"

namespace snugfit::report {

// The other byte counts sum to `total_bytes` exactly, even when their sources disagree. This is
// "ledger" in the JSON report; docs/reports.md defines the categories.
struct MemoryBreakdown {
  std::size_t total_bytes = 0;
  std::size_t requested_bytes = 0;
  std::size_t rounding_bytes = 0;
  std::size_t deferred_bytes = 0;
  std::size_t private_pool_bytes = 0;
  std::size_t partly_used_bytes = 0;
  std::size_t idle_bytes = 0;
  std::size_t this_process_bytes = 0;  // Outside the allocator.
  std::size_t other_process_bytes = 0;
  std::size_t driver_bytes = 0;
  std::size_t unknown_bytes = 0;
  std::size_t free_bytes = 0;

  std::vector<driver::GpuProcess> other_processes;  // In descending order of size.
  // In a container: one of these is this process, but NVML lists the host's PIDs.
  std::vector<driver::GpuProcess> unidentified_processes;

  std::size_t get_allocated_bytes() const { return requested_bytes + rounding_bytes; }
  std::size_t get_cached_bytes() const {
    return deferred_bytes + private_pool_bytes + partly_used_bytes + idle_bytes;
  }
};

// Whether this process is known to have a CUDA context on the device.
bool has_context(const ReportInput& input);

MemoryBreakdown compute_breakdown(const ReportInput& input);

}  // namespace snugfit::report

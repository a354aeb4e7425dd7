#include "allocator/report/memory_breakdown.h"

#include <algorithm>
#include <functional>

namespace snugfit::report {
namespace {

using driver::GpuProcess;

std::size_t get_process_bytes(const GpuProcess& process) { return process.bytes.value_or(0); }

// Null on a MIG slice, since NVML describes the whole physical device.
const NvmlSample* get_applicable_sample(const ReportInput& input) {
  const bool is_applicable =
      input.nvml_sample && input.nvml_sample->usage.total <= input.capacity_bytes / 2 * 3;
  return is_applicable ? &*input.nvml_sample : nullptr;
}

struct ProcessUsage {
  std::size_t this_process_bytes = 0;
  std::size_t other_process_bytes = 0;
};

// If NVML lists the host's PIDs, this process is one of those that use at least the heap's reserved
// bytes. Each result is then the minimum over all these candidates.
ProcessUsage classify_processes(const ReportInput& input, const NvmlSample& sample,
                                MemoryBreakdown& breakdown) {
  std::vector<GpuProcess> processes = sample.usage.processes;
  std::ranges::stable_sort(processes, std::greater(), get_process_bytes);
  const auto may_be_this_process = [&](const GpuProcess& process) {
    return !process.bytes || *process.bytes >= sample.reserved_bytes_at_sample;
  };
  const bool is_listed = std::ranges::any_of(processes, [&](const GpuProcess& process) {
    return process.pid == input.pid && may_be_this_process(process);
  });
  ProcessUsage usage;
  for (const GpuProcess& process : processes) {
    const bool is_candidate =
        is_listed ? process.pid == input.pid : has_context(input) && may_be_this_process(process);
    (is_candidate ? breakdown.unidentified_processes : breakdown.other_processes)
        .push_back(process);
    usage.other_process_bytes += get_process_bytes(process);
  }
  if (breakdown.unidentified_processes.empty()) return usage;
  usage.other_process_bytes -= get_process_bytes(breakdown.unidentified_processes.front());
  usage.this_process_bytes = saturating_sub(
      get_process_bytes(breakdown.unidentified_processes.back()), sample.reserved_bytes_at_sample);
  if (breakdown.unidentified_processes.size() == 1) breakdown.unidentified_processes.clear();
  return usage;
}

}  // namespace

bool has_context(const ReportInput& input) {
  if (input.free_bytes) return true;
  const NvmlSample* sample = get_applicable_sample(input);
  return sample != nullptr &&
         std::ranges::count(sample->usage.processes, input.pid, &GpuProcess::pid) > 0;
}

MemoryBreakdown compute_breakdown(const ReportInput& input) {
  const NvmlSample* sample = get_applicable_sample(input);
  MemoryBreakdown breakdown;
  breakdown.total_bytes =
      std::max(input.capacity_bytes, sample != nullptr ? sample->usage.total : 0);
  ProcessUsage usage =
      sample != nullptr ? classify_processes(input, *sample, breakdown) : ProcessUsage{};
  std::size_t library_bytes = 0;
  for (const LibraryUsage& library : input.libraries) library_bytes += library.bytes;

  // In descending order of reliability, so that a discrepancy reduces the least reliable value.
  std::size_t remaining_bytes = breakdown.total_bytes;
  const auto attribute = [&](std::size_t bytes) {
    bytes = std::min(bytes, remaining_bytes);
    remaining_bytes -= bytes;
    return bytes;
  };
  const MemoryUsage& heap_usage = input.heap_usage;
  breakdown.requested_bytes = attribute(heap_usage.requested_bytes);
  breakdown.rounding_bytes = attribute(heap_usage.rounding_bytes);
  breakdown.deferred_bytes = attribute(heap_usage.pending_free_bytes);
  breakdown.private_pool_bytes = attribute(heap_usage.private_pool_bytes);
  breakdown.partly_used_bytes = attribute(heap_usage.fragmented_bytes);
  breakdown.idle_bytes = attribute(heap_usage.idle_bytes);
  breakdown.free_bytes =
      attribute(input.free_bytes.value_or(sample != nullptr ? sample->usage.free : 0));
  breakdown.driver_bytes = attribute(std::max(breakdown.total_bytes - input.capacity_bytes,
                                              sample != nullptr ? sample->usage.reserved : 0));
  breakdown.this_process_bytes = attribute(std::max(usage.this_process_bytes, library_bytes));
  // A process without a context has no device memory, so all usage belongs to other processes.
  const bool lacks_context = sample != nullptr && input.failure && !has_context(input);
  breakdown.other_process_bytes =
      attribute(lacks_context ? remaining_bytes : usage.other_process_bytes);
  breakdown.unknown_bytes = remaining_bytes;
  return breakdown;
}

}  // namespace snugfit::report

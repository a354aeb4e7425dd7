// Synthetic report inputs, which need no driver.
#pragma once

#include <array>

#include "allocator/report/diagnosis.h"
#include "tests/support/simulator_helpers.h"

namespace snugfit::report {

inline constexpr unsigned kThisPid = 100;
inline constexpr unsigned kOtherPid = 200;

// In MiB. The remaining capacity is free.
struct DeviceUsage {
  std::size_t capacity = 8192;
  std::size_t live = 0;
  std::size_t deferred = 0;
  std::size_t pools = 0;
  std::size_t partly_used = 0;
  std::size_t idle = 0;
  std::size_t outside = 0;
  std::size_t others = 0;
  std::size_t driver = 0;
};

inline ReportInput make_failed_input(const DeviceUsage& usage_mib, std::size_t request_mib) {
  ReportInput input;
  input.pid = kThisPid;
  input.failure = FailedRequest{request_mib * kMiB};
  input.capacity_bytes = (usage_mib.capacity - usage_mib.driver) * kMiB;
  MemoryUsage& heap_usage = input.heap_usage;
  heap_usage.requested_bytes = usage_mib.live * kMiB;
  heap_usage.pending_free_bytes = usage_mib.deferred * kMiB;
  heap_usage.private_pool_bytes = usage_mib.pools * kMiB;
  heap_usage.fragmented_bytes = usage_mib.partly_used * kMiB;
  heap_usage.idle_bytes = usage_mib.idle * kMiB;
  heap_usage.reserved_bytes = (usage_mib.live + usage_mib.deferred + usage_mib.pools +
                               usage_mib.partly_used + usage_mib.idle) *
                              kMiB;
  const std::size_t this_process_bytes = heap_usage.reserved_bytes + usage_mib.outside * kMiB;
  const std::size_t free = input.capacity_bytes - this_process_bytes - usage_mib.others * kMiB;
  input.free_bytes = free;
  driver::NvmlMemoryInfo usage{usage_mib.capacity * kMiB,
                               usage_mib.driver * kMiB,
                               free,
                               {{kThisPid, "python", this_process_bytes}}};
  if (usage_mib.others > 0)
    usage.processes.push_back({kOtherPid, "ollama", usage_mib.others * kMiB});
  input.nvml_sample = NvmlSample{usage, heap_usage.reserved_bytes};
  return input;
}

inline driver::NvmlMemoryInfo& get_nvml_usage(ReportInput& input) {
  return input.nvml_sample ? input.nvml_sample->usage
                           : throw std::logic_error("input.nvml_sample is empty");
}

inline FailedRequest& get_failure(ReportInput& input) {
  return input.failure ? *input.failure : throw std::logic_error("input.failure is empty");
}

inline Diagnosis diagnose_input(const ReportInput& input) {
  return diagnose(input, compute_breakdown(input));
}

inline DeviceUsage make_random_usage(test::Random& random) {
  DeviceUsage usage_mib;
  usage_mib.capacity = 2 * random.next_between(512, 96 * 1024);
  std::size_t remaining_mib = usage_mib.capacity;
  for (std::size_t* part :
       {&usage_mib.live, &usage_mib.others, &usage_mib.outside, &usage_mib.pools,
        &usage_mib.partly_used, &usage_mib.deferred, &usage_mib.idle}) {
    *part = random.one_in(3) ? 0 : 2 * random.next_below(remaining_mib / 3 + 1);
    remaining_mib -= *part;
  }
  return usage_mib;
}

// Each data source may be missing, or disagree with the others.
inline ReportInput make_inconsistent_input(test::Random& random) {
  const DeviceUsage usage_mib = make_random_usage(random);
  ReportInput input = make_failed_input(usage_mib, random.next_below(usage_mib.capacity));
  const auto draw_size = [&] { return random.next_below(input.capacity_bytes); };
  const std::string name(random.next_below(300), random.one_in(2) ? 'x' : '\n');
  input.heap_usage.rounding_bytes = random.next_below(kGiB);
  for (std::size_t count = random.next_below(6); count > 0; --count) {
    const auto pid = static_cast<unsigned>(random.next_below(1 << 22));
    get_nvml_usage(input).processes.push_back({pid, name, draw_size()});
    if (random.one_in(4)) get_nvml_usage(input).processes.back().bytes.reset();
    input.libraries.push_back({name, draw_size() / 8});
    input.by_size.push_back({"", draw_size(), random.next_below(9999), draw_size()});
    input.by_source.push_back({name + ":1", 0, random.next_below(9999), draw_size()});
  }
  input.host_available_bytes = random.one_in(2) ? draw_size() : 0;
  if (random.one_in(3)) input.free_bytes = draw_size();
  if (random.one_in(6)) input.free_bytes.reset();
  if (random.one_in(3)) ++input.pid;
  if (random.one_in(6)) input.nvml_sample.reset();
  if (random.one_in(4)) input.heap_usage.limit = draw_size();
  if (random.one_in(3)) input.heap_usage.spill_limit = input.heap_usage.spilled_bytes = draw_size();
  for (bool* flag : {&input.heap_usage.is_paged, &input.heap_usage.is_capturing,
                     &input.heap_usage.is_host_vmm_unsupported, &get_failure(input).is_external,
                     &get_failure(input).is_device_inferred, &input.is_remapping_disabled,
                     &input.heap_usage.custom_allocator_failed}) {
    if (random.one_in(5)) *flag = !*flag;
  }
  if (random.one_in(8)) get_failure(input).request_bytes.reset();
  if (random.one_in(8)) input.failure.reset();
  return input;
}

}  // namespace snugfit::report

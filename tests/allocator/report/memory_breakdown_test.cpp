#include "allocator/report/memory_breakdown.h"

#include <gtest/gtest.h>

#include "tests/allocator/report/report_inputs.h"

namespace snugfit::report {
namespace {

constexpr DeviceUsage kBusyDevice{.live = 4000,
                                  .deferred = 10,
                                  .pools = 20,
                                  .partly_used = 30,
                                  .idle = 40,
                                  .outside = 500,
                                  .others = 2000,
                                  .driver = 300};

TEST(MemoryBreakdown, AttributesEachCategory) {
  const MemoryBreakdown breakdown = compute_breakdown(make_failed_input(kBusyDevice, 1));
  EXPECT_EQ(breakdown.total_bytes, 8192 * kMiB);
  EXPECT_EQ(breakdown.get_allocated_bytes(), 4000 * kMiB);
  EXPECT_EQ(breakdown.get_cached_bytes(), 100 * kMiB);
  EXPECT_EQ(breakdown.this_process_bytes, 500 * kMiB);
  EXPECT_EQ(breakdown.other_process_bytes, 2000 * kMiB);
  EXPECT_EQ(breakdown.driver_bytes, 300 * kMiB);
  EXPECT_EQ(breakdown.free_bytes, 1292 * kMiB);
  EXPECT_EQ(breakdown.unknown_bytes, 0);
  ASSERT_EQ(breakdown.other_processes.size(), 1);
  EXPECT_EQ(breakdown.other_processes[0].name, "ollama");
}

TEST(MemoryBreakdown, SumsToTotalWhenSourcesDisagree) {
  test::Random random(1);
  for (int iteration = 0; iteration < 5000; ++iteration) {
    const MemoryBreakdown breakdown = compute_breakdown(make_inconsistent_input(random));
    std::size_t remaining_bytes = breakdown.total_bytes;
    for (const std::size_t part :
         {breakdown.get_allocated_bytes(), breakdown.get_cached_bytes(),
          breakdown.this_process_bytes, breakdown.other_process_bytes, breakdown.driver_bytes,
          breakdown.unknown_bytes, breakdown.free_bytes}) {
      ASSERT_LE(part, remaining_bytes) << iteration;
      remaining_bytes -= part;
    }
    ASSERT_EQ(remaining_bytes, 0) << iteration;
  }
}

TEST(MemoryBreakdown, ReportsUnattributedMemoryAsUnknown) {
  ReportInput without_nvml = make_failed_input(kBusyDevice, 1);
  without_nvml.nvml_sample.reset();
  ReportInput without_processes = make_failed_input(kBusyDevice, 1);
  get_nvml_usage(without_processes).processes.clear();
  ReportInput under_wsl = make_failed_input(kBusyDevice, 1);
  for (driver::GpuProcess& process : get_nvml_usage(under_wsl).processes) process.bytes.reset();
  ReportInput on_a_mig_slice = make_failed_input(kBusyDevice, 1);
  get_nvml_usage(on_a_mig_slice).total *= 7;
  for (const ReportInput& input : {without_nvml, without_processes, under_wsl, on_a_mig_slice}) {
    const MemoryBreakdown breakdown = compute_breakdown(input);
    EXPECT_EQ(breakdown.unknown_bytes, 2500 * kMiB);
    EXPECT_EQ(breakdown.this_process_bytes + breakdown.other_process_bytes, 0);
  }
}

TEST(MemoryBreakdown, IdentifiesThisProcessBySizeWithHostPids) {
  ReportInput input = make_failed_input(kBusyDevice, 1);
  input.pid = kOtherPid;  // A PID collision with a process smaller than the heap.
  const MemoryBreakdown breakdown = compute_breakdown(input);
  EXPECT_EQ(breakdown.this_process_bytes, 500 * kMiB);
  EXPECT_EQ(breakdown.other_process_bytes, 2000 * kMiB);
}

TEST(MemoryBreakdown, AttributesLowerBoundsWhenThisProcessIsAmbiguous) {
  ReportInput input = make_failed_input({.live = 1000, .outside = 500, .others = 4000}, 1);
  input.pid = 1;
  const MemoryBreakdown breakdown = compute_breakdown(input);
  EXPECT_EQ(breakdown.this_process_bytes, 500 * kMiB);
  EXPECT_EQ(breakdown.other_process_bytes, 1500 * kMiB);
  EXPECT_EQ(breakdown.unknown_bytes, 2500 * kMiB);
  EXPECT_EQ(breakdown.unidentified_processes.size(), 2);
}

}  // namespace
}  // namespace snugfit::report

#include "allocator/report/diagnosis.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "allocator/report/advice.h"
#include "tests/allocator/report/report_inputs.h"

namespace snugfit::report {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

std::string format_diagnosis(const ReportInput& input) {
  const MemoryBreakdown breakdown = compute_breakdown(input);
  const Diagnosis diagnosis = diagnose(input, breakdown);
  std::string text = format_summary(input, breakdown, diagnosis);
  for (const std::string& line : build_advice(input, breakdown, diagnosis)) text += "\n" + line;
  return text;
}

void expect_diagnosis(const ReportInput& input, const std::string& expected_summary,
                      const std::string& expected_advice) {
  EXPECT_THAT(format_diagnosis(input), StartsWith("Verdict: " + expected_summary));
  EXPECT_THAT(format_diagnosis(input), HasSubstr(expected_advice));
}

TEST(Diagnosis, NamesTheCauseAndTheShortfall) {
  expect_diagnosis(make_failed_input({.others = 192}, 9000), "request_too_large, 1000.00 MiB",
                   "shape");
  expect_diagnosis(make_failed_input({.live = 8000, .idle = 92}, 500), "does_not_fit, 308.00 MiB",
                   "Use less");
  expect_diagnosis(make_failed_input({.live = 6000, .others = 2000}, 500),
                   "other_processes, 308.00 MiB", "Stop");
  expect_diagnosis(make_failed_input({.live = 2000, .outside = 6000}, 500),
                   "other_libraries, 308.00 MiB", "JAX");
  expect_diagnosis(make_failed_input({.live = 6000, .pools = 2000}, 500),
                   "private_pools, 308.00 MiB", "pool=");
  expect_diagnosis(make_failed_input({.live = 6000, .partly_used = 2000}, 500),
                   "fragmentation, 308.00", "partly used");
  expect_diagnosis(make_failed_input({.live = 6000}, 500), "driver_refused, no shortfall", "retry");
}

TEST(Diagnosis, NamesACategoryOnlyIfItCoversTheShortfall) {
  EXPECT_EQ(diagnose_input(make_failed_input({.live = 7892, .others = 300}, 300)).cause,
            OomCause::kOtherProcesses);
  EXPECT_EQ(diagnose_input(make_failed_input({.live = 7892, .others = 300}, 301)).cause,
            OomCause::kDoesNotFit);
  expect_diagnosis(make_failed_input({.live = 7592, .pools = 300, .others = 300}, 500),
                   "does_not_fit", "several");
  // A context cannot be freed.
  expect_diagnosis(make_failed_input({.live = 7792, .outside = 400}, 20), "does_not_fit",
                   "Use less");
}

TEST(Diagnosis, FreeingTheReclaimableBytesEliminatesTheShortfall) {
  test::Random random(2);
  std::set<OomCause> causes_seen;
  for (int iteration = 0; iteration < 5000; ++iteration) {
    DeviceUsage usage_mib = make_random_usage(random);
    const std::size_t request = random.next_between(1, usage_mib.capacity + usage_mib.capacity / 8);
    std::size_t limit = random.one_in(3) ? random.next_below(usage_mib.capacity) * kMiB : SIZE_MAX;
    const auto run_diagnosis = [&] {
      ReportInput input = make_failed_input(usage_mib, request);
      input.heap_usage.limit = limit;
      return diagnose_input(input);
    };
    const Diagnosis before = run_diagnosis();
    causes_seen.insert(before.cause);
    if (before.reclaimable_bytes == 0) continue;
    if (before.cause == OomCause::kOtherProcesses) usage_mib.others = 0;
    if (before.cause == OomCause::kOtherLibraries)
      usage_mib.outside -= before.reclaimable_bytes / kMiB;
    if (before.cause == OomCause::kLimit) limit = before.required_limit_bytes;
    if (before.cause == OomCause::kPrivatePools) usage_mib.pools = 0;
    if (before.cause == OomCause::kFragmentation) usage_mib.partly_used = 0;
    ASSERT_EQ(run_diagnosis().shortfall_bytes, 0)
        << iteration << ": " << get_cause_name(before.cause);
  }
  EXPECT_EQ(causes_seen.size(), 8);
}

TEST(Diagnosis, ReportsTheRequiredLimit) {
  ReportInput input = make_failed_input({.live = 900, .idle = 50}, 500);
  input.heap_usage.limit = 1000 * kMiB;
  expect_diagnosis(input, "limit, 400.00 MiB", "limit:1400MiB, and any memory fraction to 0.18.");

  input = make_failed_input({.live = 7900}, 500);
  input.heap_usage.limit = 8000 * kMiB;
  expect_diagnosis(input, "does_not_fit", "both the GPU and the limit");
}

TEST(Diagnosis, CountsLibrariesTowardTheSharedLimit) {
  ReportInput input = make_failed_input({.live = 600, .outside = 300}, 200);
  input.heap_usage.external_bytes = 300 * kMiB;
  input.heap_usage.limit = input.heap_usage.shared_limit = 1000 * kMiB;
  expect_diagnosis(input, "limit, 100.00 MiB", "limit:1100MiB");
  get_failure(input).is_external = true;
  expect_diagnosis(input, "limit, 100.00 MiB", "limit:1100MiB");
  input.heap_usage.shared_limit = SIZE_MAX;
  input.heap_usage.limit = 600 * kMiB;
  EXPECT_EQ(diagnose_input(input).cause, OomCause::kDriverRefused);
}

TEST(Diagnosis, NamesTheCustomAllocatorOnlyIfItWasCalled) {
  const std::string message = "The custom allocator backing this MemPool returned nullptr.";
  ReportInput input = make_failed_input({.live = 900}, 500);
  input.heap_usage.custom_allocator_failed = true;
  expect_diagnosis(input, "custom_allocator, no shortfall. " + message, "warnings or logs");
  EXPECT_THAT(format_diagnosis(input), Not(HasSubstr("driver")));

  input.heap_usage.limit = 1000 * kMiB;
  expect_diagnosis(input, "limit, 400.00 MiB", "limit:1400MiB");
  EXPECT_THAT(format_diagnosis(input), Not(HasSubstr("custom allocator")));

  input = make_failed_input({.live = 6000, .others = 2000}, 500);
  input.heap_usage.custom_allocator_failed = true;
  expect_diagnosis(input, "other_processes, 308.00 MiB", message);
}

TEST(Advice, ForFragmentationDependsOnSettings) {
  ReportInput input = make_failed_input({.live = 6000, .partly_used = 2000}, 500);
  EXPECT_THAT(format_diagnosis(input), Not(HasSubstr("SNUGFIT_CONF")));
  input.is_remapping_disabled = true;
  EXPECT_THAT(format_diagnosis(input), HasSubstr("SNUGFIT_CONF=moves:eager"));
  input.heap_usage.is_paged = false;
  EXPECT_THAT(format_diagnosis(input), HasSubstr("SNUGFIT_CONF=expandable_segments:True"));
  input.heap_usage.is_vmm_unsupported = true;
  EXPECT_THAT(format_diagnosis(input), HasSubstr("SNUGFIT_CONF=max_split_size_mb:128"));
}

TEST(Advice, SuggestsEmptyCacheIfIdleMemoryWasUnusable) {
  ReportInput input = make_failed_input({.live = 6000, .idle = 2000}, 500);
  input.heap_usage.is_capturing = true;
  expect_diagnosis(input, "private_pools, 308.00 MiB", "empty_cache() before it");
  input.heap_usage.is_capturing = false;
  get_failure(input).is_external = true;
  expect_diagnosis(input, "fragmentation, 308.00 MiB", "empty_cache() before this call");
}

TEST(Advice, NotesWhenLittleMemoryIsReclaimable) {
  expect_diagnosis(make_failed_input({.live = 8172, .others = 20}, 2), "other_processes",
                   "That frees little memory");
  EXPECT_THAT(format_diagnosis(make_failed_input({.live = 6192, .others = 2000}, 2)),
              Not(HasSubstr("frees little")));
}

TEST(Advice, ReportsUnknownMemoryWithoutAttributingIt) {
  ReportInput input = make_failed_input({.live = 6000, .others = 2000}, 500);
  input.nvml_sample.reset();
  expect_diagnosis(input, "does_not_fit", "1.95 GiB unaccounted for.\nFind the unknown memory");
}

TEST(Advice, SuggestsSpillOnlyIfItWouldSucceed) {
  ReportInput spillable_input = make_failed_input({.live = 8000}, 500);
  spillable_input.host_available_bytes = 308 * kMiB;
  EXPECT_THAT(format_diagnosis(spillable_input),
              HasSubstr("would have satisfied this request, slowly: "
                        "SNUGFIT_CONF=spill:308MiB"));
  const auto format_with_spill_after = [&](const auto& change) {
    ReportInput input = spillable_input;
    change(input);
    EXPECT_THAT(format_diagnosis(input), Not(HasSubstr("pill")));
    input.heap_usage.spill_limit = kGiB;
    return format_diagnosis(input);
  };
  EXPECT_THAT(
      format_with_spill_after([](ReportInput& input) { input.host_available_bytes -= kMiB; }),
      HasSubstr("only 307.00 MiB"));
  EXPECT_THAT(
      format_with_spill_after([](ReportInput& input) { input.heap_usage.is_capturing = true; }),
      HasSubstr("never spill"));
  EXPECT_THAT(format_with_spill_after(
                  [](ReportInput& input) { input.heap_usage.is_host_vmm_unsupported = true; }),
              HasSubstr("cannot create host pages"));
  EXPECT_THAT(
      format_with_spill_after([](ReportInput& input) { input.heap_usage.is_paged = false; }),
      HasSubstr("needs expandable_segments:True"));

  spillable_input.heap_usage.spill_limit = spillable_input.heap_usage.host_reserved_bytes =
      100 * kMiB;
  spillable_input.heap_usage.spilled_bytes = 100 * kMiB;
  EXPECT_THAT(format_diagnosis(spillable_input), HasSubstr("spill:408MiB"));
}

}  // namespace
}  // namespace snugfit::report

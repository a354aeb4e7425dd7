// The page size policy, growth rounding and the remap budget.
#include "allocator/policy/growth_rounding.h"
#include "allocator/policy/page_size_policy.h"
#include "allocator/policy/remap_budget.h"
#include "tests/support/backing_suite.h"

namespace snugfit::test {
namespace {

TEST(PageSizePolicyTest, GrowsWithJobAndShrinksAsDeviceFills) {
  const auto get_page_size = [](std::size_t available_bytes, std::size_t reserved_bytes,
                                std::uint64_t allocation_count = 0) {
    return PageSizePolicy(2 * kMiB, available_bytes, reserved_bytes, allocation_count)
        .get_page_size(kGiB);
  };
  EXPECT_LT(get_page_size(70 * kGiB, 0), get_page_size(70 * kGiB, 8 * kGiB));
  EXPECT_LT(get_page_size(70 * kGiB, 8 * kGiB, 5'000'000), get_page_size(70 * kGiB, 8 * kGiB));
  EXPECT_EQ(get_page_size(kGiB, 8 * kGiB), 4 * kMiB);
}

TEST(PageSizePolicyTest, PagesAreAlignedAndCoverRequest) {
  for (const std::size_t granularity : {2 * kMiB, 32 * kMiB}) {
    const PageSizePolicy policy(granularity, 60 * kGiB, 4 * kGiB, 0);
    for (std::size_t bytes = granularity; bytes < kGiB; bytes += granularity) {
      const std::size_t page = policy.get_page_size(bytes);
      ASSERT_EQ(page % granularity, 0);
      ASSERT_GE(page * policy.get_page_count(bytes), bytes);
      ASSERT_LT(page * (policy.get_page_count(bytes) - 1), bytes);
    }
  }
}

TEST(GrowthRoundingTest, RoundsOnlyNearGrowingSize) {
  GrowthRounding rounding;
  std::size_t size = 64 * kMiB + kAlignment;
  for (int step = 0; step < 10; ++step) EXPECT_FALSE(rounding.on_miss(size));
  EXPECT_EQ(rounding.round_size(size), size);

  for (int step = 0; step < 3; ++step) rounding.on_miss(size += 64 * kKiB);
  EXPECT_GT(rounding.round_size(size), size);
  EXPECT_LE(rounding.round_size(size), size + size / 32);
  for (const std::size_t other : {8 * kMiB + kAlignment, kGiB + kAlignment}) {
    EXPECT_EQ(rounding.round_size(other), other);
  }
  rounding.reset();
  EXPECT_EQ(rounding.round_size(size), size);
}

TEST(GrowthRoundingTest, RoundedWorkloadCanUseWholeCapacity) {
  constexpr std::size_t kLayerCount = 8;
  constexpr int kTokenCount = 100;
  HeapFixture fixture({}, make_two_device_config(4 * kGiB));
  std::vector<void*> cache(kLayerCount);
  std::size_t size = 32 * kMiB;
  for (int token = 0; token < kTokenCount; ++token) {
    size += 16 * kKiB;
    for (void*& layer : cache) {
      if (void* previous = std::exchange(layer, fixture.allocate(size))) fixture.free(previous);
    }
  }
  EXPECT_GT(fixture.heap().get_allocation_size(cache.back()), size);

  // The last request is near the growing size, and would not fit if it were rounded up.
  for (void* layer : cache) fixture.free(layer);
  fixture.allocate(4 * kGiB - size);
  EXPECT_NE(fixture.try_allocate(size), nullptr);
  fixture.free_all_and_check_leaks();
}

RemapBudget::Request make_request(std::uint64_t allocation_count, std::size_t waste_bytes) {
  return {8 * kGiB, 8 * kGiB + waste_bytes, allocation_count, 0, false};
}

// Requests a remap of 10 mappings every 100 allocations, and counts those approved in the second
// half of the run.
int count_steady_state_remaps(std::size_t waste_bytes, double mapping_us) {
  RemapBudget budget;
  int remap_count = 0;
  for (std::uint64_t allocation_count = 0; allocation_count < 200'000; allocation_count += 100) {
    const RemapBudget::Request request = make_request(allocation_count, waste_bytes);
    if (budget.is_growth_waste_negligible(request) || !budget.is_within_budget(request, 10, 0))
      continue;
    budget.record_remap_cost(10, 10 * mapping_us);
    remap_count += allocation_count >= 100'000 ? 1 : 0;
  }
  return remap_count;
}

TEST(RemapBudgetTest, SteadyStateCostIsUnderHalfMicrosecondPerAllocation) {
  const int remap_count = count_steady_state_remaps(kGiB, 40);
  EXPECT_GT(remap_count, 0);
  EXPECT_LT(remap_count * 10 * 40, 0.5 * 100'000);
}

TEST(RemapBudgetTest, SlowDriverGetsFewerRemaps) {
  EXPECT_LT(count_steady_state_remaps(kGiB, 400), count_steady_state_remaps(kGiB, 40) / 5);
}

TEST(RemapBudgetTest, NegligibleWasteCausesNoRemap) {
  EXPECT_EQ(count_steady_state_remaps(8 * kMiB, 40), 0);
}

TEST(RemapBudgetTest, GrowthAfterReleaseRefillsBudget) {
  RemapBudget budget;
  budget.is_growth_waste_negligible(make_request(0, 0));
  budget.record_remap_cost(100'000, 0);
  budget.is_growth_waste_negligible({kGiB, kGiB, 0, 0, false});
  budget.is_growth_waste_negligible(make_request(0, 32 * kMiB));
  EXPECT_TRUE(budget.is_within_budget(make_request(0, 32 * kMiB), 100, 0));
}

TEST(RemapBudgetTest, RemapCheaperThanGrowthNeedsNoBudget) {
  RemapBudget budget;
  budget.record_remap_cost(1000, 0);
  EXPECT_TRUE(budget.is_within_budget(make_request(0, 32 * kMiB), 10, 10));
  EXPECT_FALSE(budget.is_within_budget(make_request(0, 32 * kMiB), 10, 1));
}

}  // namespace
}  // namespace snugfit::test

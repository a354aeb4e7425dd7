// The slow path tries every recovery stage before it throws, and a failed request changes nothing.
#include "allocator/common/errors.h"
#include "tests/support/backing_suite.h"

namespace snugfit::test {
namespace {

SUITE_ON_BOTH_BACKINGS(SlowPath);

constexpr std::size_t kLargeRequest = kDeviceCapacity * 3 / 4;

TEST_P(SlowPath, AllocatesExactlyTheDeviceCapacity) {
  HeapFixture fixture(get_options());
  fixture.free(fixture.allocate(100));
  fixture.free(fixture.allocate(5 * kMiB, fixture.side_stream));
  fixture.free(fixture.allocate(kDeviceCapacity / 2, fixture.third_stream));
  fixture.allocate(kDeviceCapacity);
  EXPECT_EQ(fixture.try_allocate(1), nullptr);
  fixture.free_all_and_check_leaks();
}

TEST_P(SlowPath, FreeMemoryCallbackMayReenterHeap) {
  void* garbage = nullptr;
  HeapFixture* fixture_pointer = nullptr;
  HeapFixture fixture(get_options(), make_two_device_config(kDeviceCapacity), [&] {
    if (garbage == nullptr) return false;
    fixture_pointer->free(std::exchange(garbage, nullptr));
    fixture_pointer->free(fixture_pointer->allocate(3 * kMiB, fixture_pointer->side_stream));
    fixture_pointer->heap().empty_cache();
    return true;
  });
  fixture_pointer = &fixture;
  garbage = fixture.allocate(kLargeRequest);
  fixture.allocate(kLargeRequest);
  EXPECT_EQ(garbage, nullptr);
  fixture.free_all_and_check_leaks();
}

TEST_P(SlowPath, ThrowingCallbackLeavesHeapUsable) {
  bool must_throw = true;
  HeapFixture fixture(get_options(), make_two_device_config(kDeviceCapacity),
                      [&] { return must_throw ? throw std::range_error("") : false; });
  EXPECT_THROW(fixture.allocate(kLargeRequest), std::range_error);
  must_throw = false;
  fixture.allocate(kLargeRequest);
  fixture.free_all_and_check_leaks();
}

TEST_P(SlowPath, WaitsForPendingFrees) {
  HeapFixture fixture(get_options());
  void* block = fixture.allocate(kLargeRequest);
  fixture.read(block, nullptr, fixture.side_stream);
  fixture.heap().record_stream(block, 0, fixture.side_stream);
  fixture.free(block);
  fixture.allocate(kLargeRequest);
  EXPECT_EQ(fixture.heap().get_statistics().retry_count, 1);
  fixture.free_all_and_check_leaks();
}

TEST_P(SlowPath, UseOnOomPoolIsLastResort) {
  const PoolId pool{0, 1};
  HeapFixture fixture(get_options());
  fixture.heap().begin_pool(pool, matches_any_stream, false);
  fixture.free(fixture.allocate(kLargeRequest));
  fixture.heap().end_pool(pool);
  EXPECT_EQ(fixture.try_allocate(kLargeRequest), nullptr);
  fixture.heap().set_use_on_oom(pool, true);
  EXPECT_EQ(fixture.heap().find_allocation(fixture.allocate(32 * kMiB)).value().pool, PoolId{});
  EXPECT_EQ(fixture.heap().find_allocation(fixture.allocate(kLargeRequest)).value().pool, pool);
  fixture.heap().release_pool(pool);
  fixture.free_all_and_check_leaks();
}

TEST_P(SlowPath, RequestAboveCapacityNeitherSynchronizesNorReleases) {
  HeapFixture fixture(get_options());
  fixture.allocate(kDeviceCapacity / 4);
  fixture.free(fixture.allocate(kDeviceCapacity / 4));
  const std::size_t reserved_bytes = fixture.get_reserved_bytes();
  EXPECT_EQ(fixture.try_allocate(kDeviceCapacity), nullptr);
  EXPECT_EQ(fixture.get_reserved_bytes(), reserved_bytes);
  EXPECT_EQ(snugfit_sim_counters().host_waits, 0);
  fixture.free_all_and_check_leaks();
}

// vLLM's sleep mode unmaps the memory of tensors that stay allocated.
TEST_P(SlowPath, CustomAllocatorBlocksMayBeUnmapped) {
  const PoolId pool{0, 1};
  HeapFixture fixture(get_options());
  fixture.heap().retain_pool(
      pool, CustomSegmentAllocator{[](std::size_t) { return to_pointer(kGiB); }, [](void*) {}});
  fixture.heap().begin_pool(pool, matches_any_stream, false);
  void* unmapped_block = fixture.heap().allocate(kLargeRequest, nullptr);
  fixture.heap().end_pool(pool);
  fixture.free(fixture.allocate(kLargeRequest, fixture.side_stream));
  EXPECT_NE(fixture.try_allocate(kLargeRequest), nullptr);
  fixture.heap().free(unmapped_block);
  for (int use = 0; use < 2; ++use) fixture.heap().release_pool(pool);
  fixture.free_all_and_check_leaks();
}

TEST_P(SlowPath, FailedGrowthIsRolledBack) {
  SnugfitSimConfig config = make_two_device_config(kDeviceCapacity);
  config.unusable_tail_bytes = 64 * kMiB;
  HeapFixture fixture(get_options(), config);
  fixture.allocate(kDeviceCapacity / 2);
  const std::size_t reserved_bytes = fixture.get_reserved_bytes();
  EXPECT_EQ(fixture.try_allocate(kDeviceCapacity / 2 - 32 * kMiB), nullptr);
  EXPECT_LE(fixture.get_reserved_bytes(), reserved_bytes);
  fixture.allocate(kDeviceCapacity / 2 - 64 * kMiB);
  fixture.free_all_and_check_leaks();
}

TEST_P(SlowPath, LimitIsEnforcedAndCanBeRemoved) {
  HeapFixture fixture(get_options());
  fixture.heap().set_limit({kDeviceCapacity / 2, 0.25});
  fixture.free(fixture.allocate(kDeviceCapacity / 8, fixture.side_stream));
  fixture.allocate(kDeviceCapacity / 4);
  EXPECT_EQ(fixture.try_allocate(1), nullptr);
  EXPECT_EQ(snugfit_sim_peak_held_bytes(0), kDeviceCapacity / 4);
  fixture.heap().set_limit({});
  fixture.allocate(kLargeRequest);
  fixture.free_all_and_check_leaks();
}

TEST_P(SlowPath, UsesMemoryThatAnotherProcessReleases) {
  HeapFixture fixture(get_options());
  fixture.allocate(1);
  snugfit_sim_set_others_bytes(0, kLargeRequest);
  EXPECT_EQ(fixture.try_allocate(kDeviceCapacity / 2), nullptr);
  snugfit_sim_set_others_bytes(0, 0);
  fixture.allocate(kDeviceCapacity / 2);
  fixture.free_all_and_check_leaks();
}

TEST_P(SlowPath, FullDeviceAtInitializationIsRecoverableOom) {
  HeapFixture fixture(get_options());
  snugfit_sim_set_others_bytes(0, kDeviceCapacity);
  EXPECT_EQ(fixture.try_allocate(1), nullptr);
  snugfit_sim_set_others_bytes(0, 0);
  fixture.allocate(1);
  EXPECT_EQ(fixture.heap().uses_pages(), GetParam());
  fixture.free_all_and_check_leaks();
}

TEST(FailedRelease, IsRetriedByIdleRelease) {
  HeapFixture fixture;
  fixture.free(fixture.allocate(kLargeRequest));
  snugfit_sim_fail("cuMemUnmap", 1, CUDA_ERROR_UNKNOWN, 0);
  fixture.heap().empty_cache();
  EXPECT_GT(fixture.get_reserved_bytes(), 0);
  fixture.heap().release_idle(std::chrono::hours(1));
  EXPECT_EQ(fixture.get_reserved_bytes(), 0);
  fixture.free_all_and_check_leaks();
}

TEST(FailedRelease, LeaksNoAddressReservation) {
  HeapFixture fixture;
  fixture.free(fixture.allocate(kLargeRequest));
  snugfit_sim_fail("cuMemAddressFree", 1, CUDA_ERROR_UNKNOWN, 0);
  fixture.heap().empty_cache();
  EXPECT_EQ(snugfit_sim_counters().faults_injected, 1);
  fixture.free_all_and_check_leaks();
}

TEST(Fragmentation, CombinesFreeBlocksInEveryRemapMode) {
  for (const RemapMode remap_mode : {RemapMode::kEager, RemapMode::kFenced, RemapMode::kOff}) {
    Options options;
    options.remap_mode = remap_mode;
    HeapFixture fixture(options);
    fixture.fragment_heap(kDeviceCapacity / 8);
    fixture.allocate(kDeviceCapacity / 4 + kDeviceCapacity / 16);
    EXPECT_TRUE(remap_mode != RemapMode::kOff ||
                fixture.heap().get_lifetime_stats().remap_count == 0);
    fixture.free_all_and_check_leaks();
  }
}

TEST(Fragmentation, CombinesFreeBlocksAtMappingLimit) {
  std::uint64_t full_device_mapping_count = 0;
  {
    HeapFixture fixture;
    fixture.fragment_heap(kDeviceCapacity / 8);
    full_device_mapping_count = snugfit_sim_counters().live_mappings;
  }
  SnugfitSimConfig config = make_two_device_config(kDeviceCapacity);
  config.mapping_ceiling = full_device_mapping_count;
  HeapFixture fixture({}, config);
  fixture.fragment_heap(kDeviceCapacity / 8);
  ASSERT_EQ(snugfit_sim_counters().live_mappings, config.mapping_ceiling);
  fixture.allocate(kDeviceCapacity / 8 + kDeviceCapacity / 16);
  EXPECT_GT(snugfit_sim_calls("cuMemSetAccess"), snugfit_sim_counters().set_accesses);
  fixture.free_all_and_check_leaks();
}

TEST(Fragmentation, CombinesFreeBlocksWhenAddressReservationFails) {
  HeapFixture fixture;
  fixture.fragment_heap(kDeviceCapacity / 8);
  snugfit_sim_fail("cuMemAddressReserve", 1, CUDA_ERROR_OUT_OF_MEMORY, 1);
  fixture.allocate(kDeviceCapacity / 8 + kDeviceCapacity / 16);
  EXPECT_GT(snugfit_sim_counters().faults_injected, 0);
  fixture.free_all_and_check_leaks();
}

TEST(Slabs, PinNoLargePages) {
  // With free device memory for the slabs, and with the whole device cached in large pages.
  for (const std::size_t cached_bytes : {kDeviceCapacity / 2, kDeviceCapacity}) {
    HeapFixture fixture;
    fixture.free(fixture.allocate(cached_bytes));
    std::vector<void*> large_blocks;
    for (int index = 0; index < 50; ++index) {
      large_blocks.push_back(fixture.allocate(4 * kMiB));
      fixture.allocate(kMiB);
    }
    for (void* block : large_blocks) fixture.free(block);
    fixture.heap().empty_cache();
    EXPECT_EQ(fixture.get_reserved_bytes(), 50 * kMiB);
    fixture.free_all_and_check_leaks();
  }
}

TEST(Slabs, ReuseThePagesOfEmptySlabs) {
  HeapFixture fixture;
  for (int step = 0; step < 5; ++step) {
    std::vector<void*> blocks(20);
    for (void*& block : blocks) block = fixture.allocate(kMiB);
    for (void* block : blocks) fixture.free(block);
    fixture.free(fixture.allocate(20 * kMiB));
  }
  EXPECT_EQ(fixture.get_reserved_bytes(), 20 * kMiB);
  fixture.free_all_and_check_leaks();
}

}  // namespace
}  // namespace snugfit::test

// An invalid call throws an error that names the cause, and changes nothing.
#include <climits>

#include "allocator/allocator.h"
#include "tests/support/backing_suite.h"

namespace snugfit::test {
namespace {

SUITE_ON_BOTH_BACKINGS(UsageErrors);

bool throws_usage_error(const HeapFixture::Action& action, std::string_view cause) {
  try {
    action();
  } catch (const UsageError& error) {
    return std::string_view(error.what()).find(cause) != std::string_view::npos;
  }
  return false;
}

TEST_P(UsageErrors, FreeRejectsAllButStartOfLiveBlock) {
  const HeapFixture fixture;
  const auto allocator_owner = Allocator::create(get_options());
  Allocator& allocator = *allocator_owner;
  int host_variable = 0;
  for (const std::size_t bytes : {kKiB, 100 * kKiB, 30 * kMiB}) {
    Heap& heap = allocator.get_heap(1);
    void* live = heap.allocate(bytes, nullptr);
    void* freed = heap.allocate(bytes, nullptr);
    void* deferred = allocator.get_heap(0).allocate(bytes, nullptr);
    allocator.get_heap(0).record_stream(deferred, 0, fixture.side_stream);
    allocator.free(freed);
    allocator.free(deferred);
    for (void* invalid_pointer :
         {freed, deferred, to_pointer(to_address(live) + 1), to_pointer(to_address(live) + 512),
          static_cast<void*>(&host_variable), to_pointer(UINT64_MAX)}) {
      EXPECT_TRUE(
          throws_usage_error([&] { allocator.free(invalid_pointer); }, "not the start of a live"))
          << invalid_pointer;
      EXPECT_FALSE(heap.record_stream(invalid_pointer, 0, fixture.side_stream));
    }
    allocator.free(nullptr);
    EXPECT_NE(heap.allocate(bytes, nullptr), heap.allocate(bytes, nullptr));
    allocator.free(live);
    allocator.for_each_heap([](Heap& device_heap) { device_heap.check_consistency(); });
  }
}

TEST_P(UsageErrors, OverflowingSizeIsOutOfMemory) {
  Options heap_options = get_options();
  heap_options.spill_bytes = SIZE_MAX;
  heap_options.segments.rounding = {{0, 2}};
  HeapFixture fixture(heap_options);
  fixture.free(fixture.allocate(1));
  for (const std::size_t bytes : {SIZE_MAX, SIZE_MAX - 511, SIZE_MAX - 2 * kMiB, SIZE_MAX / 2 + 1,
                                  kMaxRequestSize + 1, kMaxRequestSize}) {
    EXPECT_EQ(fixture.try_allocate(bytes), nullptr) << bytes;
    EXPECT_THROW(fixture.heap().allocate_untracked(bytes, nullptr), OutOfMemoryError);
  }
  EXPECT_EQ(fixture.heap().allocate(0, nullptr), nullptr);
  fixture.free_all_and_check_leaks();
}

TEST_P(UsageErrors, AllocateAtRejectsRangeThatIsNotFree) {
  HeapFixture fixture(get_options());
  void* live = fixture.allocate(32 * kMiB);
  void* freed = fixture.allocate(32 * kMiB);
  fixture.free(freed);
  const auto rejects_range = [&](void* start, std::size_t bytes, Stream stream) {
    return throws_usage_error([&] { fixture.heap().allocate_at(start, bytes, stream); },
                              "are not free");
  };
  EXPECT_TRUE(rejects_range(live, 512, nullptr));
  EXPECT_TRUE(rejects_range(freed, 512, fixture.side_stream));
  EXPECT_TRUE(rejects_range(freed, SIZE_MAX, nullptr));
  EXPECT_TRUE(rejects_range(to_pointer(to_address(freed) + 1), 512, nullptr));
  EXPECT_TRUE(rejects_range(to_pointer(UINT64_MAX - 511), 1024, nullptr));
  fixture.free_all_and_check_leaks();
}

TEST_P(UsageErrors, PoolCallsRejectInvalidPoolState) {
  const PoolId pool{0, 7};
  HeapFixture fixture(get_options());
  Heap& heap = fixture.heap();
  EXPECT_TRUE(throws_usage_error([&] { heap.retain_pool({}); }, "default memory pool"));
  EXPECT_TRUE(throws_usage_error([&] { heap.release_pool(pool); }, "no memory pool (0, 7)"));
  EXPECT_TRUE(throws_usage_error([&] { heap.end_pool(pool); }, "not currently recording"));
  fixture.capture(pool, fixture.side_stream, [&] { fixture.allocate(kMiB, fixture.side_stream); });
  heap.release_pool(pool);
  EXPECT_TRUE(throws_usage_error([&] { heap.release_pool(pool); }, "more often than retained"));
  fixture.free_all_and_check_leaks();
}

TEST(InvalidDevice, ErrorNamesDeviceCount) {
  const HeapFixture fixture;
  const auto allocator_owner = Allocator::create({});
  Allocator& allocator = *allocator_owner;
  for (const int device : {-1, 2, Allocator::kMaxDevices, INT_MAX, INT_MIN}) {
    EXPECT_TRUE(throws_usage_error([&] { allocator.get_heap(device); }, "this process sees 2"))
        << device;
  }
}

}  // namespace
}  // namespace snugfit::test

// The segment backing, and PyTorch's options for it.
#include "tests/support/backing_suite.h"

namespace snugfit::test {
namespace {

Options make_segment_options(const SegmentOptions& segments) {
  Options options = make_backing_options(false);
  options.segments = segments;
  return options;
}

Options make_split_limit_options(std::size_t bytes) {
  SegmentOptions segments;
  segments.max_split_bytes = bytes;
  return make_segment_options(segments);
}

TEST(Segments, HavePyTorchsSizes) {
  for (const auto& [bytes, segment] : {std::pair{kMiB, 2 * kMiB}, std::pair{kMiB + 1, 20 * kMiB},
                                       std::pair{11 * kMiB, 12 * kMiB}}) {
    HeapFixture fixture(make_backing_options(false));
    EXPECT_EQ(
        fixture.heap().find_allocation(fixture.allocate(bytes)).value().segment.value().size(),
        segment);
    EXPECT_EQ(snugfit_sim_calls("cuMemCreate"), 0);
    fixture.free_all_and_check_leaks();
  }
}

TEST(Segments, AreUsedWithoutVmmSupport) {
  SnugfitSimConfig config = make_two_device_config(kDeviceCapacity);
  config.absent = kSimVirtualMemory;
  HeapFixture fixture({}, config);
  fixture.allocate(kMiB);
  EXPECT_FALSE(fixture.heap().uses_pages());
  fixture.free_all_and_check_leaks();
}

TEST(Segments, OversizeBlockIsNotSplitAndServesOnlySimilarSizes) {
  HeapFixture fixture(make_split_limit_options(64 * kMiB));
  fixture.allocate(200 * kMiB);
  void* oversize = fixture.allocate(100 * kMiB);
  fixture.free(oversize);
  EXPECT_NE(fixture.allocate(30 * kMiB), oversize);
  EXPECT_NE(fixture.allocate(70 * kMiB), oversize);
  EXPECT_EQ(fixture.allocate(90 * kMiB), oversize);
  EXPECT_EQ(fixture.heap().get_allocation_size(oversize), 100 * kMiB);
  EXPECT_EQ(fixture.heap().get_statistics().oversize_blocks.current, 3);
  fixture.free_all_and_check_leaks();
}

TEST(Segments, SplitLimitCausesNoOom) {
  HeapFixture fixture(make_split_limit_options(64 * kMiB));
  fixture.free(fixture.allocate(kDeviceCapacity));
  EXPECT_NE(fixture.try_allocate(30 * kMiB), nullptr);
  fixture.free_all_and_check_leaks();
}

TEST(Segments, SmallBlockDoesNotPinLargeSegmentUnderMemoryPressure) {
  HeapFixture fixture(make_backing_options(false));
  fixture.free(fixture.allocate(kDeviceCapacity / 2));
  fixture.free(fixture.allocate(kDeviceCapacity * 3 / 4));
  ASSERT_EQ(fixture.heap().get_statistics().retry_count, 1);
  fixture.allocate(12 * kMiB);
  EXPECT_NE(fixture.try_allocate(kDeviceCapacity * 7 / 8), nullptr);
  fixture.free_all_and_check_leaks();
}

TEST(Segments, MemoryPressureCausesNoOomDuringCapture) {
  HeapFixture fixture(make_backing_options(false));
  fixture.free(fixture.allocate(kDeviceCapacity / 2));
  fixture.free(fixture.allocate(kDeviceCapacity));
  fixture.heap().begin_capture();
  EXPECT_NE(fixture.try_allocate(12 * kMiB), nullptr);
  fixture.heap().end_capture();
  fixture.free_all_and_check_leaks();
}

TEST(Segments, ObserverIsNotifiedBeforeSegmentIsFreed) {
  HeapFixture fixture(make_backing_options(false));
  fixture.free(fixture.allocate(32 * kMiB));
  std::size_t reserved_bytes = 0;
  fixture.heap().set_observer([&](const HeapEvent& event) {
    if (event.kind == HeapEvent::kSegmentFreed) reserved_bytes += fixture.get_reserved_bytes();
  });
  fixture.free_all_and_check_leaks();
  EXPECT_EQ(reserved_bytes, 32 * kMiB);
}

TEST(Segments, RequestsRoundToDivisionsOfAPowerOfTwo) {
  SegmentOptions segments;
  segments.rounding = {{0, 4}, {64 * kMiB, 1}};
  HeapFixture fixture(make_segment_options(segments));
  EXPECT_EQ(fixture.heap().get_allocation_size(fixture.allocate(33 * kMiB)), 40 * kMiB);
  EXPECT_EQ(fixture.heap().get_allocation_size(fixture.allocate(66 * kMiB)), 66 * kMiB);
  fixture.free_all_and_check_leaks();
}

TEST(Segments, GarbageIsCollectedAboveTheThreshold) {
  SegmentOptions segments;
  segments.garbage_collection_threshold = 0.5;
  HeapFixture fixture(make_segment_options(segments));
  for (std::size_t bytes = 40 * kMiB; bytes < 120 * kMiB; bytes += 10 * kMiB) {
    fixture.free(fixture.allocate(bytes));
  }
  EXPECT_LE(snugfit_sim_peak_held_bytes(0), kDeviceCapacity / 2);
  fixture.free_all_and_check_leaks();
}

TEST(Segments, FreePartsOfASplitSegmentAreCounted) {
  HeapFixture fixture(make_backing_options(false));
  void* block = fixture.allocate(4 * kMiB);
  EXPECT_EQ(fixture.heap().get_statistics().inactive_split.bytes[kAll].current, 16 * kMiB);
  fixture.free(block);
  EXPECT_EQ(fixture.heap().get_statistics().inactive_split.bytes[kAll].current, 0);
  fixture.free_all_and_check_leaks();
}

TEST(Segments, BackingCanChangeWithLiveBlocks) {
  HeapFixture fixture;
  for (const bool uses_pages : {true, false, true}) {
    fixture.heap().set_backing(uses_pages, {});
    EXPECT_NE(
        fixture.heap().find_allocation(fixture.allocate(32 * kMiB)).value().segment.has_value(),
        uses_pages);
    fixture.free(fixture.allocate(kDeviceCapacity * 5 / 8));
  }
  fixture.free_all_and_check_leaks();
}

}  // namespace
}  // namespace snugfit::test

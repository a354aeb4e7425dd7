#include "tests/support/backing_suite.h"

namespace snugfit::test {
namespace {

SUITE_ON_BOTH_BACKINGS(HeapStatistics);

using StatValues = std::array<std::size_t, 4>;

StatValues get_values(const Stat& stat) {
  const auto to_size = [](std::int64_t value) { return static_cast<std::size_t>(value); };
  return {to_size(stat.current), to_size(stat.peak), to_size(stat.total_added),
          to_size(stat.total_removed)};
}

TEST_P(HeapStatistics, CountsAllocatedAndRequestedBytesByCategory) {
  constexpr std::size_t kLargeBlock = 32 * kMiB;
  HeapFixture fixture(get_options());
  void* small = fixture.allocate(1000);
  fixture.free(fixture.allocate(kLargeBlock));
  fixture.free(small);
  fixture.allocate(1);
  const Statistics snapshot = fixture.heap().get_statistics();
  EXPECT_EQ(get_values(snapshot.allocated.count[kAll]), (StatValues{1, 2, 3, 2}));
  EXPECT_EQ(get_values(snapshot.allocated.bytes[kSmall]), (StatValues{512, 1024, 1536, 1024}));
  EXPECT_EQ(get_values(snapshot.requested[kSmall]), (StatValues{1, 1000, 1001, 1000}));
  EXPECT_EQ(get_values(snapshot.allocated.bytes[kLarge]),
            (StatValues{0, kLargeBlock, kLargeBlock, kLargeBlock}));
  EXPECT_EQ(snapshot.allocated.bytes[kAll].peak, kLargeBlock + 1024);
  EXPECT_EQ(snapshot.reserved.bytes[kAll].current, fixture.get_reserved_bytes());
  EXPECT_EQ(snapshot.reserved.bytes[kSmall].current + snapshot.reserved.bytes[kLarge].current,
            fixture.get_reserved_bytes());
  fixture.free_all_and_check_leaks();
}

TEST_P(HeapStatistics, DeferredBlockIsActiveButNotAllocated) {
  HeapFixture fixture(get_options());
  void* block = fixture.allocate(32 * kMiB);
  fixture.read(block, nullptr, fixture.side_stream);
  fixture.heap().record_stream(block, 0, fixture.side_stream);
  fixture.free(block);
  fixture.allocate(16 * kMiB);
  for (const std::size_t active : {48 * kMiB, 16 * kMiB}) {
    const Statistics snapshot = fixture.heap().get_statistics();
    EXPECT_EQ(get_values(snapshot.allocated.bytes[kAll]),
              (StatValues{16 * kMiB, 32 * kMiB, 48 * kMiB, 32 * kMiB}));
    EXPECT_EQ(get_values(snapshot.active.bytes[kAll]),
              (StatValues{active, 48 * kMiB, 48 * kMiB, 48 * kMiB - active}));
    fixture.heap().empty_cache();
  }
  fixture.free_all_and_check_leaks();
}

TEST_P(HeapStatistics, ResetsDoNotAffectLifetimeStats) {
  HeapFixture fixture(get_options());
  fixture.free(fixture.allocate(32 * kMiB));
  fixture.allocate(512);
  EXPECT_EQ(fixture.try_allocate(2 * kDeviceCapacity), nullptr);
  EXPECT_EQ(fixture.heap().get_statistics().oom_count, 1);
  fixture.heap().reset_peak_stats();
  fixture.heap().reset_accumulated_stats();
  EXPECT_EQ(get_values(fixture.heap().get_statistics().allocated.bytes[kAll]),
            (StatValues{512, 512, 0, 0}));
  EXPECT_EQ(fixture.heap().get_statistics().oom_count, 0);
  const LifetimeStats lifetime = fixture.heap().get_lifetime_stats();
  EXPECT_EQ(lifetime.peak_live_bytes, 32 * kMiB);
  EXPECT_EQ(lifetime.peak_reserved_bytes, snugfit_sim_peak_held_bytes(0));
  EXPECT_EQ(lifetime.allocation_count, 2);
  EXPECT_EQ(lifetime.oom_count, 1);
  fixture.free_all_and_check_leaks();
}

TEST_P(HeapStatistics, ObserverEventsMatchAllocatedAndReservedBytes) {
  std::array<std::size_t, HeapEvent::kPageUnmapped + 1> bytes_by_kind{};
  HeapFixture fixture(get_options());
  fixture.heap().set_observer(
      [&](const HeapEvent& event) { bytes_by_kind.at(event.kind) += event.size; });
  fixture.fragment_heap(kDeviceCapacity / 8);
  fixture.allocate(kDeviceCapacity / 4);
  EXPECT_EQ(bytes_by_kind[HeapEvent::kAllocate] - bytes_by_kind[HeapEvent::kFreeCompleted],
            kDeviceCapacity * 3 / 4);
  EXPECT_EQ(bytes_by_kind[HeapEvent::kSegmentAllocated] + bytes_by_kind[HeapEvent::kPageMapped] -
                bytes_by_kind[HeapEvent::kSegmentFreed] - bytes_by_kind[HeapEvent::kPageUnmapped],
            fixture.get_reserved_bytes());
  fixture.free_all_and_check_leaks();
}

}  // namespace
}  // namespace snugfit::test

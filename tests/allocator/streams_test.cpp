// Freed memory belongs to its stream until a fence completes. The fixture throws on any data race.
#include "allocator/pool/stream_cache.h"
#include "tests/support/backing_suite.h"
#include "tests/support/host_allocation_hooks.h"

namespace snugfit::test {
namespace {

SUITE_ON_BOTH_BACKINGS(Streams);

constexpr std::size_t kBlockBytes = 96 * kMiB;

std::uint64_t count_host_waits() { return snugfit_sim_counters().host_waits; }

// Makes enough requests and stream switches for the heap to record and poll a fence.
void switch_streams(HeapFixture& fixture) {
  for (int iteration = 0; iteration < 80; ++iteration) {
    fixture.free(fixture.allocate(kAlignment,
                                  iteration % 2 == 0 ? fixture.third_stream : fixture.side_stream));
  }
}

void read_from_peer_device(HeapFixture& fixture, void* block) {
  snugfit_sim_finish_all();
  fixture.heap().grant_peer_access(1);
  check_cuda(cudaSetDevice(1));
  check_cuda(cudaDeviceEnablePeerAccess(0, 0));
  snugfit_sim_read(nullptr, to_address(block), fixture.heap().get_allocation_size(block));
  EXPECT_TRUE(fixture.heap().record_stream(block, 1, nullptr));
  check_cuda(cudaSetDevice(0));
}

TEST_P(Streams, SameStreamReusesWithoutDriverCall) {
  HeapFixture fixture(get_options());
  for (const std::size_t bytes : {std::size_t{1}, 100 * kKiB, kMiB + 1, kBlockBytes}) {
    fixture.free(fixture.allocate(bytes));
    const std::uint64_t calls = snugfit_sim_counters().driver_calls;
    for (int iteration = 0; iteration < 10; ++iteration) {
      fixture.heap().free(fixture.heap().allocate(bytes, nullptr));
    }
    EXPECT_EQ(snugfit_sim_counters().driver_calls, calls);
  }
  fixture.free_all_and_check_leaks();
}

TEST_P(Streams, OtherStreamGetsNewMemoryWhileDeviceIsBusy) {
  HeapFixture fixture(get_options());
  fixture.free(fixture.allocate(kBlockBytes));
  switch_streams(fixture);
  fixture.allocate(kBlockBytes, fixture.side_stream);
  EXPECT_GE(fixture.get_reserved_bytes(), 2 * kBlockBytes);
  EXPECT_EQ(count_host_waits(), 0);
  fixture.free_all_and_check_leaks();
}

TEST_P(Streams, OtherStreamReusesAfterFenceCompletes) {
  HeapFixture fixture(get_options());
  fixture.free(fixture.allocate(kBlockBytes));
  switch_streams(fixture);
  snugfit_sim_finish_all();
  fixture.allocate(kBlockBytes, fixture.side_stream);
  EXPECT_LT(fixture.get_reserved_bytes(), 2 * kBlockBytes);
  EXPECT_EQ(count_host_waits(), 0);
  fixture.free_all_and_check_leaks();
}

TEST_P(Streams, FenceCoversUnrecordedReader) {
  HeapFixture fixture(get_options());
  void* block = fixture.allocate(kBlockBytes, fixture.side_stream);
  fixture.read(block, fixture.side_stream, nullptr);
  fixture.free(block);
  for (int iteration = 0; iteration < 3; ++iteration) {
    snugfit_sim_finish_stream(fixture.side_stream);
    snugfit_sim_finish_stream(fixture.third_stream);
    fixture.allocate(kBlockBytes, fixture.third_stream);
    fixture.heap().release_idle(std::chrono::hours(iteration));
  }
  EXPECT_GE(fixture.get_reserved_bytes(), 4 * kBlockBytes);
  EXPECT_EQ(snugfit_sim_calls("cuStreamWaitEvent"), 0);
  fixture.free_all_and_check_leaks();
}

TEST_P(Streams, RecordedStreamDefersFreeUntilItCompletes) {
  HeapFixture fixture(get_options());
  void* block = fixture.allocate(kBlockBytes);
  fixture.read(block, nullptr, fixture.side_stream);
  ASSERT_TRUE(fixture.heap().record_stream(block, 0, fixture.side_stream));
  fixture.free(block);
  snugfit_sim_finish_stream(nullptr);
  fixture.allocate(kBlockBytes);
  EXPECT_EQ(fixture.heap().get_memory_usage().pending_free_bytes, kBlockBytes);
  snugfit_sim_finish_stream(fixture.side_stream);
  fixture.allocate(kBlockBytes);
  EXPECT_LT(fixture.get_reserved_bytes(), 3 * kBlockBytes);
  EXPECT_EQ(count_host_waits(), 0);
  fixture.free_all_and_check_leaks();
}

TEST_P(Streams, WaitsForReaderOnPeerDevice) {
  HeapFixture fixture(get_options());
  void* block = fixture.allocate(kDeviceCapacity * 3 / 4);
  read_from_peer_device(fixture, block);
  fixture.free(block);
  fixture.allocate(kDeviceCapacity * 3 / 4);
  fixture.free_all_and_check_leaks();
}

TEST(Peers, CanAccessBlockRemappedBeforeGrant) {
  HeapFixture fixture;
  fixture.fragment_heap(kDeviceCapacity / 8);
  void* remapped = fixture.allocate(kDeviceCapacity / 4);
  ASSERT_EQ(fixture.heap().get_lifetime_stats().remap_count, 1);
  read_from_peer_device(fixture, remapped);
  fixture.free_all_and_check_leaks();
}

TEST_P(Streams, CheckpointRestoreWaitsForReaderOnPeerDevice) {
  const PoolId pool{0, 1};
  HeapFixture fixture(get_options());
  fixture.heap().begin_pool(pool, matches_any_stream, false);
  const Checkpoint empty = fixture.heap().save_checkpoint(pool);
  read_from_peer_device(fixture, fixture.heap().allocate(kBlockBytes, nullptr));
  EXPECT_EQ(fixture.heap().restore_checkpoint(empty).size(), 1);
  fixture.allocate(kBlockBytes);
  fixture.heap().release_pool(pool);
  fixture.free_all_and_check_leaks();
}

TEST_P(Streams, RecordedStreamMayBeDestroyedBeforeFree) {
  HeapFixture fixture(get_options());
  void* block = fixture.allocate(kDeviceCapacity * 3 / 4);
  fixture.read(block, nullptr, fixture.side_stream);
  ASSERT_TRUE(fixture.heap().record_stream(block, 0, fixture.side_stream));
  check_cuda(cudaStreamDestroy(fixture.side_stream));
  fixture.free(block);
  fixture.allocate(kDeviceCapacity * 3 / 4);
  fixture.free_all_and_check_leaks();
}

TEST_P(Streams, WithoutFenceSupportOtherStreamReusesAfterSynchronize) {
  SnugfitSimConfig config = make_two_device_config(kDeviceCapacity);
  config.absent = kSimContextEvents;
  HeapFixture fixture(get_options(), config);
  fixture.free(fixture.allocate(kDeviceCapacity * 3 / 4));
  switch_streams(fixture);
  EXPECT_EQ(count_host_waits(), 0);
  fixture.allocate(kDeviceCapacity * 3 / 4, fixture.side_stream);
  EXPECT_GT(count_host_waits(), 0);
  fixture.free_all_and_check_leaks();
}

TEST_P(Streams, UnorderedBlockNeedsFenceOnItsOwnStream) {
  HeapFixture fixture(get_options());
  void* block = fixture.heap().allocate_untracked(kBlockBytes, nullptr);
  snugfit_sim_touch(fixture.side_stream, to_address(block), kBlockBytes);
  EXPECT_EQ(fixture.heap().free_untracked(block, nullptr), kBlockBytes);
  fixture.allocate(kBlockBytes);
  snugfit_sim_finish_all();
  fixture.allocate(kBlockBytes);
  EXPECT_LT(fixture.get_reserved_bytes(), 3 * kBlockBytes);
  fixture.free_all_and_check_leaks();
}

TEST_P(Streams, CaptureStaysValidAndItsPoolStaysMapped) {
  const PoolId pool{1, 0};
  HeapFixture fixture(get_options());
  void* recorded_block = fixture.allocate(kBlockBytes);
  fixture.heap().record_stream(recorded_block, 0, fixture.side_stream);
  fixture.free(fixture.allocate(kBlockBytes, fixture.third_stream));
  const SnugfitSimCounters before = snugfit_sim_counters();
  cudaGraphExec_t graph = fixture.capture(pool, fixture.side_stream, [&] {
    fixture.free(recorded_block);
    fixture.free(fixture.allocate(kBlockBytes, fixture.side_stream));
    switch_streams(fixture);
    EXPECT_EQ(fixture.try_allocate(kDeviceCapacity * 3 / 4), nullptr);
    fixture.heap().empty_cache();
    for (int hour = 0; hour < 3; ++hour) fixture.heap().release_idle(std::chrono::hours(hour));
  });
  EXPECT_EQ(snugfit_sim_counters().event_records, before.event_records);

  fixture.heap().empty_cache();
  for (int hour = 3; hour < 7; ++hour) fixture.heap().release_idle(std::chrono::hours(hour));
  EXPECT_EQ(fixture.try_allocate(kDeviceCapacity - kBlockBytes / 2), nullptr);
  fixture.allocate(kBlockBytes, fixture.third_stream);
  check_cuda(cudaGraphLaunch(graph, fixture.side_stream));
  fixture.heap().release_pool(pool);
  fixture.allocate(kDeviceCapacity - 2 * kBlockBytes + kBlockBytes / 2);
  fixture.free_all_and_check_leaks();
}

// cuMemFree synchronizes the device, which invalidates a capture.
TEST(Capture, StartedInCustomDeallocatorPostponesRelease) {
  const std::array<PoolId, 2> pools{{{0, 1}, {0, 2}}};
  HeapFixture fixture(make_backing_options(false));
  Heap& heap = fixture.heap();
  const auto start_capture = [&](void*) {
    heap.begin_capture();
    begin_capture(fixture.side_stream);
  };
  heap.retain_pool(pools[0], CustomSegmentAllocator{[](std::size_t) { return to_pointer(kGiB); },
                                                    start_capture});
  heap.retain_pool(pools[1]);
  for (const PoolId& pool : pools) {
    heap.begin_pool(pool, matches_any_stream, false);
    heap.free(heap.allocate(kBlockBytes, nullptr));
    heap.end_pool(pool);
    for (int use = 0; use < 2; ++use) heap.release_pool(pool);
  }
  heap.empty_cache();
  EXPECT_EQ(fixture.get_reserved_bytes(), kBlockBytes);
  end_capture(fixture.side_stream);
  heap.end_capture();
  fixture.free_all_and_check_leaks();
}

// Scenario 0 allocates in the default pool, 1 in spilled host memory, and 2 in a private pool.
TEST(ShortLivedStreams, LeakNoHostMemory) {
  Options options;
  options.spill_bytes = kDeviceCapacity;
  for (const int scenario_index : {0, 1, 2}) {
    SCOPED_TRACE(scenario_index);
    HeapFixture fixture(options);
    if (scenario_index == 1) fixture.allocate(kDeviceCapacity + 2 * kMiB);
    if (scenario_index == 2) {
      fixture.heap().retain_pool({1, 0});
      fixture.heap().set_use_on_oom({1, 0}, true);
      fixture.allocate(kDeviceCapacity - 2 * kMiB);
    }
    const auto run_streams_and_get_host_bytes = [&](int stream_count) {
      for (; stream_count > 0; --stream_count) {
        Stream stream = create_stream();
        fixture.free(fixture.allocate(16 * kMiB, stream));
        check_cuda(cudaStreamSynchronize(stream));
        check_cuda(cudaStreamDestroy(stream));
        fixture.heap().empty_cache();
      }
      return get_host_bytes_in_use();
    };
    const std::size_t initial_host_bytes = run_streams_and_get_host_bytes(10);
    EXPECT_LT(run_streams_and_get_host_bytes(600), initial_host_bytes + 300 * sizeof(StreamCache));
  }
}

}  // namespace
}  // namespace snugfit::test

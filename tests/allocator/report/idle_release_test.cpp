#include <algorithm>
#include <vector>

#include "tests/allocator/report/simulated_heap.h"

namespace snugfit::report {
namespace {

constexpr std::size_t kSpikeBytes = 1200 * kMiB;
constexpr std::size_t kToleranceBytes = 64 * kMiB;

class IdleRelease : public SimulatedHeap {
 protected:
  void run_spike() {
    std::vector<void*> blocks(24);
    for (void*& block : blocks) block = allocate_and_write(kSpikeBytes / blocks.size());
    for (void* block : blocks) heap->free(block);
  }

  void run_small_step() {
    for (void* block :
         {allocate_and_write(3 * kMiB), allocate_and_write(4 * kKiB), allocate_and_write(9 * kMiB)})
      heap->free(block);
    snugfit_sim_finish_all();
  }
};

TEST_F(IdleRelease, IsOffByDefaultAndMeasuresIdleTime) {
  options.idle_release = Options().idle_release;
  create_heap(8192);
  heap->free(allocate_and_write(2 * kGiB));
  const std::uint64_t driver_calls = snugfit_sim_counters().driver_calls;
  idle_for(60s);
  heap->free(allocate_and_write(2 * kGiB));
  idle_for(10s);
  EXPECT_EQ(get_reserved_bytes(), 2 * kGiB);
  EXPECT_EQ(snugfit_sim_counters().driver_calls, driver_calls);
  EXPECT_EQ(heap->get_lifetime_stats().longest_idle, 59s);
  EXPECT_EQ(heap->get_lifetime_stats().longest_idle_bytes, 2 * kGiB);
}

TEST_F(IdleRelease, ReleasesPagesAfterDelayWithoutHostWait) {
  create_heap(8192);
  allocate_and_write(500 * kMiB);
  const std::size_t baseline_bytes = get_reserved_bytes();
  run_spike();
  idle_for(9900ms);
  EXPECT_GE(get_reserved_bytes(), 500 * kMiB + kSpikeBytes);
  idle_for(2100ms);
  EXPECT_LE(get_reserved_bytes(), baseline_bytes + kToleranceBytes);
  EXPECT_EQ(snugfit_sim_held_bytes(0), get_reserved_bytes());
  EXPECT_EQ(snugfit_sim_counters().host_waits, 0);
}

TEST_F(IdleRelease, ReleasesOnlyIdlePagesWhileSmallStepsRun) {
  create_heap(8192);
  run_small_step();
  const std::size_t baseline_bytes = get_reserved_bytes();
  run_spike();
  run_for(12s, [&] { run_small_step(); });
  EXPECT_LE(get_reserved_bytes(), baseline_bytes + kToleranceBytes);
  const SnugfitSimCounters steady_state = snugfit_sim_counters();
  run_for(10min, [&] { run_small_step(); });
  EXPECT_EQ(snugfit_sim_counters().memory_calls, steady_state.memory_calls);
  EXPECT_EQ(snugfit_sim_counters().event_records, steady_state.event_records);
  EXPECT_EQ(steady_state.host_waits, 0);
}

TEST_F(IdleRelease, ReleasesSlabsAndPagesOfAllStreams) {
  create_heap(8192);
  std::vector<void*> blocks;
  for (int iteration = 0; iteration < 3; ++iteration) {
    stream = test::create_stream();
    for (int count = 0; count < 2000; ++count)
      blocks.push_back(allocate_and_write(count % 2 ? 200 * kKiB : 512));
  }
  for (void* block : blocks) heap->free(block);
  idle_for(12s);
  EXPECT_EQ(get_reserved_bytes(), 0);
}

TEST_F(IdleRelease, WaitsForRecordedStreams) {
  create_heap(8192);
  void* block = allocate_and_write(kSpikeBytes);
  Stream reader = test::create_stream();
  test::order_streams(stream, reader);
  snugfit_sim_read(reader, test::to_address(block), kSpikeBytes);
  heap->record_stream(block, 0, reader);
  heap->free(block);
  run_for(1min, [&] { snugfit_sim_finish_stream(stream); });
  EXPECT_GE(get_reserved_bytes(), kSpikeBytes);
  idle_for(12s);
  EXPECT_EQ(get_reserved_bytes(), 0);
}

TEST_F(IdleRelease, KeepsPagesWithPendingWork) {
  create_heap(8192);
  run_spike();
  run_for(1min, [] {});
  EXPECT_GE(get_reserved_bytes(), kSpikeBytes);
  idle_for(1s);
  EXPECT_EQ(get_reserved_bytes(), 0);
  EXPECT_EQ(snugfit_sim_counters().host_waits, 0);
}

TEST_F(IdleRelease, KeepsPagesUsedBetweenPolls) {
  create_heap(8192);
  run_for(1min, [&] {
    run_spike();
    snugfit_sim_finish_all();
  });
  EXPECT_EQ(heap->get_statistics().device_free_count, 0);
}

TEST_F(IdleRelease, KeepsPagesWhenDisabled) {
  options.idle_release.reset();
  create_heap(8192);
  run_spike();
  idle_for(1h);
  EXPECT_GE(get_reserved_bytes(), kSpikeBytes);
}

TEST_F(IdleRelease, SkipsCapturesAndKeepsGraphPoolUntilReleased) {
  options.segments.is_expandable_explicit = true;
  constexpr PoolId kPool{1, 0};
  create_heap(8192);
  run_spike();
  heap->begin_pool(kPool, [](Stream) { return true; }, true);
  test::begin_capture(stream);
  heap->free(allocate_and_write(100 * kMiB));
  const std::uint64_t calls = snugfit_sim_counters().driver_calls;
  idle_for(1min);
  EXPECT_EQ(snugfit_sim_counters().driver_calls, calls);
  cudaGraphExec_t graph = test::end_capture(stream);
  heap->end_pool(kPool);

  idle_for(1min);
  EXPECT_GE(get_reserved_bytes(), 100 * kMiB);
  EXPECT_EQ(get_reserved_bytes(), heap->get_memory_usage().private_pool_bytes);
  test::check_cuda(cudaGraphLaunch(graph, stream));
  heap->release_pool(kPool);
  run_for(1min, [] {});
  EXPECT_GE(get_reserved_bytes(), 100 * kMiB);
  idle_for(12s);
  EXPECT_EQ(get_reserved_bytes(), 0);
}

TEST_F(IdleRelease, SkipsPollingWithoutFenceSupport) {
  config.absent = kSimContextEvents;
  create_heap(8192);
  run_spike();
  idle_for(1min);
  EXPECT_GE(get_reserved_bytes(), kSpikeBytes);
  EXPECT_EQ(snugfit_sim_counters().host_waits, 0);
  EXPECT_EQ(heap->release_idle(now), 1s);
}

// A loop whose largest block is remapped from its other free blocks, until a spike leaves a
// contiguous free range for it.
class IdleReleaseWithRemapping : public IdleRelease {
 protected:
  static constexpr std::size_t kLargestBlockBytes = 512 * kMiB;

  void warm_up_then_spike(std::size_t capacity_mib) {
    create_heap(capacity_mib);
    std::vector<void*> blocks(8);
    for (void*& block : blocks) {
      block = allocate_and_write(kLargestBlockBytes / blocks.size());
      allocate_and_write(20 * kMiB);
    }
    for (void* block : blocks) heap->free(block);
    run_for(20s, [&] { run_step(); });
    baseline_bytes = get_reserved_bytes();
    heap->free(allocate_and_write(kLargestBlockBytes + kSpikeBytes));
    run_spike();
  }

  // Leaves work pending, so that the device is never idle.
  void run_step() {
    snugfit_sim_finish_all();
    std::vector<void*> blocks(8);
    for (void*& block : blocks) block = allocate_and_write(kLargestBlockBytes / blocks.size());
    for (void* block : blocks) heap->free(block);
    heap->free(allocate_and_write(kLargestBlockBytes));
  }

  // Stops at the iteration that removes pages from the stream to wait for a fence.
  void run_until_release_is_pending() {
    const auto is_pending_release = [&](const SegmentInfo& segment) {
      return segment.stream != stream;
    };
    for (const Duration end = now + 1min;
         std::ranges::none_of(heap->get_segments(), is_pending_release);) {
      ASSERT_LT(now, end);
      run_step();
      now += heap->release_idle(now);
    }
  }

  std::size_t baseline_bytes = 0;
};

TEST_F(IdleReleaseWithRemapping, ShrinksToBaselineAndReachesSteadyState) {
  warm_up_then_spike(8192);
  run_for(14s, [&] { run_step(); });
  EXPECT_LE(get_reserved_bytes(), baseline_bytes + kToleranceBytes);
  const SnugfitSimCounters steady_state = snugfit_sim_counters();
  run_for(2min, [&] { run_step(); });
  EXPECT_EQ(snugfit_sim_counters().memory_calls, steady_state.memory_calls);
  EXPECT_EQ(steady_state.host_waits, 0);
}

TEST_F(IdleReleaseWithRemapping, ReusesPendingPagesOnFullDeviceWithoutHostWait) {
  warm_up_then_spike(2048);
  run_until_release_is_pending();
  heap->check_consistency();
  heap->free(allocate_and_write(1800 * kMiB));
  EXPECT_EQ(snugfit_sim_counters().host_waits, 0);
}

TEST_F(IdleReleaseWithRemapping, ReusesPendingPagesBeforeGrowing) {
  warm_up_then_spike(8192);
  run_until_release_is_pending();
  const std::size_t pending_reserved_bytes = get_reserved_bytes();
  heap->free(allocate_and_write(pending_reserved_bytes - 200 * kMiB));
  EXPECT_EQ(get_reserved_bytes(), pending_reserved_bytes);
}

TEST_F(IdleReleaseWithRemapping, EmptyCacheReleasesPendingPages) {
  warm_up_then_spike(8192);
  run_until_release_is_pending();
  heap->empty_cache();
  EXPECT_EQ(heap->get_memory_usage().idle_bytes, 0);
}

TEST_F(IdleReleaseWithRemapping, KeepsPagesWithoutFenceSupport) {
  config.absent = kSimContextEvents;
  warm_up_then_spike(8192);
  run_step();
  const std::uint64_t calls = snugfit_sim_counters().memory_calls;
  run_for(1min, [&] { run_step(); });
  EXPECT_EQ(snugfit_sim_counters().memory_calls, calls);
}

struct LoopTiming {
  std::chrono::milliseconds delay;
  std::chrono::milliseconds period;
};

class IdleReleaseBackoff : public IdleRelease, public testing::WithParamInterface<LoopTiming> {};

TEST_P(IdleReleaseBackoff, BoundsDriverTimeAndResetsAfterIdlePeriod) {
  options.idle_release = GetParam().delay;
  create_heap(8192);
  run_spike();
  idle_for(GetParam().period);
  ASSERT_EQ(get_reserved_bytes(), 0);
  const std::uint64_t before_us = snugfit_sim_counters().modelled_memory_us;
  const Duration start_time = now;
  while (now - start_time < 20min) {
    run_spike();
    idle_for(GetParam().period);
  }
  const std::chrono::microseconds driver_time(snugfit_sim_counters().modelled_memory_us -
                                              before_us);
  const double fraction = driver_time / std::chrono::duration<double>(now - start_time);
  RecordProperty("percent", std::to_string(100 * fraction));
  EXPECT_LT(fraction, 0.001);

  idle_for(10min);
  EXPECT_EQ(get_reserved_bytes(), 0);
}

INSTANTIATE_TEST_SUITE_P(Loops, IdleReleaseBackoff,
                         testing::Values(LoopTiming{1s, 3s}, LoopTiming{10s, 13s},
                                         LoopTiming{10s, 2min}));

}  // namespace
}  // namespace snugfit::report

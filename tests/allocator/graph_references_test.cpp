// A block that was live during a capture stays mapped and on its stream after its free.
#include <set>

#include "allocator/heap.h"
#include "allocator/placement/extent_set.h"
#include "tests/support/backing_suite.h"
#include "tests/support/null_external_cache.h"

namespace snugfit::test {
namespace {

SUITE_ON_BOTH_BACKINGS(GraphReferences);

constexpr std::size_t kReferencedBytes = 64 * kMiB;
constexpr PoolId kGraphPool{1, 0};

Options enable_idle_release(Options options) {
  options.idle_release = std::chrono::milliseconds(100);
  return options;
}

cudaGraphExec_t capture_read(HeapFixture& fixture, void* block) {
  snugfit_sim_finish_all();
  const std::size_t bytes = fixture.heap().get_allocation_size(block);
  return fixture.capture(kGraphPool, fixture.third_stream,
                         [&] { snugfit_sim_read(fixture.third_stream, to_address(block), bytes); });
}

// Runs enough idle scans to release all the free memory that is eligible.
void run_idle_release(HeapFixture& fixture) {
  static std::chrono::hours now{0};
  for (int round = 0; round < 5; ++round) {
    snugfit_sim_finish_all();
    fixture.heap().release_idle(now += std::chrono::hours(1000));
  }
  snugfit_sim_finish_all();
}

// Switches streams until a fence has completed, and then allocates on the default stream.
void* allocate_after_fence(HeapFixture& fixture, std::size_t bytes) {
  for (int iteration = 0; iteration < 80; ++iteration) {
    fixture.free(fixture.allocate(kAlignment, iteration % 2 == 0 ? nullptr : fixture.third_stream));
    snugfit_sim_finish_all();
  }
  return fixture.allocate(bytes);
}

void replay_graph(HeapFixture& fixture, cudaGraphExec_t graph) {
  check_cuda(cudaGraphLaunch(graph, fixture.third_stream));
  check_no_violations();
  snugfit_sim_finish_all();
}

TEST_P(GraphReferences, OtherStreamReusesBlockOnlyAfterGraphRelease) {
  HeapFixture fixture(get_options());
  void* block = fixture.allocate(kReferencedBytes, fixture.side_stream);
  cudaGraphExec_t graph = capture_read(fixture, block);
  fixture.free(block);
  EXPECT_NE(allocate_after_fence(fixture, kReferencedBytes), block);
  check_cuda(cudaGraphLaunch(graph, fixture.third_stream));
  fixture.heap().release_pool(kGraphPool);
  EXPECT_EQ(allocate_after_fence(fixture, kReferencedBytes), block);
  fixture.free_all_and_check_leaks();
}

TEST_P(GraphReferences, AllocatingStreamReusesBlock) {
  HeapFixture fixture(get_options());
  void* block = fixture.allocate(kReferencedBytes, fixture.side_stream);
  capture_read(fixture, block);
  fixture.free(block);
  EXPECT_EQ(fixture.allocate(kReferencedBytes, fixture.side_stream), block);
  fixture.heap().release_pool(kGraphPool);
  fixture.free_all_and_check_leaks();
}

TEST_P(GraphReferences, EmptyCacheReleasesFreedBlocksAndKeepsLiveOnesReferenced) {
  HeapFixture fixture(get_options());
  void* freed_before = fixture.allocate(kReferencedBytes, fixture.side_stream);
  void* freed_after = fixture.allocate(kReferencedBytes, fixture.side_stream);
  cudaGraphExec_t graph = capture_read(fixture, freed_after);
  fixture.free(freed_before);
  fixture.heap().empty_cache();
  EXPECT_EQ(fixture.get_reserved_bytes(), kReferencedBytes);
  fixture.free(freed_after);
  EXPECT_NE(allocate_after_fence(fixture, kReferencedBytes), freed_after);
  replay_graph(fixture, graph);
  fixture.heap().release_pool(kGraphPool);
  fixture.free_all_and_check_leaks();
}

TEST_P(GraphReferences, RecoveryReclaimsReferencedMemoryLast) {
  HeapFixture fixture(get_options());
  void* block = fixture.allocate(kDeviceCapacity / 2, fixture.side_stream);
  cudaGraphExec_t graph = capture_read(fixture, block);
  fixture.free(fixture.allocate(kDeviceCapacity / 2, fixture.third_stream));
  fixture.free(block);
  EXPECT_NE(fixture.allocate(kDeviceCapacity / 2), block);
  check_cuda(cudaGraphLaunch(graph, fixture.third_stream));
  EXPECT_NE(fixture.try_allocate(kDeviceCapacity / 2), nullptr);
  fixture.heap().release_pool(kGraphPool);
  fixture.free_all_and_check_leaks();
}

TEST(GraphReferencesInPages, IdleReleaseSkipsReferencedPages) {
  HeapFixture fixture(enable_idle_release({}));
  void* block = fixture.allocate(kReferencedBytes);
  cudaGraphExec_t graph = capture_read(fixture, block);
  fixture.free(fixture.allocate(kReferencedBytes));
  fixture.free(block);
  run_idle_release(fixture);
  EXPECT_EQ(fixture.get_reserved_bytes(), kReferencedBytes);
  replay_graph(fixture, graph);
  fixture.heap().release_pool(kGraphPool);
  run_idle_release(fixture);
  EXPECT_EQ(fixture.get_reserved_bytes(), 0);
  fixture.free_all_and_check_leaks();
}

TEST(GraphReferencesInPages, AliasStaysMappedWhenUnreferencedPagesAreReleased) {
  HeapFixture fixture(enable_idle_release({}));
  fixture.fragment_heap(kDeviceCapacity / 8);
  fixture.free(fixture.allocate(kDeviceCapacity / 2));
  void* block = fixture.allocate(kDeviceCapacity / 4);
  ASSERT_EQ(fixture.heap().get_lifetime_stats().remap_count, 2);
  cudaGraphExec_t graph = capture_read(fixture, block);
  fixture.free(block);
  run_idle_release(fixture);
  EXPECT_EQ(fixture.get_reserved_bytes(), kDeviceCapacity * 3 / 4);
  replay_graph(fixture, graph);
  fixture.heap().release_pool(kGraphPool);
  fixture.free_all_and_check_leaks();
}

TEST(GraphReferencesInPages, ExternalCaptureReferencesBlocksAllocatedDuringIt) {
  HeapFixture fixture(enable_idle_release({}));
  fixture.free(fixture.allocate(kReferencedBytes));
  ExternalMemoryClient& client =
      fixture.heap().attach_external_cache(get_null_external_cache(), SIZE_MAX);
  client.begin_external_capture();
  fixture.free(fixture.allocate(kReferencedBytes));
  client.end_external_capture();
  run_idle_release(fixture);
  EXPECT_EQ(fixture.get_reserved_bytes(), kReferencedBytes);
  fixture.free_all_and_check_leaks();
}

// graph_capture_record_stream_reuse.
TEST_P(GraphReferences, ReusesRecordedBlockInCaptureAfterStreamsJoin) {
  for (const bool is_enabled : {false, true}) {
    Options heap_options = get_options();
    heap_options.segments.reuse_recorded_blocks_in_capture = is_enabled;
    HeapFixture fixture(heap_options);
    cudaGraphExec_t graph = fixture.capture(kGraphPool, fixture.third_stream, [&] {
      void* block = fixture.allocate(kReferencedBytes, fixture.third_stream);
      fixture.read(block, fixture.third_stream, fixture.side_stream);
      fixture.heap().record_stream(block, 0, fixture.side_stream);
      fixture.free(block);
      EXPECT_NE(fixture.allocate(kReferencedBytes, fixture.third_stream), block);
      order_streams(fixture.side_stream, fixture.third_stream);
      EXPECT_EQ(fixture.allocate(kReferencedBytes, fixture.third_stream) == block, is_enabled);
    });
    replay_graph(fixture, graph);
    fixture.heap().release_pool(kGraphPool);
    fixture.free_all_and_check_leaks();
  }
}

TEST_P(GraphReferences, ARecordedBlockIsReusedByTheNextCaptureOfItsPool) {
  Options heap_options = get_options();
  heap_options.segments.reuse_recorded_blocks_in_capture = true;
  HeapFixture fixture(heap_options);
  void* block = nullptr;
  fixture.capture(kGraphPool, fixture.third_stream, [&] {
    block = fixture.allocate(kReferencedBytes, fixture.third_stream);
    fixture.read(block, fixture.third_stream, fixture.side_stream);
    fixture.heap().record_stream(block, 0, fixture.side_stream);
    fixture.free(block);
    order_streams(fixture.side_stream, fixture.third_stream);
  });
  const Statistics statistics = fixture.heap().get_statistics();
  EXPECT_EQ(statistics.active.count[kAll].current, 0);
  fixture.capture(kGraphPool, fixture.third_stream, [&] {
    EXPECT_EQ(fixture.allocate(kReferencedBytes, fixture.third_stream), block);
  });
  fixture.heap().release_pool(kGraphPool);
  fixture.heap().release_pool(kGraphPool);
  fixture.free_all_and_check_leaks();
}

TEST(GraphReferencesOnPages, AreRemappedOnlyIfTheRequestWouldOtherwiseFail) {
  for (const std::size_t request_bytes : {2 * kReferencedBytes, 6 * kReferencedBytes}) {
    HeapFixture fixture;
    std::array<void*, 4> blocks{};
    for (void*& block : blocks) block = fixture.allocate(kReferencedBytes);
    capture_read(fixture, blocks[0]);
    fixture.free(blocks[0]);
    fixture.free(blocks[2]);
    fixture.allocate(request_bytes);
    EXPECT_EQ(fixture.heap().get_lifetime_stats().remap_count,
              request_bytes > kDeviceCapacity / 2 ? 1 : 0);
    fixture.heap().release_pool(kGraphPool);
    fixture.free_all_and_check_leaks();
  }
}

TEST(PrivatePools, UseSegmentsUnlessExpandableSegmentsIsExplicit) {
  for (const bool is_explicit : {false, true}) {
    HeapFixture fixture(is_explicit ? make_backing_options(true) : Options{});
    fixture.capture(kGraphPool, fixture.third_stream, [&] {
      EXPECT_EQ(fixture.heap()
                    .find_allocation(fixture.allocate(kMiB, fixture.third_stream))
                    ->segment.has_value(),
                !is_explicit);
    });
    fixture.heap().release_pool(kGraphPool);
    fixture.free_all_and_check_leaks();
  }
}

TEST(ExtentSet, MatchesASetOfAddresses) {
  Random random(1);
  ExtentSet extents;
  std::set<Address> expected;
  for (int step = 0; step < 5000; ++step) {
    const Address begin = random.next_below(100);
    const Extent extent{begin, begin + random.next_between(1, 20)};
    std::size_t gap_bytes = 0;
    for (const Extent gap : extents.find_gaps(extent)) gap_bytes += gap.size();
    const auto first = expected.lower_bound(extent.begin);
    const auto last = expected.lower_bound(extent.end);
    ASSERT_EQ(extent.size() - gap_bytes, std::distance(first, last));
    ASSERT_EQ(extents.overlaps(extent), first != last);
    if (random.one_in(2)) {
      extents.erase(extent);
      expected.erase(first, last);
    } else {
      extents.insert(extent);
      for (Address next = extent.begin; next < extent.end; ++next) expected.insert(next);
    }
  }
}

}  // namespace
}  // namespace snugfit::test

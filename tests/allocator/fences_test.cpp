// When fences are recorded, which work they cover, and how a failed fence is handled.
#include "allocator/allocator.h"
#include "allocator/driver/api.h"
#include "allocator/driver/device.h"
#include "tests/support/backing_suite.h"
#include "tests/support/null_external_cache.h"

namespace snugfit::test {
namespace {

SUITE_ON_BOTH_BACKINGS(Fencing);

constexpr std::size_t kFencedBytes = 64 * kMiB;

std::uint64_t count_fences() { return snugfit_sim_counters().context_event_records; }

void alternate_streams(HeapFixture& fixture) {
  for (int iteration = 0; iteration < 80; ++iteration) {
    fixture.free(fixture.allocate(kAlignment,
                                  iteration % 2 == 0 ? fixture.third_stream : fixture.side_stream));
    snugfit_sim_finish_stream(fixture.side_stream);
    snugfit_sim_finish_stream(fixture.third_stream);
    snugfit_sim_finish_stream(nullptr);
  }
}

// Runs `action` inside the next cuEventSynchronize, just after its wait.
class ScopedWaitHook {
 public:
  explicit ScopedWaitHook(HeapFixture::Action action) {
    pending_action = std::move(action);
    get_entry() = [](CUevent event) {
      const CUresult result = cuEventSynchronize(event);
      if (const HeapFixture::Action next = std::exchange(pending_action, {})) next();
      return result;
    };
  }
  ~ScopedWaitHook() { get_entry() = cuEventSynchronize; }
  ScopedWaitHook(const ScopedWaitHook&) = delete;
  ScopedWaitHook& operator=(const ScopedWaitHook&) = delete;

 private:
  static decltype(&cuEventSynchronize)& get_entry() {
    return const_cast<driver::Api&>(driver::get_api()).cuEventSynchronize;
  }

  static inline HeapFixture::Action pending_action;
};

CUcontext create_context() {
  CUcontext context = nullptr;
  check_cuda(cuCtxCreate(&context, nullptr, 0, 0));
  return context;
}

void pop_context() {
  CUcontext popped = nullptr;
  check_cuda(cuCtxPopCurrent(&popped));
}

TEST_P(Fencing, UnlockedWaitDoesNotCoverConcurrentFree) {
  HeapFixture fixture(get_options());
  void* block = fixture.allocate(kFencedBytes, fixture.side_stream);
  const ScopedWaitHook hook([&] {
    snugfit_sim_touch(fixture.side_stream, to_address(block), kFencedBytes);
    fixture.free(block);
  });
  ASSERT_TRUE(fixture.heap().try_synchronize());
  ASSERT_EQ(fixture.heap().get_allocation_size(block), 0);
  EXPECT_NE(fixture.allocate(kFencedBytes, fixture.third_stream), block);
  fixture.free_all_and_check_leaks();
}

TEST_P(Fencing, WithoutHooksFencesOnlyInEmptyCacheAndRecovery) {
  HeapFixture fixture(get_options());
  fixture.set_has_hooks(false);
  fixture.capture({1, 0}, fixture.third_stream,
                  [&] { fixture.free(fixture.allocate(kFencedBytes, fixture.third_stream)); });
  fixture.heap().release_pool({1, 0});
  void* block = fixture.allocate(kFencedBytes);
  fixture.free(block);
  alternate_streams(fixture);
  fixture.heap().release_idle(std::chrono::hours(1));
  EXPECT_NE(fixture.allocate(kFencedBytes, fixture.side_stream), block);
  EXPECT_EQ(count_fences(), 0);
  fixture.allocate(kDeviceCapacity - 2 * kFencedBytes, fixture.side_stream);
  EXPECT_GT(count_fences(), 0);
  fixture.free_all_and_check_leaks();
}

TEST_P(Fencing, FailedFenceDoesNotFailAllocation) {
  for (const char* call : {"cuCtxRecordEvent", "cuEventQuery", "cuEventSynchronize"}) {
    SCOPED_TRACE(call);
    HeapFixture fixture(get_options());
    snugfit_sim_fail(call, 1, CUDA_ERROR_UNKNOWN, 1);
    fixture.free(fixture.allocate(kDeviceCapacity * 3 / 4));
    alternate_streams(fixture);
    fixture.free(fixture.allocate(kDeviceCapacity * 3 / 4, fixture.side_stream));
    fixture.allocate(kDeviceCapacity * 3 / 4, fixture.third_stream);
    EXPECT_GT(snugfit_sim_counters().faults_injected, 0);
    fixture.free_all_and_check_leaks();
  }
}

TEST_P(Fencing, WaitsForWorkInOtherContext) {
  for (const bool has_hooks : {false, true}) {
    SCOPED_TRACE(has_hooks);
    HeapFixture fixture(get_options());
    fixture.set_has_hooks(has_hooks);
    ExternalMemoryClient& client =
        fixture.heap().attach_external_cache(get_null_external_cache(), SIZE_MAX);
    CUcontext context = create_context();
    if (has_hooks) client.add_context(context);
    void* block = fixture.allocate(kFencedBytes);
    fixture.free(block);
    pop_context();
    alternate_streams(fixture);
    EXPECT_NE(fixture.allocate(kFencedBytes, fixture.side_stream), block);
    fixture.heap().empty_cache();
    fixture.check_invariants();
    if (has_hooks) client.remove_context(context);
    check_cuda(cuCtxDestroy(context));
    fixture.free_all_and_check_leaks();
  }
}

TEST_P(Fencing, HeapWorksAfterDeviceReset) {
  for (const bool has_hooks : {false, true}) {
    SCOPED_TRACE(has_hooks);
    HeapFixture fixture(get_options());
    fixture.set_has_hooks(has_hooks);
    Heap& heap = fixture.heap();
    ExternalMemoryClient& client = heap.attach_external_cache(get_null_external_cache(), SIZE_MAX);
    void* live_block = heap.allocate(kFencedBytes, nullptr);
    void* recorded = heap.allocate(kFencedBytes, nullptr);
    snugfit_sim_touch(fixture.side_stream, to_address(recorded), kFencedBytes);
    heap.record_stream(recorded, 0, fixture.side_stream);
    heap.free(recorded);
    if (has_hooks) client.prepare_for_reset();
    check_cuda(cudaDeviceReset());
    if (has_hooks) client.finish_reset(true);
    check_cuda(cudaSetDevice(0));

    void* block = heap.allocate(200 * kMiB, nullptr);
    snugfit_sim_touch(nullptr, to_address(block), 200 * kMiB);
    EXPECT_EQ(heap.free(live_block), kFencedBytes);
    heap.free(block);
    EXPECT_FALSE(heap.get_memory_usage().is_capturing);
    heap.empty_cache();
    EXPECT_EQ(heap.get_memory_usage().reserved_bytes, 0);
    fixture.free_all_and_check_leaks();
  }
}

TEST(DeviceReset, DiscardsSegmentWhoseBlockWaitsForPeer) {
  Options options;
  options.expandable_segments = false;
  HeapFixture fixture(options);
  fixture.set_has_hooks(false);
  Heap& heap = fixture.heap();
  check_cuda(cudaSetDevice(1));
  Stream peer_stream = create_stream();
  check_cuda(cudaSetDevice(0));
  void* recorded = heap.allocate(2 * kMiB, nullptr);
  heap.record_stream(recorded, 1, peer_stream);
  heap.free(recorded);
  check_cuda(cudaDeviceReset());
  check_cuda(cudaSetDevice(0));

  void* block = heap.allocate(4 * kMiB, nullptr);
  EXPECT_EQ(heap.get_memory_usage().reserved_bytes, snugfit_sim_held_bytes(0));
  EXPECT_EQ(heap.get_memory_usage().pending_free_bytes, 0);
  snugfit_sim_touch(nullptr, to_address(block), 4 * kMiB);
  heap.free(block);
  fixture.free_all_and_check_leaks();
}

TEST(DeviceReset, DoesNotDelayReleaseOnOtherDevice) {
  const HeapFixture fixture;
  const auto allocator = Allocator::create({});
  for (const int device : {0, 1})
    allocator->free(allocator->allocate(device, kFencedBytes, nullptr));
  ExternalMemoryClient& client =
      allocator->get_heap(1).attach_external_cache(get_null_external_cache(), SIZE_MAX);
  client.prepare_for_reset();
  allocator->get_heap(0).empty_cache();
  EXPECT_EQ(snugfit_sim_held_bytes(0), 0);
  client.finish_reset(false);
}

TEST(RdmaRegistration, KeepsMemoryMappedUntilEmptyCache) {
  constexpr PoolId kPool{1, 0};
  for (const bool may_have_registrations : {false, true}) {
    Options options;
    options.segments.is_expandable_explicit = true;
    options.may_have_registrations = [=] { return may_have_registrations; };
    HeapFixture fixture(options);
    Heap& heap = fixture.heap();
    heap.begin_pool(kPool, [](Stream) { return true; }, false);
    fixture.free(fixture.allocate(kFencedBytes));
    heap.end_pool(kPool);
    heap.release_pool(kPool);
    for (int growth = 0; growth < 3; ++growth) {
      snugfit_sim_finish_all();
      fixture.allocate(kFencedBytes);
    }
    const auto get_pool_bytes = [&] { return heap.get_pool_reserved_bytes()[kPool][kAll].current; };
    EXPECT_EQ(get_pool_bytes() > 0, may_have_registrations);
    heap.empty_cache();
    EXPECT_EQ(get_pool_bytes(), 0);
    fixture.free_all_and_check_leaks();
  }
}

TEST(PeerAccess, WithoutHooksIsGrantedInAdvance) {
  HeapFixture fixture;
  fixture.set_has_hooks(false);
  void* block = fixture.allocate(kFencedBytes);
  snugfit_sim_finish_all();
  EXPECT_FALSE(driver::has_primary_context(1));
  check_cuda(cudaSetDevice(1));
  snugfit_sim_read(nullptr, to_address(block), kFencedBytes);
  snugfit_sim_finish_all();
  check_cuda(cudaSetDevice(0));
  fixture.free_all_and_check_leaks();
}

}  // namespace
}  // namespace snugfit::test

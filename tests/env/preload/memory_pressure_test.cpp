// The limit, and what happens when a library's request would fail.
#include "allocator/common/internal_allocation.h"
#include "env/api/global_allocator.h"
#include "tests/env/preload/fixture.h"

namespace snugfit::preload_test {
namespace {

TEST_P(ExternalLibrary, ReclaimsIdleHeapMemoryWithoutSynchronizing) {
  allocate_and_free_tensor(800 * kMiB);
  snugfit_sim_set_progress(kSimLagging);
  const std::uint64_t wait_count = get_counters().host_waits;
  snugfit_sim_touch(create_stream(), allocate(900 * kMiB), 900 * kMiB);
  EXPECT_EQ(get_counters().host_waits, wait_count);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_P(ExternalLibrary, FailsAfterTimeoutWhileDeviceIsBusy) {
  allocate_and_free_tensor(800 * kMiB);
  free_block(allocate(kMiB));
  allocate_and_free_tensor(800 * kMiB);
  const std::uint64_t wait_count = get_counters().host_waits;
  EXPECT_EQ(try_allocate(900 * kMiB), cudaErrorMemoryAllocation);
  EXPECT_EQ(get_counters().host_waits, wait_count);
  EXPECT_EQ(cudaGetLastError(), is_runtime() ? cudaErrorMemoryAllocation : cudaSuccess);
  snugfit_sim_finish_all();
  EXPECT_EQ(try_allocate(900 * kMiB), cudaSuccess);
}

TEST_P(ExternalLibrary, CacheNeverCausesOom) {
  free_block(allocate(64 * kMiB));
  snugfit_sim_submit(nullptr);
  free_block(allocate(1000 * kMiB));
  free_block(allocate(64 * kMiB));
  allocate_and_free_tensor(1000 * kMiB);
}

TEST_P(ExternalLibrary, HeapKeepsExternalCaptureValid) {
  allocate_and_free_tensor(600 * kMiB);
  cudaStream_t stream = create_stream();
  cudaStream_t other_stream = create_stream();
  ASSERT_EQ(begin_capture(stream), 0);
  void* tensor = nullptr;
  EXPECT_EQ(snugfit_allocate(&tensor, 600 * kMiB, 0, other_stream), kSnugfitOutOfMemory);
  EXPECT_EQ(try_allocate(600 * kMiB), cudaErrorMemoryAllocation);
  snugfit_empty_cache();
  ASSERT_EQ(end_capture(stream), 0);
  EXPECT_EQ(snugfit_allocate(&tensor, 600 * kMiB, 0, other_stream), kSnugfitOk);
}

TEST_P(ExternalLibrary, MayAllocateInHeapObserver) {
  set_configuration("limit:50%");
  free_block(allocate(kMiB));
  std::vector<int> statuses;
  get_global_allocator().get_heap(0).set_observer([&](const HeapEvent& event) {
    if (event.kind != HeapEvent::kAllocate) return;
    statuses = {try_allocate(8 * kMiB), try_allocate(kDeviceCapacity / 2)};
  });
  void* tensor = nullptr;
  ASSERT_EQ(snugfit_allocate(&tensor, 4 * kMiB, 0, nullptr), kSnugfitOk);
  EXPECT_THAT(statuses, testing::ElementsAre(cudaSuccess, cudaErrorMemoryAllocation));
}

TEST_P(ExternalLibrary, SharesLimitWithHeap) {
  set_configuration("limit:50%");
  EXPECT_EQ(get_memory_info(), std::pair(kDeviceCapacity / 2, kDeviceCapacity / 2));
  void* tensor = nullptr;
  ASSERT_EQ(snugfit_allocate(&tensor, 100 * kMiB, 0, nullptr), kSnugfitOk);
  const std::size_t available_bytes = get_memory_info().first;
  EXPECT_EQ(available_bytes, kDeviceCapacity / 2 - get_reserved_bytes());
  EXPECT_EQ(try_allocate(available_bytes + 1), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), is_runtime() ? cudaErrorMemoryAllocation : cudaSuccess);

  const Address largest_block = allocate(available_bytes);
  EXPECT_EQ(get_memory_info().first, 0U);
  EXPECT_EQ(snugfit_allocate(&tensor, 100 * kMiB, 0, nullptr), kSnugfitOutOfMemory);
  EXPECT_THAT(snugfit_last_error(), HasSubstr("preload_test"));
  free_block(largest_block);
  EXPECT_EQ(get_memory_info().first, available_bytes);
  EXPECT_EQ(snugfit_allocate(&tensor, 100 * kMiB, 0, nullptr), kSnugfitOk);
  EXPECT_LE(snugfit_sim_peak_held_bytes(0), kDeviceCapacity / 2);
}

TEST_P(ExternalLibrary, RepeatedFailuresLogOneReport) {
  set_configuration("limit:300MiB");
  testing::internal::CaptureStderr();
  std::size_t bytes = 2 * kDeviceCapacity;
  while (try_allocate(bytes) != cudaSuccess) bytes -= bytes / 10;
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_THAT(bytes, testing::AllOf(testing::Gt(270 * kMiB), testing::Le(300 * kMiB)));
  EXPECT_THAT(log, HasSubstr("preload_test failed to allocate device memory"));
  EXPECT_THAT(log, HasSubstr("Verdict: "));
  EXPECT_EQ(log.find("Verdict: "), log.rfind("Verdict: "));
}

using MemoryPressure = PreloadFixture;

// The heap's lock is held in that state, and the settings are invalid so that reading them exits.
TEST_F(MemoryPressure, HooksOnlyForwardDuringInternalAllocation) {
  set_configuration("limit:6");
  const ScopedInternalAllocation internal_allocation;
  void* pointer = nullptr;
  std::size_t free_bytes = 0;
  ASSERT_EQ(cudaMalloc(&pointer, kMiB), cudaSuccess);
  EXPECT_EQ(cudaMemGetInfo(&free_bytes, nullptr), cudaSuccess);
  EXPECT_EQ(cudaFree(pointer), cudaSuccess);
  EXPECT_EQ(get_reserved_bytes(), 0U);
  EXPECT_EQ(get_global_allocator_if_created(), nullptr);
}

TEST_F(MemoryPressure, PyTorchMemoryFractionDoesNotLimitLibraries) {
  setenv("PYTORCH_ALLOC_CONF", "per_process_memory_fraction:0.1", 1);
  void* pointer = nullptr;
  EXPECT_EQ(cudaMalloc(&pointer, kDeviceCapacity / 2), cudaSuccess);
}

TEST_F(MemoryPressure, EarlierErrorIsNotCleared) {
  void* pointer = nullptr;
  cudaSetDevice(99);
  ASSERT_EQ(cudaMalloc(&pointer, kMiB), cudaSuccess);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
}

TEST_F(MemoryPressure, ReleasesIdleSegments) {
  set_configuration("expandable_segments:false");
  allocate_and_free_tensor(800 * kMiB);
  void* pointer = nullptr;
  EXPECT_EQ(cudaMalloc(&pointer, 900 * kMiB), cudaErrorMemoryAllocation);
  snugfit_sim_finish_all();
  EXPECT_EQ(cudaMalloc(&pointer, 900 * kMiB), cudaSuccess);
}

}  // namespace
}  // namespace snugfit::preload_test

// cudaMalloc and cudaFree, with their cache.
#include <chrono>
#include <thread>
#include <vector>

#include "tests/env/preload/fixture.h"

namespace snugfit::preload_test {
namespace {

INSTANTIATE_TEST_SUITE_P(By, ExternalLibrary,
                         testing::Values(ApiEntryPoint::kRuntime, ApiEntryPoint::kDriver,
                                         ApiEntryPoint::kGetProcAddress),
                         testing::PrintToStringParamName());

TEST_P(ExternalLibrary, SteadyStateMakesNoDriverAllocation) {
  const auto run_step = [](std::size_t jitter) {
    const Address long_lived = allocate(20 * kMiB - jitter);
    for (const std::size_t bytes : {std::size_t{400}, 70 * kKiB, 3 * kMiB, 64 * kMiB}) {
      free_block(allocate(bytes - jitter));
    }
    free_block(long_lived);
  };
  run_step(0);
  const std::uint64_t call_count = get_counters().memory_calls;
  for (std::size_t jitter = 1; jitter < 300; ++jitter) run_step(jitter);
  EXPECT_EQ(get_counters().memory_calls, call_count);
}

TEST_P(ExternalLibrary, FreeReturnsLargeBlockToDriver) {
  free_block(allocate(64 * kMiB + 1));
  EXPECT_EQ(get_reserved_bytes(), 0U);
}

TEST_P(ExternalLibrary, CacheKeepsAtMost256MiB) {
  std::vector<Address> blocks(30);
  for (Address& block : blocks) block = allocate(32 * kMiB);
  for (const Address block : blocks) free_block(block);
  EXPECT_EQ(get_reserved_bytes(), 256 * kMiB);
}

TEST_P(ExternalLibrary, MemoryInfoReleasesCacheOfIdleDevice) {
  free_block(allocate(32 * kMiB));
  ASSERT_EQ(get_reserved_bytes(), 32 * kMiB);
  EXPECT_EQ(get_memory_info().first, kDeviceCapacity);
  EXPECT_EQ(get_reserved_bytes(), 0U);
}

TEST_P(ExternalLibrary, MemoryInfoExcludesCacheOfBusyDevice) {
  free_block(allocate(32 * kMiB));
  snugfit_sim_submit(nullptr);
  const std::uint64_t wait_count = get_counters().host_waits;
  EXPECT_EQ(get_memory_info().first, kDeviceCapacity - 32 * kMiB);
  EXPECT_EQ(get_counters().host_waits, wait_count);
}

TEST_P(ExternalLibrary, BlocksAreNeverSplit) {
  free_block(allocate(64 * kMiB));
  for (const std::size_t bytes : {std::size_t{1}, std::size_t{1}, 5 * kMiB, 60 * kMiB}) {
    const Address address = allocate(bytes);
    CUdeviceptr base = 0;
    std::size_t size = 0;
    ASSERT_EQ(cuMemGetAddressRange(&base, &size, address), CUDA_SUCCESS);
    EXPECT_EQ(base, address);
    EXPECT_GE(size, bytes);
    EXPECT_LE(size, round_up(bytes + bytes / 8, 2 * kMiB));
  }
  EXPECT_EQ(get_counters().mallocs, 4U);
}

TEST_P(ExternalLibrary, FreeSynchronizesDevice) {
  const Address first = allocate(kMiB);
  snugfit_sim_touch(create_stream(), first, kMiB);
  free_block(first);
  ASSERT_EQ(allocate(kMiB), first);
  snugfit_sim_touch(create_stream(), first, kMiB);  // A race, if the free had not synchronized.
}

TEST_P(ExternalLibrary, CachesArePerDeviceAndCrossDeviceFreeIsForwarded) {
  const Address cached = allocate(4 * kMiB);
  const Address busy = allocate(4 * kMiB);
  free_block(cached);
  snugfit_sim_touch(create_stream(), busy, kMiB);
  cudaSetDevice(1);
  EXPECT_NE(allocate(4 * kMiB), cached);
  free_block(busy);
  EXPECT_EQ(get_reserved_bytes(0), 4 * kMiB);
  EXPECT_EQ(get_reserved_bytes(1), 4 * kMiB);
}

TEST_P(ExternalLibrary, ExportedBlockIsNotCached) {
  const Address address = allocate(4 * kMiB);
  cudaIpcMemHandle_t handle{};
  const Address interior_address = address + kMiB;
  ASSERT_EQ(is_runtime() ? +cudaIpcGetMemHandle(&handle, reinterpret_cast<void*>(interior_address))
                         : +DRIVER(cuIpcGetMemHandle)(reinterpret_cast<CUipcMemHandle*>(&handle),
                                                      interior_address),
            0);
  free_block(address);
  EXPECT_EQ(get_counters().live_mallocs, 0U);
}

TEST_P(ExternalLibrary, PeerAccessDisablesCaching) {
  const Address address = allocate(kMiB);
  CUcontext peer = nullptr;
  cuDevicePrimaryCtxRetain(&peer, 1);
  ASSERT_EQ(
      is_runtime() ? +cudaDeviceEnablePeerAccess(1, 0) : +DRIVER(cuCtxEnablePeerAccess)(peer, 0),
      0);
  free_block(address);
  EXPECT_EQ(get_counters().live_mallocs, 0U);
}

TEST_P(ExternalLibrary, CaptureBypassesCache) {
  const Address allocated_before = allocate(2 * kMiB);
  const Address cached = allocate(2 * kMiB);
  free_block(cached);
  cudaStream_t stream = create_stream();
  ASSERT_EQ(begin_capture(stream), 0);
  EXPECT_NE(begin_capture(stream), 0);
  const Address allocated_in_capture = allocate(2 * kMiB);
  EXPECT_NE(allocated_in_capture, cached);
  free_block(allocated_in_capture);
  free_block(allocated_before);
  EXPECT_EQ(get_counters().live_mallocs, 1U);
  ASSERT_EQ(end_capture(stream), 0);
  EXPECT_EQ(allocate(2 * kMiB), cached);
}

TEST_P(ExternalLibrary, CacheWorksAfterDeviceReset) {
  set_configuration("limit:100MiB");
  allocate(40 * kMiB);
  free_block(allocate(40 * kMiB));
  ASSERT_EQ(is_runtime() ? +cudaDeviceReset() : +DRIVER(cuDevicePrimaryCtxReset)(0), 0);
  EXPECT_EQ(get_memory_info().first, 100 * kMiB);
  const Address new_block = allocate(40 * kMiB);
  snugfit_sim_touch(nullptr, new_block, 40 * kMiB);
  free_block(new_block);
  EXPECT_EQ(allocate(40 * kMiB), new_block);
  EXPECT_EQ(get_counters().mallocs, 3U);
}

TEST_P(ExternalLibrary, InvalidArgumentsReturnCudaErrors) {
  EXPECT_EQ(try_allocate(nullptr, kMiB), cudaErrorInvalidValue);
  EXPECT_EQ(try_allocate(0), is_runtime() ? cudaSuccess : cudaErrorInvalidValue);
  EXPECT_EQ(try_allocate(SIZE_MAX), cudaErrorMemoryAllocation);
  EXPECT_EQ(try_free(0), cudaSuccess);
  const Address address = allocate(kMiB);
  EXPECT_EQ(try_free(address + 512), cudaErrorInvalidValue);
  free_block(address);
  EXPECT_EQ(try_free(address), cudaErrorInvalidValue);
  snugfit_sim_touch(nullptr, allocate(kMiB), kMiB);
  expected_violation_count = 2;
}

TEST_P(ExternalLibrary, ThreadsNeverShareBlock) {
  cudaSetDevice(0);
  std::vector<std::jthread> threads;
  for (char thread_marker = 1; thread_marker <= 4; ++thread_marker) {
    threads.emplace_back([thread_marker] {
      if (!is_runtime()) cudaSetDevice(0);
      cudaStream_t stream = create_stream();
      for (std::size_t iteration = 0; iteration < 100; ++iteration) {
        const Address address = allocate((1 + iteration % 3) * kKiB);
        auto* first_byte = reinterpret_cast<volatile char*>(address);
        *first_byte = thread_marker;
        if (thread_marker == 1 && iteration % 10 == 0) {
          EXPECT_EQ(begin_capture(stream), 0);
          std::this_thread::yield();
          EXPECT_EQ(end_capture(stream), 0);
        }
        std::this_thread::yield();
        EXPECT_EQ(*first_byte, thread_marker);
        free_block(address);
      }
    });
  }
  threads.clear();
  snugfit_empty_cache();
  EXPECT_EQ(get_reserved_bytes(), 0U);
}

using Runtime = PreloadFixture;

void allocate_and_free(std::size_t bytes) {
  void* pointer = nullptr;
  ASSERT_EQ(cudaMalloc(&pointer, bytes), cudaSuccess);
  ASSERT_EQ(cudaFree(pointer), cudaSuccess);
}

template <typename Condition>
void wait_until(const Condition& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

TEST_F(Runtime, IdleReleaseFreesCacheOnceDeviceIsIdle) {
  set_configuration("idle_release:200ms");
  void* pointer = nullptr;
  cudaMalloc(&pointer, kMiB);
  cudaFree(pointer);
  snugfit_sim_submit(nullptr);
  const std::uint64_t wait_count = get_counters().host_waits;
  wait_until([] { return get_counters().context_event_records >= 2 || get_reserved_bytes() == 0; });
  EXPECT_EQ(get_counters().host_waits, wait_count);
  snugfit_sim_finish_all();
  wait_until([] { return get_reserved_bytes() == 0; });
}

TEST_F(Runtime, NoCachingModeStillEnforcesLimit) {
  setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1", 1);
  set_configuration("limit:10MiB");
  allocate_and_free(kMiB);
  EXPECT_EQ(get_reserved_bytes(), 0U);
  void* pointer = nullptr;
  EXPECT_EQ(cudaMalloc(&pointer, 11 * kMiB), cudaErrorMemoryAllocation);
}

TEST_F(Runtime, DisabledShimOnlyForwards) {
  setenv("SNUGFIT", " 'Off' ", 1);
  set_configuration("limit:10MiB");
  allocate_and_free(20 * kMiB);
  EXPECT_EQ(get_reserved_bytes(), 0U);
  EXPECT_EQ(dlopen("libsnugfit_preload_service.so", RTLD_LAZY | RTLD_NOLOAD), nullptr);
}

TEST_F(Runtime, InvalidSettingTerminatesProgram) {
  set_configuration("limit:6");
  EXPECT_EXIT(allocate_and_free(kMiB), testing::ExitedWithCode(1), "limit: '6' needs a unit");
  setenv("SNUGFIT", "maybe", 1);
  EXPECT_EXIT(allocate_and_free(kMiB), testing::ExitedWithCode(1), "SNUGFIT: 'maybe'");
}

TEST_F(Runtime, HeapSegmentsAreNeitherCachedNorCountedTwice) {
  set_configuration("expandable_segments:false,limit:100MiB");
  allocate_and_free(kMiB);
  allocate_and_free_tensor(80 * kMiB);
  EXPECT_THAT(get_report(), HasSubstr("[" + format_library_entry("cached by snugfit", kMiB) + "]"));
  snugfit_empty_cache();
  EXPECT_EQ(get_reserved_bytes(), 0U);
}

TEST_F(Runtime, FreeReturnsStickyError) {
  void* pointer = nullptr;
  ASSERT_EQ(cudaMalloc(&pointer, kMiB), cudaSuccess);
  for (const char* call : {"cuCtxSynchronize", "cudaFree"}) {
    snugfit_sim_fail(call, 1, CUDA_ERROR_ILLEGAL_ADDRESS, /*sticky=*/1);
  }
  EXPECT_EQ(cudaFree(pointer), cudaErrorIllegalAddress);
  EXPECT_THAT(get_report(), HasSubstr(format_library_entry("preload_test", kMiB)));
}

TEST_F(Runtime, InvalidatedCaptureBypassesCacheUntilItEnds) {
  cudaStream_t stream = create_stream();
  ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), cudaSuccess);
  ASSERT_NE(cudaStreamDestroy(stream), cudaSuccess);
  expected_invalidated_capture_count = 1;
  allocate_and_free(kMiB);
  EXPECT_EQ(get_reserved_bytes(), 0U);
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
  allocate_and_free(kMiB);
  EXPECT_GT(get_reserved_bytes(), 0U);
}

using Driver = PreloadFixture;

TEST_F(Driver, LastPrimaryContextReleaseClearsCache) {
  cuInit(0);
  CUcontext context = nullptr;
  CUdeviceptr address = 0;
  for (int index = 0; index < 2; ++index) cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  ASSERT_EQ(cuMemAlloc(&address, kMiB), CUDA_SUCCESS);
  cuMemFree(address);
  cuDevicePrimaryCtxRelease(0);
  EXPECT_THAT(get_report(), HasSubstr(format_library_entry("cached by snugfit", kMiB)));
  cuDevicePrimaryCtxRelease(0);
  EXPECT_THAT(get_report(), HasSubstr(R"("libraries":[])"));
}

TEST_F(Driver, ReturnsCudaErrorWithoutContext) {
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, kMiB), CUDA_ERROR_NOT_INITIALIZED);
  cuInit(0);
  EXPECT_EQ(cuMemAlloc(&address, kMiB), CUDA_ERROR_INVALID_CONTEXT);
}

}  // namespace
}  // namespace snugfit::preload_test

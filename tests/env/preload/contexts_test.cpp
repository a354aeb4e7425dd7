// Contexts from cuCtxCreate, device resets and peer access.
#include "tests/env/preload/fixture.h"

namespace snugfit::preload_test {
namespace {

class Contexts : public PreloadFixture {
 protected:
  void SetUp() override {
    PreloadFixture::SetUp();
    cudaSetDevice(0);
  }

  // The context is current afterwards.
  static CUcontext create_context(int api_version = 12050) {
    CUcontext context = nullptr;
    void* create = resolve_driver_function<void*>("cuCtxCreate", api_version);
    if (api_version == 3020) {
      reinterpret_cast<int (*)(CUcontext*, unsigned, int)>(create)(&context, 0, 0);
    } else if (api_version == 11040) {
      reinterpret_cast<int (*)(CUcontext*, void*, int, unsigned, int)>(create)(&context, nullptr, 0,
                                                                               0, 0);
    } else {
      reinterpret_cast<decltype(&cuCtxCreate)>(create)(&context, nullptr, 0, 0);
    }
    EXPECT_NE(context, nullptr);
    return context;
  }

  // The simulator reports a violation if the pages are unmapped while the context has pending work
  // on them.
  static void expect_release_waits_for(CUcontext context) {
    const Address tensor = allocate_tensor(100 * kMiB);
    ASSERT_EQ(cuCtxPushCurrent(context), CUDA_SUCCESS);
    snugfit_sim_touch(create_stream(), tensor, 100 * kMiB);
    cuCtxPopCurrent(nullptr);
    snugfit_deallocate(reinterpret_cast<void*>(tensor));
    snugfit_empty_cache();
    EXPECT_EQ(snugfit_sim_breach_count(), 0U);
    EXPECT_EQ(get_reserved_bytes(), 0U);
  }

  static void expect_empty_cache_releases() {
    allocate_and_free_tensor(100 * kMiB);
    EXPECT_EQ(snugfit_empty_cache(), kSnugfitOk) << snugfit_last_error();
    EXPECT_EQ(get_reserved_bytes(), 0U);
  }
};

TEST_F(Contexts, ReleaseWaitsForEveryCreatedContext) {
  for (const int api_version : {3020, 11040, 12050}) {
    SCOPED_TRACE(api_version);
    CUcontext context = create_context(api_version);
    cuCtxPopCurrent(nullptr);
    expect_release_waits_for(context);
  }
}

TEST_F(Contexts, DestroyedContextLosesItsAllocationsAndCaptures) {
  CUcontext context = create_context();
  CUdeviceptr address = 0;
  ASSERT_EQ(cuMemAlloc(&address, kMiB), CUDA_SUCCESS);
  ASSERT_EQ(cuStreamBeginCapture(create_stream(), CU_STREAM_CAPTURE_MODE_RELAXED), CUDA_SUCCESS);
  ASSERT_EQ(cuCtxDestroy(context), CUDA_SUCCESS);
  expected_invalidated_capture_count = 1;
  EXPECT_THAT(get_report(), HasSubstr(R"("libraries":[])"));
  expect_empty_cache_releases();
}

TEST_F(Contexts, FailedDestroyKeepsContextTracked) {
  CUcontext context = create_context();
  cuCtxPopCurrent(nullptr);
  snugfit_sim_fail("cuCtxDestroy", 1, CUDA_ERROR_UNKNOWN, /*sticky=*/0);
  ASSERT_EQ(cuCtxDestroy(context), CUDA_ERROR_UNKNOWN);
  expect_release_waits_for(context);
}

TEST_F(Contexts, OnlyLastDetachDestroysContext) {
  const auto attach = resolve_driver_function<int (*)(CUcontext*, unsigned)>("cuCtxAttach");
  const auto detach = resolve_driver_function<int (*)(CUcontext)>("cuCtxDetach");
  CUcontext context = create_context();
  ASSERT_EQ(attach(&context, 0), 0);
  ASSERT_EQ(detach(context), 0);
  cuCtxPopCurrent(nullptr);
  expect_release_waits_for(context);

  cuCtxPushCurrent(context);
  CUdeviceptr address = 0;
  ASSERT_EQ(cuMemAlloc(&address, kMiB), CUDA_SUCCESS);
  ASSERT_EQ(detach(context), 0);
  EXPECT_THAT(get_report(), HasSubstr(R"("libraries":[])"));
  expect_empty_cache_releases();
}

TEST_P(ExternalLibrary, EmptyCacheReleasesAfterResetDuringCapture) {
  allocate_and_free_tensor(100 * kMiB);
  ASSERT_EQ(begin_capture(create_stream()), 0);
  ASSERT_EQ(is_runtime() ? +cudaDeviceReset() : +DRIVER(cuDevicePrimaryCtxReset)(0), 0);
  allocate_and_free_tensor(200 * kMiB);
  EXPECT_EQ(snugfit_empty_cache(), kSnugfitOk) << snugfit_last_error();
  EXPECT_EQ(get_reserved_bytes(), 0U);
}

TEST_F(Contexts, EmptyCacheReleasesAfterFailedReset) {
  allocate_and_free_tensor(100 * kMiB);
  snugfit_sim_fail("cudaDeviceReset", 1, CUDA_ERROR_UNKNOWN, /*sticky=*/0);
  ASSERT_EQ(cudaDeviceReset(), cudaErrorUnknown);
  expect_empty_cache_releases();
}

TEST_P(ExternalLibrary, PeerAccessCoversPresentAndFuturePages) {
  const Address present = allocate_tensor(64 * kMiB);
  CUcontext owner = nullptr;
  cuDevicePrimaryCtxRetain(&owner, 0);
  cudaSetDevice(1);
  ASSERT_EQ(
      is_runtime() ? +cudaDeviceEnablePeerAccess(0, 0) : +DRIVER(cuCtxEnablePeerAccess)(owner, 0),
      0);
  const Address future = allocate_tensor(200 * kMiB);
  cudaStream_t stream = create_stream();
  snugfit_sim_read(stream, present, 64 * kMiB);
  snugfit_sim_read(stream, future, 200 * kMiB);
  snugfit_sim_finish_all();
}

TEST_F(Contexts, FailedPeerGrantIsReturnedAndCanBeRepeated) {
  const Address tensor = allocate_tensor(64 * kMiB);
  cudaSetDevice(1);
  snugfit_sim_fail("cuMemSetAccess", 1, CUDA_ERROR_OUT_OF_MEMORY, /*sticky=*/0);
  EXPECT_EQ(cudaDeviceEnablePeerAccess(0, 0), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaDeviceEnablePeerAccess(0, 0), cudaErrorPeerAccessAlreadyEnabled);
  snugfit_sim_read(create_stream(), tensor, 64 * kMiB);
  snugfit_sim_finish_all();
}

}  // namespace
}  // namespace snugfit::preload_test

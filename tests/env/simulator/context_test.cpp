#include "tests/env/simulator/fixture.h"

extern "C" {
CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device);
CUresult cuCtxCreate_v3(CUcontext* context, CUexecAffinityParam* parameters, int parameter_count,
                        unsigned flags, CUdevice device);
}

namespace snugfit::sim_test {
namespace {

using Contexts = SimulatorTest;

CUcontext create_context(int device = 0) {
  CUcontext context = nullptr;
  EXPECT_OK(cuCtxCreate(&context, nullptr, 0, device));
  return context;
}

unsigned long long get_context_id(CUcontext context) {
  unsigned long long id = 0;
  EXPECT_OK(cuCtxGetId(context, &id));
  return id;
}

CUcontext get_stream_context(CUstream stream) {
  CUcontext context = nullptr;
  EXPECT_OK(cuStreamGetCtx(stream, &context));
  return context;
}

TEST_F(Contexts, EachVersionOfCreatePushesANewContext) {
  CUcontext primary = get_current_context();
  CUcontext from_v2 = nullptr;
  CUcontext from_v3 = nullptr;
  EXPECT_OK(cuCtxCreate_v2(&from_v2, 0, 0));
  EXPECT_OK(cuCtxCreate_v3(&from_v3, nullptr, 0, 0, 0));
  CUcontext from_v4 = create_context(1);
  int device = 0;
  EXPECT_OK(cudaGetDevice(&device));
  EXPECT_EQ(device, 1);
  for (CUcontext context : {from_v4, from_v3, from_v2}) {
    EXPECT_EQ(get_current_context(), context);
    EXPECT_NE(get_context_id(nullptr), get_context_id(primary));
    EXPECT_EQ(get_stream_context(nullptr), context);
    EXPECT_EQ(get_stream_context(create_stream()), context);
    EXPECT_EQ(get_stream_context(first_stream_), primary);
    EXPECT_OK(cuCtxDestroy(context));
  }
  EXPECT_EQ(get_current_context(), primary);
  EXPECT_EQ(cuCtxDestroy(primary), CUDA_ERROR_INVALID_CONTEXT);

  void* function = nullptr;
  EXPECT_OK(cuGetProcAddress("cuCtxCreate", &function, CUDA_VERSION, 0, nullptr));
  EXPECT_EQ(function, reinterpret_cast<void*>(&cuCtxCreate_v4));
}

TEST_F(Contexts, FenceAndSynchronizeCoverOneContext) {
  CUcontext primary = get_current_context();
  CUevent primary_fence = create_event();
  const CUdeviceptr address = map_handle(create_handle());
  CUcontext context = create_context();
  CUevent fence = create_event();
  snugfit_sim_touch(nullptr, address, kPage);
  EXPECT_EQ(cuCtxRecordEvent(context, primary_fence), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_OK(cuCtxRecordEvent(context, fence));
  EXPECT_OK(cuCtxRecordEvent(primary, primary_fence));
  EXPECT_OK(cuEventQuery(primary_fence));
  EXPECT_OK(cuCtxSynchronize_v2(primary));
  EXPECT_EQ(cuEventQuery(fence), CUDA_ERROR_NOT_READY);
  snugfit_sim_touch(first_stream_, address, kPage);
  expect_violation("race");
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_OK(cuEventQuery(fence));
  EXPECT_EQ(cuStreamQuery(first_stream_), CUDA_ERROR_NOT_READY);
}

TEST_F(Contexts, FenceInvalidatesCapturesOfItsContextOnly) {
  CUcontext context = create_context();
  CUstream stream = create_stream();
  EXPECT_OK(cuStreamBeginCapture(first_stream_, CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT_OK(cuCtxRecordEvent(context, create_event()));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT_EQ(cuCtxRecordEvent(context, create_event()), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CUgraph graph = nullptr;
  EXPECT_EQ(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_OK(cuStreamEndCapture(first_stream_, &graph));
}

TEST_F(Contexts, DestroyFreesTheResourcesOfThatContextOnly) {
  allocate();
  CUevent primary_event = create_event();
  CUcontext context = create_context();
  allocate(2 * kPage);
  CUevent event = create_event();
  EXPECT_OK(cuCtxPushCurrent(context));
  EXPECT_OK(cuCtxDestroy(context));
  EXPECT_EQ(snugfit_sim_held_bytes(0), kPage);
  EXPECT_EQ(snugfit_sim_counters().live_events, 1);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);  // It was on the stack twice.
  EXPECT_OK(cuCtxPopCurrent(nullptr));
  EXPECT_EQ(cuCtxPushCurrent(context), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_EQ(cuCtxRecordEvent(context, primary_event), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_OK(cuEventQuery(primary_event));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  expect_violation("destroyed or reset");
}

TEST_F(Contexts, ResetKeepsTheHandleAndVirtualMemory) {
  CUcontext primary = get_current_context();
  const unsigned long long id = get_context_id(primary);
  const CUdeviceptr address = map_handle(create_handle());
  allocate(2 * kPage);
  CUevent event = record_event(second_stream_);
  EXPECT_OK(cuStreamBeginCapture(first_stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));

  EXPECT_OK(cudaDeviceReset());
  EXPECT_EQ(get_current_context(), primary);
  EXPECT_NE(get_context_id(primary), id);
  EXPECT_EQ(snugfit_sim_held_bytes(0), kPage);
  snugfit_sim_touch(nullptr, address, kPage);
  EXPECT_OK(cuCtxSynchronize());  // No capture is open.
  EXPECT_EQ(cuStreamQuery(second_stream_), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuEventDestroy(event), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  expect_violation("destroyed or reset");
}

TEST_F(Contexts, DisablingPeerAccessRevokesIt) {
  const CUdeviceptr address = allocate();
  EXPECT_OK(cudaSetDevice(1));
  EXPECT_EQ(cudaDeviceDisablePeerAccess(0), cudaErrorPeerAccessNotEnabled);
  EXPECT_OK(cudaDeviceEnablePeerAccess(0, 0));
  snugfit_sim_read(nullptr, address, kPage);
  expect_no_violation();
  EXPECT_OK(cudaDeviceDisablePeerAccess(0));
  snugfit_sim_read(nullptr, address, kPage);
  expect_violation("not accessible");
}

}  // namespace
}  // namespace snugfit::sim_test

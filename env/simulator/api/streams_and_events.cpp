#include <bit>

#include "env/simulator/api/entry.h"

using namespace snugfit::sim;

namespace {

// A host function runs immediately on the calling thread, after this has finished its stream's
// work.
void finish_stream_work(Gpu& gpu, CUstream handle) {
  const Stream& stream = gpu.streams.prepare(handle);
  require(!stream.capture, CUDA_ERROR_NOT_SUPPORTED);
  const VectorClock& position = gpu.schedule.get_position(stream.timeline);
  gpu.schedule.finish(position);
  gpu.schedule.poll(position, gpu.schedule.advance_time());
}

}  // namespace

extern "C" {

SIM_DRIVER_AND_RUNTIME(cuStreamCreate, cudaStreamCreateWithFlags,
                       (CUstream * stream, unsigned flags),
                       deref_checked(stream) = gpu.streams.create(flags, 0))

SIM_DRIVER_AND_RUNTIME(cuStreamCreateWithPriority, cudaStreamCreateWithPriority,
                       (CUstream * stream, unsigned flags, int priority),
                       deref_checked(stream) = gpu.streams.create(flags, priority))

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return SIM_RUNTIME_IN_CONTEXT(deref_checked(stream) = gpu.streams.create(0, 0));
}

SIM_DRIVER_AND_RUNTIME(cuStreamDestroy, cudaStreamDestroy, (CUstream stream),
                       gpu.streams.destroy(stream))

SIM_DRIVER_AND_RUNTIME(cuStreamGetPriority, cudaStreamGetPriority, (CUstream stream, int* priority),
                       deref_checked(priority) = gpu.streams.get(stream).priority)

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return SIM_DRIVER({
    const Stream& state = gpu.streams.get(stream);
    require(!state.is_default || get_thread_state().has_context(), CUDA_ERROR_INVALID_CONTEXT);
    deref_checked(context) = gpu.contexts.get(state.context).get_handle();
  });
}

SIM_DRIVER_AND_RUNTIME(cuStreamQuery, cudaStreamQuery, (CUstream stream),
                       return gpu.streams.query(stream))

SIM_DRIVER_AND_RUNTIME(cuStreamSynchronize, cudaStreamSynchronize, (CUstream stream),
                       gpu.streams.synchronize(stream))

SIM_DRIVER_AND_RUNTIME(cuStreamWaitEvent, cudaStreamWaitEvent,
                       (CUstream stream, CUevent event, unsigned flags), {
                         require(flags == CU_EVENT_WAIT_DEFAULT, CUDA_ERROR_NOT_SUPPORTED);
                         gpu.events.make_stream_wait(stream, event);
                       })

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  const cudaError_t error = SIM_RUNTIME_IN_CONTEXT(finish_stream_work(gpu, stream));
  if (error == cudaSuccess) function(data);
  return error;
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data,
                                  unsigned) {
  const cudaError_t error = SIM_RUNTIME_IN_CONTEXT(finish_stream_work(gpu, stream));
  if (error == cudaSuccess) callback(stream, error, data);
  return error;
}

SIM_DRIVER_AND_RUNTIME(
    cuEventCreate, cudaEventCreateWithFlags, (CUevent * event, unsigned flags),
    deref_checked(event) = gpu.events.create(get_thread_state().get_context_index(), flags))

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return SIM_RUNTIME_IN_CONTEXT(deref_checked(event) =
                                    gpu.events.create(get_thread_state().get_context_index(), 0));
}

SIM_DRIVER_AND_RUNTIME(cuEventDestroy, cudaEventDestroy, (CUevent event), gpu.events.destroy(event))

SIM_DRIVER_AND_RUNTIME(cuEventRecord, cudaEventRecord, (CUevent event, CUstream stream),
                       gpu.events.record(event, stream))

SIM_DRIVER_AND_RUNTIME(cuEventRecordWithFlags, cudaEventRecordWithFlags,
                       (CUevent event, CUstream stream, unsigned flags), {
                         require(flags == CU_EVENT_RECORD_DEFAULT, CUDA_ERROR_NOT_SUPPORTED);
                         gpu.events.record(event, stream);
                       })

CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  return SIM_DRIVER(gpu.events.record_context(event, gpu.contexts.get_live(context).index));
}

SIM_DRIVER_AND_RUNTIME(cuEventQuery, cudaEventQuery, (CUevent event),
                       return gpu.events.query(event))

SIM_DRIVER_AND_RUNTIME(cuEventSynchronize, cudaEventSynchronize, (CUevent event),
                       gpu.events.synchronize(event))

SIM_DRIVER_AND_RUNTIME(cuEventElapsedTime, cudaEventElapsedTime,
                       (float* elapsed_ms, CUevent start, CUevent end),
                       deref_checked(elapsed_ms) = gpu.events.get_elapsed_ms(start, end))

CUresult cuIpcGetEventHandle(CUipcEventHandle* handle, CUevent event) {
  return SIM_DRIVER_IN_CONTEXT(deref_checked(handle) = gpu.events.get_ipc_handle(event));
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  return SIM_RUNTIME_IN_CONTEXT(deref_checked(handle) = std::bit_cast<cudaIpcEventHandle_t>(
                                    gpu.events.get_ipc_handle(event)));
}

CUresult cuIpcOpenEventHandle(CUevent* event, CUipcEventHandle handle) {
  return SIM_DRIVER_IN_CONTEXT(deref_checked(event) = gpu.events.open_ipc_handle(
                                   get_thread_state().get_context_index(), handle));
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t handle) {
  return SIM_RUNTIME_IN_CONTEXT({
    const auto driver_handle = std::bit_cast<CUipcEventHandle>(handle);
    deref_checked(event) =
        gpu.events.open_ipc_handle(get_thread_state().get_context_index(), driver_handle);
  });
}

}  // extern "C"

#pragma once

// The common entry path of every CUDA call: takes the lock, counts the call, injects faults, and
// converts CudaError to an error code. The macros take the call's body, which can use `gpu`.

#include <chrono>

#include "env/simulator/api/library_handle.h"
#include "env/simulator/gpu.h"

namespace snugfit::sim {

enum class Precondition : uint8_t {
  kNone,
  kInit,            // cuInit must have run.
  kContext,         // As kInit, and the thread must have a current context.
  kRuntime,         // Initializes the driver if necessary.
  kRuntimeContext,  // As kRuntime, and makes a context current if none is.
};

void ensure_precondition(Gpu& gpu, Precondition precondition);
void initialize_driver(Gpu& gpu);
void set_runtime_device(Gpu& gpu, int device);

// `body` returns void, or false for CUDA_ERROR_NOT_READY, which is too frequent for an exception.
template <typename Body>
CUresult run_api_call(const char* function, Precondition precondition, Body body) {
  const auto start = std::chrono::steady_clock::now();
  const LockedGpu locked;
  Gpu& gpu = *locked;
  CUresult result = CUDA_SUCCESS;
  try {
    gpu.faults.record_call(function);
    ensure_precondition(gpu, precondition);
    if constexpr (std::is_void_v<decltype(body(gpu))>) {
      body(gpu);
    } else if (!body(gpu)) {
      result = CUDA_ERROR_NOT_READY;
    }
  } catch (const CudaError& failure) {
    result = failure.error;
  }
  const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
  gpu.accounting.counters.inside_ns += elapsed.count();
  return result;
}

inline cudaError_t to_runtime_error(CUresult result) {
  const auto error = static_cast<cudaError_t>(result);
  if (error != cudaSuccess && error != cudaErrorNotReady) get_thread_state().last_error = error;
  return error;
}

}  // namespace snugfit::sim

#define SIM_CALL(precondition, ...)                  \
  run_api_call(__func__, Precondition::precondition, \
               [&]([[maybe_unused]] Gpu& gpu) { __VA_ARGS__; })
#define SIM_DRIVER(...) SIM_CALL(kInit, __VA_ARGS__)
#define SIM_DRIVER_IN_CONTEXT(...) SIM_CALL(kContext, __VA_ARGS__)
#define SIM_RUNTIME(...) to_runtime_error(SIM_CALL(kRuntime, __VA_ARGS__))
#define SIM_RUNTIME_IN_CONTEXT(...) to_runtime_error(SIM_CALL(kRuntimeContext, __VA_ARGS__))

// Defines a driver call and the runtime call that has the same parameters and meaning.
#define SIM_DRIVER_AND_RUNTIME(driver_name, runtime_name, parameters, ...)       \
  CUresult driver_name parameters { return SIM_DRIVER_IN_CONTEXT(__VA_ARGS__); } \
  cudaError_t runtime_name parameters { return SIM_RUNTIME_IN_CONTEXT(__VA_ARGS__); }

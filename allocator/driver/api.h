// The CUDA driver's functions, resolved with dlsym so that the library loads without a GPU.
#pragma once

#include <cuda.h>

#include "allocator/common/errors.h"

namespace snugfit::driver {

// cuda.h defines each name as a macro for its current version (cuMemAlloc is cuMemAlloc_v2).
#define SNUGFIT_DRIVER_FUNCTIONS(X)         \
  X(cuCtxGetCurrent)                        \
  X(cuCtxGetDevice)                         \
  X(cuCtxPopCurrent)                        \
  X(cuCtxPushCurrent)                       \
  X(cuCtxSynchronize)                       \
  X(cuDeviceCanAccessPeer)                  \
  X(cuDeviceGet)                            \
  X(cuDeviceGetAttribute)                   \
  X(cuDeviceGetCount)                       \
  X(cuDeviceGetName)                        \
  X(cuDeviceGetPCIBusId)                    \
  X(cuDevicePrimaryCtxGetState)             \
  X(cuDevicePrimaryCtxRelease)              \
  X(cuDevicePrimaryCtxRetain)               \
  X(cuDeviceTotalMem)                       \
  X(cuDriverGetVersion)                     \
  X(cuEventCreate)                          \
  X(cuEventDestroy)                         \
  X(cuEventQuery)                           \
  X(cuEventRecord)                          \
  X(cuEventSynchronize)                     \
  X(cuGetErrorName)                         \
  X(cuInit)                                 \
  X(cuMemAddressFree)                       \
  X(cuMemAddressReserve)                    \
  X(cuMemAlloc)                             \
  X(cuMemCreate)                            \
  X(cuMemExportToShareableHandle)           \
  X(cuMemFree)                              \
  X(cuMemGetAddressRange)                   \
  X(cuMemGetAllocationGranularity)          \
  X(cuMemGetAllocationPropertiesFromHandle) \
  X(cuMemGetInfo)                           \
  X(cuMemImportFromShareableHandle)         \
  X(cuMemMap)                               \
  X(cuMemRelease)                           \
  X(cuMemRetainAllocationHandle)            \
  X(cuMemSetAccess)                         \
  X(cuMemUnmap)                             \
  X(cuPointerGetAttribute)                  \
  X(cuStreamIsCapturing)                    \
  X(cuThreadExchangeStreamCaptureMode)

// Null in an older driver. They need CUDA 12.0, 12.5, 12.3 and 12.3 respectively.
#define SNUGFIT_OPTIONAL_DRIVER_FUNCTIONS(X) \
  X(cuCtxGetId)                              \
  X(cuCtxRecordEvent)                        \
  X(cuGraphNodeGetDependencies)              \
  X(cuStreamGetCaptureInfo)

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): declares a member.
#define SNUGFIT_MEMBER(name) decltype(&::name) name = nullptr;
  SNUGFIT_DRIVER_FUNCTIONS(SNUGFIT_MEMBER)
  SNUGFIT_OPTIONAL_DRIVER_FUNCTIONS(SNUGFIT_MEMBER)
#undef SNUGFIT_MEMBER
};

// Loads libcuda.so.1 on first use. Throws DriverError if it is missing or too old.
const Api& get_api();

// Throws DriverOutOfMemoryError for CUDA_ERROR_OUT_OF_MEMORY, and DriverError for any other
// failure.
void check_result(CUresult result, const char* function_name);

// For destructors: logs a failure instead of throwing. Returns true for CUDA_SUCCESS.
bool has_succeeded(CUresult result, const char* function_name) noexcept;

}  // namespace snugfit::driver

#define SNUGFIT_CUDA(name, ...) \
  ::snugfit::driver::check_result(::snugfit::driver::get_api().name(__VA_ARGS__), #name)
#define SNUGFIT_CUDA_TRY(name, ...) \
  ::snugfit::driver::has_succeeded(::snugfit::driver::get_api().name(__VA_ARGS__), #name)

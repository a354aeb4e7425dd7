#pragma once

// Shared by the cuBLAS, cuDNN and CUPTI stubs. Includes no CUDA header, so that a stub can omit the
// parameters that it ignores.

struct CUstream_st;

namespace snugfit::sim {

struct LibraryHandle {
  CUstream_st* stream = nullptr;
  int math_mode = 0;
  int pointer_mode = 0;  // 0 is CUBLAS_POINTER_MODE_HOST.
};

// Submits a kernel that reads `left` and `right` and writes `product`; any may be null.
// Returns 0, or `error_status`, which is a status code of the calling library.
int launch_library_kernel(const char* function, CUstream_st* stream, int error_status,
                          const void* left = nullptr, const void* right = nullptr,
                          const void* product = nullptr);
// Prints once that `function` is not simulated, and returns `error`.
int report_unsimulated(const char* function, int error);

inline constexpr int kCublasExecutionFailed = 13;
inline constexpr int kCublasNotSupported = 15;
inline constexpr int kCudnnNotSupported = 3000;
inline constexpr int kCudnnExecutionFailed = 5000;

}  // namespace snugfit::sim

// For names that no included header declares.
#define SIM_EXPORT extern "C" [[gnu::visibility("default")]]

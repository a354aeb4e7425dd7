// The cuBLAS, cuDNN and CUPTI functions that have output parameters or operands to check.
// stubs.cmake generates the others.

#include <set>
#include <string_view>

#include "env/simulator/api/entry.h"

using namespace snugfit::sim;

namespace {

struct MatmulHeuristic {  // cublasLtMatmulHeuristicResult_t
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

struct ConvolutionAlgorithm {  // cudnnConvolutionFwdAlgoPerf_t and the backward variants
  int algorithm;
  int status;
  float milliseconds;
  size_t workspace_bytes;
  int deterministic;
  int math_type;
  int reserved[3];
};

using Ignored = const void*;

template <typename T>
int store_result(T* target, std::type_identity_t<T> value) {
  *target = value;
  return 0;
}

int select_convolution_algorithm(int* count, ConvolutionAlgorithm* algorithms) {
  *algorithms = {1, 0, 1.0F, 0, 1, 0, {}};
  return store_result(count, 1);
}

int launch_matmul(const char* function, CUstream stream, const void* a, const void* b,
                  const void* c) {
  return launch_library_kernel(function, stream, kCublasExecutionFailed, a, b, c);
}

}  // namespace

namespace snugfit::sim {

int launch_library_kernel(const char* function, CUstream stream, int error_status, const void* left,
                          const void* right, const void* product) {
  const CUresult result = run_api_call(function, Precondition::kRuntimeContext, [&](Gpu& gpu) {
    gpu.streams.submit(stream, Kernel{{left, right}, product});
  });
  return result == CUDA_SUCCESS ? 0 : error_status;
}

int report_unsimulated(const char* function, int error) {
  const LockedGpu lock;
  static auto* const reported = new std::set<std::string_view>;  // Also used during exit.
  if (reported->insert(function).second) {
    std::fprintf(stderr, "snugfit simulator: %s is not simulated\n", function);
  }
  return error;
}

}  // namespace snugfit::sim

#define HANDLE_CALLS(create, destroy, set_stream, get_stream)          \
  SIM_EXPORT int create(LibraryHandle** handle) {                      \
    return store_result(handle, new LibraryHandle);                    \
  }                                                                    \
  SIM_EXPORT int destroy(LibraryHandle* handle) {                      \
    delete handle;                                                     \
    return 0;                                                          \
  }                                                                    \
  SIM_EXPORT int set_stream(LibraryHandle* handle, CUstream stream) {  \
    return store_result(&handle->stream, stream);                      \
  }                                                                    \
  SIM_EXPORT int get_stream(LibraryHandle* handle, CUstream* stream) { \
    return store_result(stream, handle->stream);                       \
  }
HANDLE_CALLS(cublasCreate_v2, cublasDestroy_v2, cublasSetStream_v2, cublasGetStream_v2)
HANDLE_CALLS(cudnnCreate, cudnnDestroy, cudnnSetStream, cudnnGetStream)

#define MODE_CALLS(set, get, field)                     \
  SIM_EXPORT int set(LibraryHandle* handle, int mode) { \
    return store_result(&handle->field, mode);          \
  }                                                     \
  SIM_EXPORT int get(LibraryHandle* handle, int* mode) { return store_result(mode, handle->field); }
MODE_CALLS(cublasSetMathMode, cublasGetMathMode, math_mode)
MODE_CALLS(cublasSetPointerMode_v2, cublasGetPointerMode_v2, pointer_mode)

SIM_EXPORT int cublasSgemm_v2(LibraryHandle* handle, int, int, int, int, int, Ignored,
                              const void* a, int, const void* b, int, Ignored, void* c) {
  return launch_matmul(__func__, handle->stream, a, b, c);
}

SIM_EXPORT int cublasGemmEx(LibraryHandle* handle, int, int, int, int, int, Ignored, const void* a,
                            int, int, const void* b, int, int, Ignored, void* c) {
  return launch_matmul(__func__, handle->stream, a, b, c);
}

SIM_EXPORT int cublasLtMatmul(Ignored, Ignored, Ignored, const void* a, Ignored, const void* b,
                              Ignored, Ignored, Ignored, Ignored, void* d, Ignored, Ignored,
                              Ignored, size_t, CUstream stream) {
  return launch_matmul(__func__, stream, a, b, d);
}

SIM_EXPORT int cublasLtMatmulAlgoGetHeuristic(Ignored, Ignored, Ignored, Ignored, Ignored, Ignored,
                                              Ignored, int, MatmulHeuristic* results, int* count) {
  *results = {{}, 0, 0, 1.0F, {}};
  return store_result(count, 1);
}

#define CONVOLUTION_CALLS(pass)                                                                \
  SIM_EXPORT int cudnnGetConvolution##pass##Algorithm_v7(Ignored, Ignored, Ignored, Ignored,   \
                                                         Ignored, int, int* count,             \
                                                         ConvolutionAlgorithm* algorithms) {   \
    return select_convolution_algorithm(count, algorithms);                                    \
  }                                                                                            \
  SIM_EXPORT int cudnnFindConvolution##pass##AlgorithmEx(                                      \
      Ignored, Ignored, Ignored, Ignored, Ignored, Ignored, Ignored, Ignored, int, int* count, \
      ConvolutionAlgorithm* algorithms) {                                                      \
    return select_convolution_algorithm(count, algorithms);                                    \
  }                                                                                            \
  SIM_EXPORT int cudnnGetConvolution##pass##WorkspaceSize(Ignored, Ignored, Ignored, Ignored,  \
                                                          Ignored, int, size_t* bytes) {       \
    return store_result(bytes, 0);                                                             \
  }
CONVOLUTION_CALLS(Forward)
CONVOLUTION_CALLS(BackwardData)
CONVOLUTION_CALLS(BackwardFilter)

SIM_EXPORT int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(Ignored, int, int, Ignored,
                                                                        Ignored, Ignored, Ignored,
                                                                        Ignored, size_t* bytes) {
  return store_result(bytes, 0);
}

SIM_EXPORT int cudnnGetBatchNormalizationBackwardExWorkspaceSize(Ignored, int, int, Ignored,
                                                                 Ignored, Ignored, Ignored, Ignored,
                                                                 Ignored, Ignored, size_t* bytes) {
  return store_result(bytes, 0);
}

SIM_EXPORT int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Ignored, int, int, Ignored,
                                                                    Ignored, size_t* bytes) {
  return store_result(bytes, 0);
}

SIM_EXPORT int cuptiActivityGetNumDroppedRecords(Ignored, uint32_t, size_t* dropped_count) {
  return store_result(dropped_count, 0);
}

SIM_EXPORT int cuptiActivityPopExternalCorrelationId(int, uint64_t* last_id) {
  return last_id == nullptr ? 0 : store_result(last_id, 0);
}

// The real function initializes CUPTI, which fails here and then recurses without bound.
SIM_EXPORT int cuptiGetVersion(uint32_t* version) { return store_result(version, 130000); }

// Modules and kernels. Device code is never loaded, and a launch submits work that computes
// nothing.

#include "env/simulator/api/entry.h"

using namespace snugfit::sim;

namespace {

constexpr int kThreadsPerBlock = 1024;
constexpr int kThreadsPerMultiprocessor = 2048;
constexpr int kMaxBlocksPerMultiprocessor = 32;
constexpr int kRegisters = 32;
constexpr int kArchitecture = 80;
constexpr int kDynamicSharedBytes = 49152;

// The arguments of `<<<...>>>`, passed to the kernel's host stub.
struct LaunchConfig {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};
thread_local std::vector<LaunchConfig> pending_launches;

void launch_kernel(Gpu& gpu, CUstream stream) { gpu.streams.submit(stream, Kernel{}); }

int get_max_active_blocks(int block_size) {
  require(block_size > 0);
  return std::min(kMaxBlocksPerMultiprocessor, kThreadsPerMultiprocessor / block_size);
}

int get_function_attribute(CUfunction_attribute attribute) {
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return kThreadsPerBlock;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return kRegisters;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return kArchitecture;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return kDynamicSharedBytes;
    default:
      return 0;
  }
}

}  // namespace

// nvcc's generated code calls these names.
SIM_EXPORT void** __cudaRegisterFatBinary(void*) {
  static void* module = nullptr;
  return &module;
}

SIM_EXPORT char __cudaInitModule(void**) { return 1; }

SIM_EXPORT cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  *kernel = to_pointer<cudaKernel_t>(to_address(function));
  return cudaSuccess;
}

SIM_EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                                cudaStream_t stream) {
  pending_launches.push_back({grid, block, shared_bytes, stream});
  return 0;
}

SIM_EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                                  cudaStream_t* stream) {
  if (pending_launches.empty()) return cudaErrorMissingConfiguration;
  const LaunchConfig config = pending_launches.back();
  pending_launches.pop_back();
  *grid = config.grid;
  *block = config.block;
  *shared_bytes = config.shared_bytes;
  *stream = config.stream;
  return cudaSuccess;
}

SIM_EXPORT cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** args,
                                          size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, args, shared_bytes, stream);
}

extern "C" {

cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t stream) {
  return SIM_RUNTIME_IN_CONTEXT(launch_kernel(gpu, stream));
}

cudaError_t cudaLaunchCooperativeKernel(const void*, dim3, dim3, void**, size_t,
                                        cudaStream_t stream) {
  return SIM_RUNTIME_IN_CONTEXT(launch_kernel(gpu, stream));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void*, void**) {
  return SIM_RUNTIME_IN_CONTEXT(launch_kernel(gpu, deref_checked(config).stream));
}

CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream stream, void**, void**) {
  return SIM_DRIVER_IN_CONTEXT(launch_kernel(gpu, stream));
}

CUresult cuLaunchCooperativeKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned,
                                   unsigned, unsigned, CUstream stream, void**) {
  return SIM_DRIVER_IN_CONTEXT(launch_kernel(gpu, stream));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void**, void**) {
  return SIM_DRIVER_IN_CONTEXT(launch_kernel(gpu, deref_checked(config).hStream));
}

CUresult cuModuleLoad(CUmodule* module, const char*) {
  return SIM_DRIVER_IN_CONTEXT(deref_checked(module) = to_pointer<CUmodule>(generate_handle()));
}

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  return SIM_DRIVER_IN_CONTEXT(deref_checked(module) = to_pointer<CUmodule>(generate_handle()));
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) {
  return SIM_DRIVER_IN_CONTEXT(deref_checked(function) = to_pointer<CUfunction>(generate_handle()));
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  return SIM_DRIVER(deref_checked(value) = get_function_attribute(attribute));
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  return SIM_RUNTIME_IN_CONTEXT({
    deref_checked(attributes) = {};
    attributes->maxThreadsPerBlock = kThreadsPerBlock;
    attributes->numRegs = kRegisters;
    attributes->ptxVersion = attributes->binaryVersion = kArchitecture;
    attributes->maxDynamicSharedSizeBytes = kDynamicSharedBytes;
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* block_count, CUfunction, int block_size,
                                                     size_t) {
  return SIM_DRIVER(deref_checked(block_count) = get_max_active_blocks(block_size));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* block_count, const void*,
                                                          int block_size, size_t) {
  return SIM_RUNTIME(deref_checked(block_count) = get_max_active_blocks(block_size));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* block_count, const void*,
                                                                   int block_size, size_t,
                                                                   unsigned) {
  return SIM_RUNTIME(deref_checked(block_count) = get_max_active_blocks(block_size));
}

}  // extern "C"

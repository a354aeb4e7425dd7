// Synchronous allocation of device memory and pinned host memory, and legacy IPC.

#include "env/simulator/api/allocation.h"

#include <bit>

#include "env/simulator/api/entry.h"

namespace snugfit::sim {

uint64_t allocate_in_context(Gpu& gpu, uint64_t bytes, AllocationKind kind) {
  gpu.streams.check_unsafe_call();
  return gpu.memory.malloc(gpu.contexts.get_current(), bytes, kind);
}

void free_in_context(Gpu& gpu, uint64_t address) {
  if (address == 0) return;
  gpu.streams.check_unsafe_call();
  gpu.memory.free(address);
}

}  // namespace snugfit::sim

using namespace snugfit::sim;

extern "C" {

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return SIM_DRIVER_IN_CONTEXT(require(address != nullptr);
                               *address = allocate_in_context(gpu, bytes));
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return SIM_RUNTIME_IN_CONTEXT({
    deref_checked(pointer) = nullptr;
    if (bytes != 0) *pointer = to_pointer(allocate_in_context(gpu, bytes));
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return SIM_DRIVER_IN_CONTEXT(free_in_context(gpu, address));
}

cudaError_t cudaFree(void* pointer) {
  return SIM_RUNTIME_IN_CONTEXT(free_in_context(gpu, to_address(pointer)));
}

SIM_DRIVER_AND_RUNTIME(cuMemGetInfo, cudaMemGetInfo, (size_t* free, size_t* total), {
  const DeviceMemory& device_memory = gpu.accounting.get_device(get_thread_state().get_device());
  if (free != nullptr) *free = device_memory.get_free_bytes();
  if (total != nullptr) *total = device_memory.capacity_bytes;
})

SIM_DRIVER_AND_RUNTIME(cuMemHostAlloc, cudaHostAlloc, (void** pointer, size_t bytes, unsigned), {
  gpu.streams.check_unsafe_call();
  deref_checked(pointer) = nullptr;
  if (bytes != 0) *pointer = gpu.pinned.allocate(bytes);
})

SIM_DRIVER_AND_RUNTIME(cuMemAllocHost, cudaMallocHost, (void** pointer, size_t bytes), {
  gpu.streams.check_unsafe_call();
  deref_checked(pointer) = gpu.pinned.allocate(std::max<size_t>(bytes, 1));
})

SIM_DRIVER_AND_RUNTIME(cuMemFreeHost, cudaFreeHost, (void* pointer), {
  if (pointer == nullptr) return;
  gpu.streams.check_unsafe_call();
  gpu.pinned.remove_range(pointer, CUDA_ERROR_INVALID_VALUE);
  gpu.schedule.wait_for_device(get_thread_state().get_device());
})

SIM_DRIVER_AND_RUNTIME(cuMemHostRegister, cudaHostRegister, (void* pointer, size_t bytes, unsigned),
                       gpu.pinned.register_range(pointer, bytes))

SIM_DRIVER_AND_RUNTIME(cuMemHostUnregister, cudaHostUnregister, (void* pointer),
                       gpu.pinned.remove_range(pointer, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED))

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return SIM_DRIVER_IN_CONTEXT(deref_checked(handle) = gpu.memory.export_malloc(address));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  return SIM_RUNTIME_IN_CONTEXT(deref_checked(handle) = std::bit_cast<cudaIpcMemHandle_t>(
                                    gpu.memory.export_malloc(to_address(pointer))));
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned) {
  return SIM_DRIVER_IN_CONTEXT(deref_checked(address) =
                                   gpu.memory.import_malloc(gpu.contexts.get_current(), handle));
}

cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned) {
  return SIM_RUNTIME_IN_CONTEXT({
    const auto driver_handle = std::bit_cast<CUipcMemHandle>(handle);
    deref_checked(pointer) =
        to_pointer(gpu.memory.import_malloc(gpu.contexts.get_current(), driver_handle));
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return SIM_DRIVER_IN_CONTEXT(gpu.memory.close_imported_malloc(address));
}

cudaError_t cudaIpcCloseMemHandle(void* pointer) {
  return SIM_RUNTIME_IN_CONTEXT(gpu.memory.close_imported_malloc(to_address(pointer)));
}

}  // extern "C"

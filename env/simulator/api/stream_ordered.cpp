// Stream-ordered allocation. A pool caches nothing, as with a release threshold of 0.

#include "env/simulator/api/entry.h"

using namespace snugfit::sim;

namespace {

// Graph memory nodes are not simulated.
const Stream& prepare_uncaptured_stream(Gpu& gpu, CUstream handle) {
  const Stream& stream = gpu.streams.prepare(handle);
  require(!stream.capture, CUDA_ERROR_NOT_SUPPORTED);
  return stream;
}

// Without a `pool`, allocates on the stream's device.
uint64_t allocate_on_stream(Gpu& gpu, uint64_t bytes, std::optional<CUmemoryPool> pool,
                            CUstream handle) {
  const Stream& stream = prepare_uncaptured_stream(gpu, handle);
  const int device =
      pool ? get_entry(gpu.memory_pool_devices, *pool, CUDA_ERROR_INVALID_VALUE) : stream.device;
  if (bytes == 0) return 0;
  return gpu.memory.malloc(gpu.contexts.get_primary(device), bytes, AllocationKind::kStreamOrdered);
}

void free_on_stream(Gpu& gpu, uint64_t address, CUstream handle) {
  const Stream& stream = prepare_uncaptured_stream(gpu, handle);
  if (address != 0) gpu.memory.free_after(address, gpu.schedule.get_position(stream.timeline));
}

CUmemoryPool create_memory_pool(Gpu& gpu, int device) {
  gpu.accounting.require_device(device);
  auto* const pool = to_pointer<CUmemoryPool>(generate_handle());
  gpu.memory_pool_devices[pool] = device;
  return pool;
}

CUmemoryPool get_default_memory_pool(Gpu& gpu, int device) {
  if (!gpu.default_memory_pools.contains(device)) {
    gpu.default_memory_pools[device] = create_memory_pool(gpu, device);
  }
  return gpu.default_memory_pools[device];
}

}  // namespace

extern "C" {

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return SIM_DRIVER_IN_CONTEXT(require(address != nullptr);
                               *address = allocate_on_stream(gpu, bytes, std::nullopt, stream));
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return SIM_RUNTIME_IN_CONTEXT({
    require(pointer != nullptr);
    *pointer = to_pointer(allocate_on_stream(gpu, bytes, std::nullopt, stream));
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
  return SIM_DRIVER_IN_CONTEXT(require(address != nullptr);
                               *address = allocate_on_stream(gpu, bytes, pool, stream));
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  return SIM_RUNTIME_IN_CONTEXT({
    require(pointer != nullptr);
    *pointer = to_pointer(allocate_on_stream(gpu, bytes, pool, stream));
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return SIM_DRIVER_IN_CONTEXT(free_on_stream(gpu, address, stream));
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return SIM_RUNTIME_IN_CONTEXT(free_on_stream(gpu, to_address(pointer), stream));
}

SIM_DRIVER_AND_RUNTIME(cuDeviceGetDefaultMemPool, cudaDeviceGetDefaultMemPool,
                       (CUmemoryPool * pool, int device),
                       deref_checked(pool) = get_default_memory_pool(gpu, device))

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return SIM_DRIVER(deref_checked(pool) =
                        create_memory_pool(gpu, deref_checked(properties).location.id));
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return SIM_RUNTIME(deref_checked(pool) =
                         create_memory_pool(gpu, deref_checked(properties).location.id));
}

SIM_DRIVER_AND_RUNTIME(cuMemPoolDestroy, cudaMemPoolDestroy, (CUmemoryPool pool), {
  const int device = get_entry(gpu.memory_pool_devices, pool, CUDA_ERROR_INVALID_VALUE);
  require(pool != get_default_memory_pool(gpu, device));
  gpu.memory_pool_devices.erase(pool);
})

SIM_DRIVER_AND_RUNTIME(cuMemPoolTrimTo, cudaMemPoolTrimTo, (CUmemoryPool pool, size_t),
                       require(gpu.memory_pool_devices.contains(pool)))

}  // extern "C"

// CUDA IPC. Segments are exported in PyTorch's handle format, and pages in snugfit's.
#include "torch_plugin/adapter/ipc.h"

#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "allocator/ipc/exporter.h"
#include "torch_plugin/adapter/torch_allocator.h"

namespace snugfit::adapter {

std::shared_ptr<void> import_block(ipc::Importer& importer, Heap& heap, std::string_view handle) {
  return importer.import_block(heap, handle,
                               [device = static_cast<c10::DeviceIndex>(heap.get_device())] {
                                 return c10::cuda::getCurrentCUDAStream(device).stream();
                               });
}

void* TorchAllocator::getBaseAllocation(void* pointer, size_t* size) {
  const Heap::AllocationInfo block = locate(pointer).second;
  // With pages, only the block's own address range is guaranteed to stay mapped.
  const Extent base = block.segment.value_or(block.extent);
  if (size != nullptr) *size = base.size();
  return reinterpret_cast<void*>(base.begin);
}

caching::ShareableHandle TorchAllocator::shareIpcHandle(void* pointer) {
  const auto [heap, block] = locate(pointer);
  if (!block.segment) return {0, ipc::export_block(*heap, pointer)};
  cudaIpcMemHandle_t handle{};
  C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, reinterpret_cast<void*>(block.segment->begin)));
  const std::string version_and_kind{'\1', 'c'};
  return {static_cast<ptrdiff_t>(block.extent.begin - block.segment->begin),
          version_and_kind + std::string(handle.reserved, sizeof handle.reserved)};
}

std::shared_ptr<void> TorchAllocator::getIpcDevPtr(std::string handle) {
  if (ipc::is_ipc_handle(handle)) {
    return import_block(importer_, core_.get_heap(c10::cuda::current_device()), handle);
  }
  std::call_once(native_allocator_init_flag_,
                 [&] { native_allocator_.init(c10::cuda::device_count()); });
  return native_allocator_.getIpcDevPtr(std::move(handle));
}

}  // namespace snugfit::adapter

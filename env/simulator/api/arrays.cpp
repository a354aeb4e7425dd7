// Pitched allocations and CUDA arrays. An array only occupies memory: it cannot be copied.

#include "env/simulator/api/allocation.h"
#include "env/simulator/api/entry.h"

using namespace snugfit::sim;

namespace {

constexpr uint64_t kPitchAlignment = 512;

uint64_t multiply_sizes(uint64_t left, uint64_t right) {
  uint64_t product = 0;
  require(!__builtin_mul_overflow(left, right, &product), CUDA_ERROR_OUT_OF_MEMORY);
  return product;
}

uint64_t allocate_rows(Gpu& gpu, size_t* pitch, uint64_t width_bytes, uint64_t row_count) {
  deref_checked(pitch) = round_up(width_bytes, kPitchAlignment);
  if (width_bytes == 0 || row_count == 0) return 0;
  return allocate_in_context(gpu, multiply_sizes(*pitch, row_count));
}

// A height or depth of 0 means that the array lacks that dimension.
template <typename Handle>
void create_array(Gpu& gpu, Handle* handle, uint64_t element_bytes, cudaExtent extent,
                  unsigned level_count = 1) {
  require(handle != nullptr && element_bytes != 0 && extent.width != 0);
  uint64_t bytes = 0;
  for (unsigned level = 0; level < std::clamp(level_count, 1U, 32U); ++level) {
    uint64_t level_bytes = element_bytes;
    for (const size_t length : {extent.width, extent.height, extent.depth}) {
      level_bytes = multiply_sizes(level_bytes, std::max<size_t>(length >> level, 1));
    }
    bytes += level_bytes;
  }
  *handle = to_pointer<Handle>(allocate_in_context(gpu, bytes, AllocationKind::kArray));
}

uint64_t get_element_bytes(const cudaChannelFormatDesc* format) {
  require(format != nullptr);
  return (format->x + format->y + format->z + format->w) / 8;
}

uint64_t get_element_bytes(CUarray_format format, uint64_t channel_count) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return channel_count;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2 * channel_count;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4 * channel_count;
    default:
      throw CudaError{CUDA_ERROR_NOT_SUPPORTED};
  }
}

template <typename Handle>
void create_array(Gpu& gpu, Handle* handle, const CUDA_ARRAY3D_DESCRIPTOR& descriptor,
                  unsigned level_count = 1) {
  create_array(gpu, handle, get_element_bytes(descriptor.Format, descriptor.NumChannels),
               {descriptor.Width, descriptor.Height, descriptor.Depth}, level_count);
}

}  // namespace

extern "C" {

CUresult cuMemAllocPitch(CUdeviceptr* address, size_t* pitch, size_t width_bytes, size_t height,
                         unsigned element_bytes) {
  return SIM_DRIVER_IN_CONTEXT({
    require(address != nullptr && width_bytes != 0 && height != 0);
    require(element_bytes == 4 || element_bytes == 8 || element_bytes == 16);
    *address = allocate_rows(gpu, pitch, width_bytes, height);
  });
}

cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width_bytes, size_t height) {
  return SIM_RUNTIME_IN_CONTEXT({
    require(pointer != nullptr);
    *pointer = to_pointer(allocate_rows(gpu, pitch, width_bytes, height));
  });
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* pointer, cudaExtent extent) {
  return SIM_RUNTIME_IN_CONTEXT({
    deref_checked(pointer) = {nullptr, 0, extent.width, extent.height};
    const uint64_t row_count = multiply_sizes(extent.height, extent.depth);
    pointer->ptr = to_pointer(allocate_rows(gpu, &pointer->pitch, extent.width, row_count));
  });
}

CUresult cuArrayCreate(CUarray* array, const CUDA_ARRAY_DESCRIPTOR* descriptor) {
  return SIM_DRIVER_IN_CONTEXT({
    require(descriptor != nullptr);
    create_array(gpu, array, get_element_bytes(descriptor->Format, descriptor->NumChannels),
                 {descriptor->Width, descriptor->Height, 0});
  });
}

CUresult cuArray3DCreate(CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* descriptor) {
  return SIM_DRIVER_IN_CONTEXT(create_array(gpu, array, deref_checked(descriptor)));
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray* array, const CUDA_ARRAY3D_DESCRIPTOR* descriptor,
                                unsigned level_count) {
  return SIM_DRIVER_IN_CONTEXT(create_array(gpu, array, deref_checked(descriptor), level_count));
}

cudaError_t cudaMallocArray(cudaArray_t* array, const cudaChannelFormatDesc* format, size_t width,
                            size_t height, unsigned) {
  return SIM_RUNTIME_IN_CONTEXT(
      create_array(gpu, array, get_element_bytes(format), {width, height, 0}));
}

cudaError_t cudaMalloc3DArray(cudaArray_t* array, const cudaChannelFormatDesc* format,
                              cudaExtent extent, unsigned) {
  return SIM_RUNTIME_IN_CONTEXT(create_array(gpu, array, get_element_bytes(format), extent));
}

cudaError_t cudaMallocMipmappedArray(cudaMipmappedArray_t* array,
                                     const cudaChannelFormatDesc* format, cudaExtent extent,
                                     unsigned level_count, unsigned) {
  return SIM_RUNTIME_IN_CONTEXT(
      create_array(gpu, array, get_element_bytes(format), extent, level_count));
}

CUresult cuArrayDestroy(CUarray array) {
  return SIM_DRIVER_IN_CONTEXT(free_in_context(gpu, to_address(array)));
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) {
  return SIM_DRIVER_IN_CONTEXT(free_in_context(gpu, to_address(array)));
}

cudaError_t cudaFreeArray(cudaArray_t array) {
  return SIM_RUNTIME_IN_CONTEXT(free_in_context(gpu, to_address(array)));
}

cudaError_t cudaFreeMipmappedArray(cudaMipmappedArray_t array) {
  return SIM_RUNTIME_IN_CONTEXT(free_in_context(gpu, to_address(array)));
}

}  // extern "C"

// Queries about pointers.

#include "env/simulator/api/entry.h"

using namespace snugfit::sim;

namespace {

cudaPointerAttributes describe_pointer(Gpu& gpu, void* pointer) {
  cudaPointerAttributes attributes{};
  if (const Mapping* mapping = gpu.memory.get_address_space().find_mapping(to_address(pointer))) {
    attributes.type = cudaMemoryTypeDevice;
    attributes.device = mapping->allocation->get_device();
    attributes.devicePointer = pointer;
  } else if (gpu.pinned.contains(pointer)) {
    attributes.type = cudaMemoryTypeHost;
    attributes.devicePointer = attributes.hostPointer = pointer;
  } else {
    attributes.device = cudaInvalidDeviceId;
    attributes.hostPointer = pointer;
  }
  return attributes;
}

template <typename Value>
void store_value(void* destination, Value value) {
  deref_checked(static_cast<Value*>(destination)) = value;
}

// Stores the default value, usually 0, for an `address` that CUDA does not know.
void get_pointer_attribute(Gpu& gpu, void* value, CUpointer_attribute attribute, uint64_t address) {
  const cudaPointerAttributes description = describe_pointer(gpu, to_pointer(address));
  const bool is_known = description.type != cudaMemoryTypeUnregistered;
  const Mapping* mapping = gpu.memory.get_address_space().find_mapping(address);
  const bool is_mapped = mapping != nullptr;
  const auto* reservation =
      is_mapped ? gpu.memory.get_address_space().find_reservation(address) : nullptr;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: {
      const ContextIndex index = is_mapped && mapping->owner ? *mapping->owner : description.device;
      return store_value(value, is_known ? gpu.contexts.get(index).get_handle() : nullptr);
    }
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return store_value<unsigned>(value, description.type);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return store_value(value, description.devicePointer);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return store_value(value, description.device);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return store_value(value, false);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return store_value(value, is_known);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return store_value(value, is_mapped && mapping->has_sync_memops);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return store_value(value, is_mapped && mapping->is_legacy_ipc_capable());
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return store_value<uint64_t>(value, is_mapped ? mapping->buffer_id : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return store_value<uint64_t>(value, reservation != nullptr ? reservation->first : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return store_value<uint64_t>(value, reservation != nullptr ? reservation->second.bytes : 0);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return store_value<uint64_t>(value, is_mapped ? mapping->address : 0);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return store_value<uint64_t>(value, is_mapped ? mapping->allocation->bytes : 0);
    default:
      throw CudaError{CUDA_ERROR_NOT_SUPPORTED};
  }
}

}  // namespace

extern "C" {

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
  return SIM_DRIVER_IN_CONTEXT({
    const Mapping* mapping = gpu.memory.get_address_space().find_mapping(address);
    require(mapping != nullptr, CUDA_ERROR_NOT_FOUND);
    if (base != nullptr) *base = mapping->address;
    if (bytes != nullptr) *bytes = mapping->allocation->bytes;
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return SIM_DRIVER({
    require(describe_pointer(gpu, to_pointer(address)).type != cudaMemoryTypeUnregistered);
    get_pointer_attribute(gpu, value, attribute, address);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  return SIM_DRIVER({
    require(attributes != nullptr && values != nullptr);
    for (unsigned index = 0; index < count; ++index) {
      get_pointer_attribute(gpu, values[index], attributes[index], address);
    }
  });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  return SIM_DRIVER({
    require(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
    Mapping& mapping = gpu.memory.get_mapping(address);
    require(mapping.allocation->is_malloc, CUDA_ERROR_NOT_SUPPORTED);
    mapping.has_sync_memops = deref_checked(static_cast<const uint8_t*>(value)) != 0;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return SIM_RUNTIME(deref_checked(attributes) = describe_pointer(gpu, const_cast<void*>(pointer)));
}

}  // extern "C"

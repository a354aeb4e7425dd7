// The driver's virtual memory calls. They take the device as an argument, so need no current
// context. PyTorch grows its expandable segments during a capture, so only the calls that unmap,
// release or free count as unsafe during one.

#include "env/simulator/api/entry.h"

using namespace snugfit::sim;

extern "C" {

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags) {
  return SIM_DRIVER(gpu.memory.get_physical_memory().require_valid(deref_checked(properties));
                    deref_checked(bytes) = kGranularity);
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  return SIM_DRIVER({
    require(address != nullptr && flags == 0);
    *address = gpu.memory.reserve_addresses(bytes, alignment, hint);
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return SIM_DRIVER(gpu.streams.check_unsafe_call(); gpu.memory.free_addresses(address, bytes));
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  return SIM_DRIVER({
    require(handle != nullptr && flags == 0);
    *handle = gpu.memory.create(bytes, deref_checked(properties));
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return SIM_DRIVER(gpu.streams.check_unsafe_call(); gpu.memory.release(handle));
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return SIM_DRIVER({
    require(flags == 0);
    require(offset == 0, CUDA_ERROR_NOT_SUPPORTED);
    gpu.memory.map(address, bytes, handle);
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  return SIM_DRIVER(gpu.streams.check_unsafe_call(); gpu.memory.unmap(address, bytes));
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* descriptors,
                        size_t count) {
  return SIM_DRIVER({
    require(descriptors != nullptr && count != 0);
    gpu.memory.set_access(address, bytes, std::span(descriptors, count));
  });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location,
                        CUdeviceptr address) {
  return SIM_DRIVER({
    const Mapping& mapping = gpu.memory.get_mapping(address);
    if (deref_checked(location).type != CU_MEM_LOCATION_TYPE_DEVICE) {
      deref_checked(flags) = mapping.host_access;
      return;
    }
    const int device = location->id;
    gpu.accounting.require_device(device);
    deref_checked(flags) = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    if (gpu.memory.has_access(mapping, device, Access::kRead))
      *flags = CU_MEM_ACCESS_FLAGS_PROT_READ;
    if (gpu.memory.has_access(mapping, device, Access::kWrite)) {
      *flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* pointer) {
  return SIM_DRIVER(deref_checked(handle) = gpu.memory.add_handle(
                        gpu.memory.get_mapping(to_address(pointer)).allocation));
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle) {
  return SIM_DRIVER(deref_checked(properties) =
                        gpu.memory.get_handle_allocation(handle)->properties);
}

CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return SIM_DRIVER({
    require(descriptor != nullptr && flags == 0);
    require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
    *static_cast<int*>(descriptor) = gpu.memory.get_physical_memory().export_descriptor(
        gpu.memory.get_handle_allocation(handle));
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType type) {
  return SIM_DRIVER({
    require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
    deref_checked(handle) =
        gpu.memory.add_handle(gpu.memory.get_physical_memory().import_descriptor(
            static_cast<int>(to_address(descriptor))));
  });
}

}  // extern "C"

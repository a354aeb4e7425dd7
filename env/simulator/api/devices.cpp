// Device attributes and properties. They match an A100, for which PyTorch selects its own attention
// kernels rather than cuDNN's.

#include <cstring>

#include "env/simulator/api/entry.h"
#include "env/simulator/api/identity.h"

using namespace snugfit::sim;

namespace {

// Each attribute with a fixed value, and its field in cudaDeviceProp.
#define FIXED_PROPERTIES(X)                                                   \
  X(COMPUTE_CAPABILITY_MAJOR, major, 8)                                       \
  X(COMPUTE_CAPABILITY_MINOR, minor, 0)                                       \
  X(MULTIPROCESSOR_COUNT, multiProcessorCount, 108)                           \
  X(WARP_SIZE, warpSize, 32)                                                  \
  X(MAX_THREADS_PER_BLOCK, maxThreadsPerBlock, 1024)                          \
  X(MAX_THREADS_PER_MULTIPROCESSOR, maxThreadsPerMultiProcessor, 2048)        \
  X(MAX_BLOCKS_PER_MULTIPROCESSOR, maxBlocksPerMultiProcessor, 32)            \
  X(MAX_BLOCK_DIM_X, maxThreadsDim[0], 1024)                                  \
  X(MAX_BLOCK_DIM_Y, maxThreadsDim[1], 1024)                                  \
  X(MAX_BLOCK_DIM_Z, maxThreadsDim[2], 64)                                    \
  X(MAX_GRID_DIM_X, maxGridSize[0], INT32_MAX)                                \
  X(MAX_GRID_DIM_Y, maxGridSize[1], 65535)                                    \
  X(MAX_GRID_DIM_Z, maxGridSize[2], 65535)                                    \
  X(MAX_SHARED_MEMORY_PER_BLOCK, sharedMemPerBlock, 49152)                    \
  X(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, sharedMemPerBlockOptin, 166912)        \
  X(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, sharedMemPerMultiprocessor, 167936) \
  X(RESERVED_SHARED_MEMORY_PER_BLOCK, reservedSharedMemPerBlock, 1024)        \
  X(MAX_REGISTERS_PER_BLOCK, regsPerBlock, 65536)                             \
  X(MAX_REGISTERS_PER_MULTIPROCESSOR, regsPerMultiprocessor, 65536)           \
  X(TOTAL_CONSTANT_MEMORY, totalConstMem, 65536)                              \
  X(L2_CACHE_SIZE, l2CacheSize, 41943040)                                     \
  X(GLOBAL_MEMORY_BUS_WIDTH, memoryBusWidth, 5120)                            \
  X(MAX_PITCH, memPitch, INT32_MAX)                                           \
  X(TEXTURE_ALIGNMENT, textureAlignment, 512)                                 \
  X(ASYNC_ENGINE_COUNT, asyncEngineCount, 3)                                  \
  X(CONCURRENT_KERNELS, concurrentKernels, 1)                                 \
  X(UNIFIED_ADDRESSING, unifiedAddressing, 1)                                 \
  X(CAN_MAP_HOST_MEMORY, canMapHostMemory, 1)                                 \
  X(HOST_REGISTER_SUPPORTED, hostRegisterSupported, 1)                        \
  X(STREAM_PRIORITIES_SUPPORTED, streamPrioritiesSupported, 1)                \
  X(COOPERATIVE_LAUNCH, cooperativeLaunch, 1)                                 \
  X(IPC_EVENT_SUPPORTED, ipcEventSupported, 1)

// The runtime and the driver use the same attribute values.
int get_attribute(const DeviceAccounting& accounting, int device, int attribute) {
  accounting.require_device(device);
  require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
#define AS_ROW(name, field, value) {CU_DEVICE_ATTRIBUTE_##name, value},
  const std::pair<int, int> values[] = {
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1'410'000},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1'593'000},
      {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, get_pci_bus(device)},
      {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
       accounting.has_feature(kSimVirtualMemory)},
      {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
       accounting.has_feature(kSimHostPages)},
      {CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
       accounting.has_feature(kSimHostPages)},
      FIXED_PROPERTIES(AS_ROW)};
  const auto* found = std::ranges::find(values, attribute, &std::pair<int, int>::first);
  return found == std::end(values) ? 0 : found->second;  // Other features are unsupported.
}

cudaDeviceProp get_properties(DeviceAccounting& accounting, int device) {
  cudaDeviceProp properties{};
#define AS_FIELD(name, field, value) properties.field = value;
  FIXED_PROPERTIES(AS_FIELD)
  properties.totalGlobalMem = accounting.get_device(device).capacity_bytes;
  properties.pciBusID = get_pci_bus(device);
  std::snprintf(properties.name, sizeof properties.name, "%s", kDeviceName);
  std::ranges::copy(get_uuid(device), properties.uuid.bytes);
  return properties;
}

void get_pci_bus_id(const DeviceAccounting& accounting, int device, char* text, int size) {
  accounting.require_device(device);
  require(text != nullptr && size > 0);
  write_pci_bus_id(device, text, size);
}

}  // namespace

extern "C" {

CUresult cuDeviceGetCount(int* count) {
  return SIM_DRIVER(deref_checked(count) = gpu.accounting.config.devices);
}

cudaError_t cudaGetDeviceCount(int* count) {
  return SIM_RUNTIME(deref_checked(count) = gpu.accounting.config.devices);
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return SIM_DRIVER(gpu.accounting.require_device(ordinal); deref_checked(device) = ordinal);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return SIM_DRIVER(deref_checked(value) = get_attribute(gpu.accounting, device, attribute));
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return SIM_RUNTIME(deref_checked(value) = get_attribute(gpu.accounting, device, attribute));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return SIM_RUNTIME(deref_checked(properties) = get_properties(gpu.accounting, device));
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return SIM_DRIVER(deref_checked(bytes) = gpu.accounting.get_device(device).capacity_bytes);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return SIM_DRIVER({
    require(name != nullptr && size > 0);
    std::snprintf(name, size, "%s", get_properties(gpu.accounting, device).name);
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return SIM_DRIVER(deref_checked(uuid) = get_properties(gpu.accounting, device).uuid);
}

CUresult cuDeviceGetPCIBusId(char* text, int size, CUdevice device) {
  return SIM_DRIVER(get_pci_bus_id(gpu.accounting, device, text, size));
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  return SIM_RUNTIME(get_pci_bus_id(gpu.accounting, device, text, size));
}

CUresult cuDeviceCanAccessPeer(int* can_access, CUdevice device, CUdevice peer) {
  return SIM_DRIVER(deref_checked(can_access) = gpu.memory.can_access_peer(device, peer));
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int device, int peer) {
  return SIM_RUNTIME(deref_checked(can_access) = gpu.memory.can_access_peer(device, peer));
}

}  // extern "C"

#include "allocator/driver/memory.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "allocator/common/log.h"
#include "allocator/driver/api.h"

namespace snugfit::driver {
namespace {

CUmemAllocationProp make_properties(const PageKind& kind) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = kind.host_node
                            ? CUmemLocation{CU_MEM_LOCATION_TYPE_HOST_NUMA, *kind.host_node}
                            : CUmemLocation{CU_MEM_LOCATION_TYPE_DEVICE, kind.device};
  if (kind.exportable) properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.allocFlags.gpuDirectRDMACapable = kind.rdma ? 1 : 0;
  return properties;
}

// If a probe runs out of memory with this many bytes free, VMM is unsupported, as on some virtual
// GPUs.
constexpr std::size_t kMinFreeBytesForProbe = 256 * kMiB;

std::optional<PageKind> probe_pages(const Device& device, PageKind kind) {
  try {
    const CUmemAllocationProp properties = make_properties(kind);
    SNUGFIT_CUDA(cuMemGetAllocationGranularity, &kind.granularity, &properties,
                 CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    // Smaller pages would only multiply the driver calls.
    kind.granularity = std::max(kind.granularity, 2 * kMiB);
    const Reservation range = reserve_addresses(kind.granularity);
    const Handle page = create_page(kind, kind.granularity);
    const Mapping mapping = map(range.get(), page);
    grant_access(range.get(), std::array{kind.device});
    if (kind.host_node) grant_cpu_access(range.get(), *kind.host_node);
    return kind;
  } catch (const DriverOutOfMemoryError& error) {
    if (!kind.host_node && device.get_free_bytes() < kMinFreeBytesForProbe) throw;
    log(LogLevel::kInfo, error.what());
  } catch (const DriverError& error) {
    log(LogLevel::kInfo, error.what());
  }
  return std::nullopt;
}

}  // namespace

// A reservation is freed with its last page or owner, possibly outside any ContextGuard.
bool free_addresses(Extent range) noexcept {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (!SNUGFIT_CUDA_TRY(cuThreadExchangeStreamCaptureMode, &mode)) return false;
  const bool is_freed = SNUGFIT_CUDA_TRY(cuMemAddressFree, range.begin, range.size());
  SNUGFIT_CUDA_TRY(cuThreadExchangeStreamCaptureMode, &mode);
  return is_freed;
}

bool release_handle(std::uint64_t handle) noexcept {
  return SNUGFIT_CUDA_TRY(cuMemRelease, handle);
}

bool unmap(Extent mapping) noexcept {
  return SNUGFIT_CUDA_TRY(cuMemUnmap, mapping.begin, mapping.size());
}

bool close_descriptor(int descriptor) noexcept {
  ::close(descriptor);
  return true;  // Linux releases the descriptor even if close() fails.
}

Reservation reserve_addresses(std::size_t bytes, Address hint) {
  CUdeviceptr begin = 0;
  SNUGFIT_CUDA(cuMemAddressReserve, &begin, bytes, 0, hint, 0);
  return Reservation({begin, begin + bytes});
}

Handle create_page(const PageKind& kind, std::size_t bytes) {
  const CUmemAllocationProp properties = make_properties(kind);
  CUmemGenericAllocationHandle handle = 0;
  SNUGFIT_CUDA(cuMemCreate, &handle, bytes, &properties, 0);
  return Handle(handle);
}

Mapping map(Extent range, const Handle& page) {
  SNUGFIT_CUDA(cuMemMap, range.begin, range.size(), 0, page.get(), 0);
  return Mapping(range);
}

void grant_access(Extent mapped_range, std::span<const int> devices) {
  std::vector<CUmemAccessDesc> access_descriptors;
  access_descriptors.reserve(devices.size());
  for (const int device : devices) {
    access_descriptors.push_back(
        {{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  }
  SNUGFIT_CUDA(cuMemSetAccess, mapped_range.begin, mapped_range.size(), access_descriptors.data(),
               access_descriptors.size());
}

void grant_cpu_access(Extent mapped_range, int host_node) {
  const CUmemAccessDesc access_descriptor{{CU_MEM_LOCATION_TYPE_HOST_NUMA, host_node},
                                          CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  SNUGFIT_CUDA(cuMemSetAccess, mapped_range.begin, mapped_range.size(), &access_descriptor, 1);
}

Descriptor export_page(const Handle& page) {
  int descriptor = -1;
  SNUGFIT_CUDA(cuMemExportToShareableHandle, &descriptor, page.get(),
               CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  return Descriptor(descriptor);
}

Handle import_page(const Descriptor& descriptor) {
  CUmemGenericAllocationHandle handle = 0;
  SNUGFIT_CUDA(cuMemImportFromShareableHandle, &handle,
               reinterpret_cast<void*>(static_cast<std::intptr_t>(descriptor.get())),
               CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  return Handle(handle);
}

Extent find_mapping(Address address) {
  CUdeviceptr begin = 0;
  std::size_t bytes = 0;
  SNUGFIT_CUDA(cuMemGetAddressRange, &begin, &bytes, address);
  return {begin, begin + bytes};
}

Handle retain_page(Address address) {
  CUmemGenericAllocationHandle handle = 0;
  SNUGFIT_CUDA(cuMemRetainAllocationHandle, &handle, reinterpret_cast<void*>(address));
  return Handle(handle);
}

PageKind get_page_kind(const Handle& page) {
  CUmemAllocationProp properties{};
  SNUGFIT_CUDA(cuMemGetAllocationPropertiesFromHandle, &properties, page.get());
  PageKind kind;
  if (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE)
    kind.host_node = properties.location.id;
  kind.exportable =
      (properties.requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0;
  return kind;
}

std::optional<PageKind> probe_device_pages(const Device& device) {
  PageKind kind;
  kind.device = device.get_ordinal();
  kind.exportable = true;
  kind.rdma =
      device.get_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0;
  for (;;) {
    if (auto supported_kind = probe_pages(device, kind)) return supported_kind;
    if (!kind.exportable) return std::nullopt;
    (kind.rdma ? kind.rdma : kind.exportable) = false;
  }
}

std::optional<PageKind> probe_host_pages(const Device& device) {
  PageKind kind;
  kind.device = device.get_ordinal();
  kind.host_node = std::max(0, device.get_attribute(CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID));
  return probe_pages(device, kind);
}

std::vector<int> probe_peers(const PageKind& kind) {
  std::vector<int> peers;
  for (int peer = 0; peer < get_device_count(); ++peer) {
    if (peer != kind.device && can_access_peer(peer, kind.device)) peers.push_back(peer);
  }
  if (peers.empty()) return peers;
  const Reservation range = reserve_addresses(kind.granularity);
  const Handle page = create_page(kind, kind.granularity);
  const Mapping mapping = map(range.get(), page);
  // A device has at most eight peers over PCIe, and another process may own a peer exclusively.
  std::erase_if(peers, [&](int peer) {
    try {
      grant_access(range.get(), std::array{peer});
      return false;
    } catch (const DriverError& error) {
      log(LogLevel::kInfo, error.what());
      return true;
    }
  });
  return peers;
}

Address allocate_segment(std::size_t bytes) {
  CUdeviceptr address = 0;
  SNUGFIT_CUDA(cuMemAlloc, &address, bytes);
  return address;
}

bool free_segment(Address address) noexcept { return SNUGFIT_CUDA_TRY(cuMemFree, address); }

}  // namespace snugfit::driver

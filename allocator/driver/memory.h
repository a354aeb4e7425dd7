// Wrappers for the driver's memory API. Every call needs a driver::ContextGuard.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "allocator/common/units.h"
#include "allocator/driver/device.h"
#include "allocator/driver/unique_resource.h"

namespace snugfit::driver {

bool free_addresses(Extent range) noexcept;
bool release_handle(std::uint64_t handle) noexcept;
bool unmap(Extent mapping) noexcept;
bool close_descriptor(int descriptor) noexcept;

using Reservation = UniqueResource<Extent, free_addresses>;
using Handle = UniqueResource<std::uint64_t, release_handle>;
using Mapping = UniqueResource<Extent, unmap>;
using Descriptor = UniqueResource<int, close_descriptor>;

// The properties with which cuMemCreate creates physical pages.
struct PageKind {
  int device = 0;
  std::optional<int> host_node;  // Set for pages in host memory.
  bool exportable = false;
  bool rdma = false;
  std::size_t granularity = 0;
};

// The driver may ignore the `hint`.
Reservation reserve_addresses(std::size_t bytes, Address hint = 0);
Handle create_page(const PageKind& kind, std::size_t bytes);
Mapping map(Extent range, const Handle& page);
void grant_access(Extent mapped_range, std::span<const int> devices);
// Pointer queries report host pages as host memory, so libraries read them on the CPU.
void grant_cpu_access(Extent mapped_range, int host_node);
Descriptor export_page(const Handle& page);
Handle import_page(const Descriptor& descriptor);

// The mapping, or its physical page, that contains `address`, which may be in an alias.
Extent find_mapping(Address address);
Handle retain_page(Address address);
// Fills in `host_node` and `exportable` only.
PageKind get_page_kind(const Handle& page);

// Returns the PageKind with the most features for which reserving, creating, mapping and granting
// access all succeed, because device attributes are unreliable. Empty if there is none. Throws
// DriverOutOfMemoryError if the device has too little free memory for the probe.
std::optional<PageKind> probe_device_pages(const Device& device);
std::optional<PageKind> probe_host_pages(const Device& device);
// The other devices that can be granted access to pages of `kind`. Creates no context on them.
std::vector<int> probe_peers(const PageKind& kind);

// cuMemAlloc and cuMemFree. cuMemFree synchronizes the device.
Address allocate_segment(std::size_t bytes);
bool free_segment(Address address) noexcept;

}  // namespace snugfit::driver

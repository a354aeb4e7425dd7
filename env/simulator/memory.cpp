#include "env/simulator/memory.h"

#include <unistd.h>

#include <bit>
#include <cstring>
#include <format>

namespace snugfit::sim {

namespace {

bool is_granularity_multiple(uint64_t bytes) { return bytes != 0 && bytes % kGranularity == 0; }

void set_bit(uint64_t& mask, int device, bool value) {
  mask = value ? mask | get_device_bit(device) : mask & ~get_device_bit(device);
}

}  // namespace

Memory::Memory(DeviceAccounting& accounting, Schedule& schedule)
    : accounting_(accounting),
      schedule_(schedule),
      physical_(accounting),
      addresses_(accounting.config.real_bytes != 0),
      peer_masks_(accounting.config.devices) {}

uint64_t Memory::malloc(const Context& context, uint64_t bytes, AllocationKind kind) {
  const int device = context.device;
  require(bytes != 0);
  require(bytes <= accounting_.get_device(device).capacity_bytes, CUDA_ERROR_OUT_OF_MEMORY);
  CUmemAllocationProp properties{};
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  const uint64_t address = map_allocation(
      context, physical_.create(round_up(bytes, kGranularity), properties, true), kind);
  accounting_.count_memory_call(&SnugfitSimCounters::mallocs, driver_cost::kMallocOrFreeUs);
  return address;
}

void Memory::free(uint64_t address) {
  synchronize_and_free(address, false);
  accounting_.count_memory_call(&SnugfitSimCounters::frees, driver_cost::kMallocOrFreeUs);
}

void Memory::free_after(uint64_t address, const VectorClock& position) {
  Mapping& mapping = get_allocation(address, false);
  mapping.pending_accesses.erase_if([&](WorkId work) { return position.covers(work); });
  remove_allocation(mapping);
  accounting_.count_memory_call(&SnugfitSimCounters::frees, driver_cost::kMallocOrFreeUs);
}

void Memory::free_all(const Context& context) {
  for (auto next = addresses_.get_mappings().begin(); next != addresses_.get_mappings().end();) {
    const Mapping& mapping = (next++)->second;
    if (mapping.owner == context.index) remove_allocation(get_mapping(mapping.address));
  }
  if (!context.is_primary()) return;
  peer_masks_[context.device] = 0;
  for (uint64_t& peer_mask : peer_masks_) set_bit(peer_mask, context.device, false);
}

CUipcMemHandle Memory::export_malloc(uint64_t address) {
  const Mapping& mapping = get_mapping(address);
  const SharedAllocation& allocation = mapping.allocation;
  require(mapping.is_legacy_ipc_capable() && !allocation->is_imported);
  const IpcHandle ipc_handle = physical_.export_allocation(allocation);
  CUipcMemHandle handle{};
  std::memcpy(handle.reserved, &ipc_handle, sizeof ipc_handle);
  return handle;
}

uint64_t Memory::import_malloc(const Context& context, const CUipcMemHandle& handle) {
  IpcHandle ipc_handle{};
  std::memcpy(&ipc_handle, handle.reserved, sizeof ipc_handle);
  require(ipc_handle.pid != getpid(), CUDA_ERROR_INVALID_CONTEXT);
  return map_allocation(context, physical_.import_allocation(ipc_handle), AllocationKind::kLinear);
}

void Memory::close_imported_malloc(uint64_t address) { synchronize_and_free(address, true); }

uint64_t Memory::map_allocation(const Context& context, SharedAllocation allocation,
                                AllocationKind kind) {
  const uint64_t address = addresses_.reserve({allocation->bytes, true}, kGranularity);
  Mapping& mapping = addresses_.map(address, std::move(allocation));
  mapping.reader_mask = mapping.writer_mask = get_device_bit(context.device);
  mapping.kind = kind;
  if (kind != AllocationKind::kStreamOrdered) mapping.owner = context.index;
  addresses_.update_host_mapping(mapping);
  return address;
}

Mapping& Memory::get_allocation(uint64_t address, bool is_imported) {
  Mapping* mapping = addresses_.find_mapping(address);
  if (mapping == nullptr || mapping->address != address || !mapping->allocation->is_malloc ||
      mapping->allocation->is_imported != is_imported) {
    accounting_.report_violation(
        std::format("free of {:#x}, which is not a live allocation", address));
    throw CudaError{CUDA_ERROR_INVALID_VALUE};
  }
  return *mapping;
}

void Memory::synchronize_and_free(uint64_t address, bool is_imported) {
  Mapping& mapping = get_allocation(address, is_imported);
  schedule_.wait_for_device(std::countr_zero(mapping.writer_mask));
  remove_allocation(mapping);
}

void Memory::remove_allocation(Mapping& mapping) {
  const uint64_t address = mapping.address;
  check_idle(mapping);
  addresses_.unmap(mapping);
  addresses_.unreserve(address);
}

uint64_t Memory::reserve_addresses(uint64_t bytes, uint64_t alignment, uint64_t hint) {
  require(accounting_.has_feature(kSimVirtualMemory), CUDA_ERROR_NOT_SUPPORTED);
  require(is_granularity_multiple(bytes) && (alignment == 0 || std::has_single_bit(alignment)));
  const uint64_t address =
      addresses_.reserve({bytes, false}, std::max(alignment, kGranularity), hint);
  accounting_.counters.reserved_address_bytes += bytes;
  accounting_.count_memory_call(&SnugfitSimCounters::address_reserves, 0);
  return address;
}

void Memory::free_addresses(uint64_t address, uint64_t bytes) {
  const auto* entry = addresses_.find_reservation(address);
  require(entry != nullptr && entry->first == address && entry->second.bytes == bytes);
  require(!addresses_.is_any_mapped(address, bytes));
  addresses_.unreserve(address);
  accounting_.counters.reserved_address_bytes -= bytes;
  accounting_.count_memory_call(&SnugfitSimCounters::address_frees, 0);
}

Memory::Handle Memory::create(uint64_t bytes, const CUmemAllocationProp& properties) {
  physical_.require_valid(properties);
  require(is_granularity_multiple(bytes));
  const SharedAllocation allocation = physical_.create(bytes, properties, false);
  accounting_.count_memory_call(&SnugfitSimCounters::creates,
                                allocation->is_on_host()
                                    ? driver_cost::kCreateHostUsPerMiB * bytes / kMiB
                                    : driver_cost::kCreateUs);
  return add_handle(allocation);
}

Memory::Handle Memory::add_handle(const SharedAllocation& allocation) {
  require(!allocation->is_malloc);
  HandleEntry& entry = handles_[allocation->physical_address];
  entry.allocation = allocation;
  ++entry.references;
  return allocation->physical_address;
}

const SharedAllocation& Memory::get_handle_allocation(Handle handle) {
  return get_entry(handles_, handle, CUDA_ERROR_INVALID_VALUE).allocation;
}

void Memory::release(Handle handle) {
  const auto entry = handles_.find(handle);
  if (entry == handles_.end()) {
    accounting_.report_violation(
        std::format("release of {:#x}, which is not a live handle", handle));
    throw CudaError{CUDA_ERROR_INVALID_VALUE};
  }
  if (--entry->second.references == 0) handles_.erase(entry);
  accounting_.count_memory_call(&SnugfitSimCounters::releases, driver_cost::kReleaseUs);
}

void Memory::map(uint64_t address, uint64_t bytes, Handle handle) {
  const SharedAllocation& allocation = get_handle_allocation(handle);
  require(is_granularity_multiple(address) && is_granularity_multiple(bytes) &&
          bytes <= allocation->bytes);
  require(bytes == allocation->bytes, CUDA_ERROR_NOT_SUPPORTED);
  const auto* entry = addresses_.find_reservation(address);
  require(entry != nullptr && address + bytes <= entry->first + entry->second.bytes);
  require(!addresses_.is_any_mapped(address, bytes));
  addresses_.map(address, allocation);
  ++accounting_.counters.live_mappings;
  accounting_.count_memory_call(&SnugfitSimCounters::maps, driver_cost::kMapUs);
}

void Memory::unmap(uint64_t address, uint64_t bytes) {
  const std::vector<Mapping*> mappings = get_covering_mappings(address, bytes);
  // Check before blocking: a correct program must not rely on cuMemUnmap to synchronize.
  for (const Mapping* mapping : mappings) check_idle(*mapping);
  block_if_configured(mappings.front()->allocation->get_device());
  for (Mapping* mapping : mappings) {
    addresses_.unmap(*mapping);
    --accounting_.counters.live_mappings;
    accounting_.count_memory_call(&SnugfitSimCounters::unmaps, driver_cost::kUnmapUs);
  }
}

void Memory::set_access(uint64_t address, uint64_t bytes,
                        std::span<const CUmemAccessDesc> descriptors) {
  const std::vector<Mapping*> mappings = get_covering_mappings(address, bytes);
  for (const CUmemAccessDesc& descriptor : descriptors) {
    const bool is_host_location = descriptor.location.type != CU_MEM_LOCATION_TYPE_DEVICE;
    if (!is_host_location) accounting_.require_device(descriptor.location.id);
    for (const Mapping* mapping : mappings) {
      const PhysicalAllocation& allocation = *mapping->allocation;
      if (allocation.is_on_host()) continue;
      require(!is_host_location);
      require(descriptor.location.id == allocation.get_device() ||
                  accounting_.has_feature(kSimPeerAccess),
              CUDA_ERROR_INVALID_DEVICE);
    }
  }
  require(accounting_.counters.live_mappings <= accounting_.config.mapping_ceiling,
          CUDA_ERROR_OUT_OF_MEMORY);
  block_if_configured(mappings.front()->allocation->get_device());

  for (Mapping* mapping : mappings) {
    if (mapping->reader_mask == 0) mapping->accessible_since = schedule_.advance_time();
    for (const CUmemAccessDesc& descriptor : descriptors) {
      if (descriptor.location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
        mapping->host_access = descriptor.flags;
        continue;
      }
      set_bit(mapping->reader_mask, descriptor.location.id,
              descriptor.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE);
      set_bit(mapping->writer_mask, descriptor.location.id,
              descriptor.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    }
    addresses_.update_host_mapping(*mapping);
  }
  accounting_.count_memory_call(&SnugfitSimCounters::set_accesses, 0);
}

bool Memory::can_access_peer(int device, int peer) const {
  accounting_.require_device(device);
  accounting_.require_device(peer);
  return device != peer && accounting_.has_feature(kSimPeerAccess);
}

void Memory::enable_peer_access(int device, int peer) {
  require(can_access_peer(device, peer), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  require((peer_masks_[device] & get_device_bit(peer)) == 0,
          CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  peer_masks_[device] |= get_device_bit(peer);
}

void Memory::disable_peer_access(int device, int peer) {
  accounting_.require_device(peer);
  require((peer_masks_[device] & get_device_bit(peer)) != 0, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  set_bit(peer_masks_[device], peer, false);
}

bool Memory::has_access(const Mapping& mapping, int device, Access access) const {
  const uint64_t access_mask = access == Access::kRead ? mapping.reader_mask : mapping.writer_mask;
  const uint64_t peer_mask = mapping.allocation->is_malloc ? peer_masks_[device] : 0;
  return (access_mask & (get_device_bit(device) | peer_mask)) != 0;
}

Mapping& Memory::get_mapping(uint64_t address) {
  return deref_checked(addresses_.find_mapping(address));
}

std::vector<Mapping*> Memory::get_covering_mappings(uint64_t address, uint64_t bytes) {
  require(is_granularity_multiple(bytes) && address + bytes > address);
  std::vector<Mapping*> mappings;
  for (uint64_t cursor = address; cursor < address + bytes; cursor = mappings.back()->end()) {
    Mapping& mapping = get_mapping(cursor);
    require(mapping.address == cursor && mapping.end() <= address + bytes);
    require(!mapping.allocation->is_malloc);
    mappings.push_back(&mapping);
  }
  return mappings;
}

void Memory::block_if_configured(int device) {
  if (accounting_.config.blocking_mapping == 0 || device >= accounting_.config.devices) return;
  if (!schedule_.is_finished(schedule_.get_unfinished_work(device)))
    schedule_.wait_for_device(device);
}

void Memory::check_idle(const Mapping& mapping) {
  if (!schedule_.is_finished(mapping.pending_accesses)) {
    return accounting_.report_violation(
        std::format("unmap of {:#x} during unfinished work", mapping.address));
  }
  if (mapping.allocation->is_malloc) return;
  for (int device = 0; device < accounting_.config.devices; ++device) {
    if (has_access(mapping, device, Access::kRead) &&
        schedule_.has_unchecked_kernel(device, mapping.accessible_since)) {
      return accounting_.report_violation(std::format(
          "unmap of {:#x} during unfinished kernels, with no wait or finished event since it was "
          "mapped",
          mapping.address));
    }
  }
}

}  // namespace snugfit::sim

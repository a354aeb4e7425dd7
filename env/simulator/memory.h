#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "env/simulator/address_space.h"
#include "env/simulator/race_detector.h"
#include "env/simulator/schedule.h"

namespace snugfit::sim {

// Implements and validates CUDA's device memory calls.
class Memory {
 public:
  using Handle = CUmemGenericAllocationHandle;

  Memory(DeviceAccounting& accounting, Schedule& schedule);

  uint64_t malloc(const Context& context, uint64_t bytes, AllocationKind kind);
  void free(uint64_t address);
  // Frees without a wait. All work on the allocation must be finished or covered by `position`.
  void free_after(uint64_t address, const VectorClock& position);
  // Frees what `context` owns. Virtual and stream-ordered memory outlive a context.
  void free_all(const Context& context);
  CUipcMemHandle export_malloc(uint64_t address);
  uint64_t import_malloc(const Context& context, const CUipcMemHandle& handle);
  void close_imported_malloc(uint64_t address);

  uint64_t reserve_addresses(uint64_t bytes, uint64_t alignment, uint64_t hint);
  void free_addresses(uint64_t address, uint64_t bytes);
  Handle create(uint64_t bytes, const CUmemAllocationProp& properties);
  Handle add_handle(const SharedAllocation& allocation);
  const SharedAllocation& get_handle_allocation(Handle handle);
  void release(Handle handle);
  void map(uint64_t address, uint64_t bytes, Handle handle);
  void unmap(uint64_t address, uint64_t bytes);
  void set_access(uint64_t address, uint64_t bytes, std::span<const CUmemAccessDesc> descriptors);

  bool can_access_peer(int device, int peer) const;
  void enable_peer_access(int device, int peer);
  void disable_peer_access(int device, int peer);
  bool has_access(const Mapping& mapping, int device, Access access) const;

  Mapping& get_mapping(uint64_t address);
  AddressSpace& get_address_space() { return addresses_; }
  PhysicalMemory& get_physical_memory() { return physical_; }

 private:
  struct HandleEntry {
    SharedAllocation allocation;
    uint64_t references = 0;
  };

  uint64_t map_allocation(const Context& context, SharedAllocation allocation, AllocationKind kind);
  Mapping& get_allocation(uint64_t address, bool is_imported);
  void remove_allocation(Mapping& mapping);
  void synchronize_and_free(uint64_t address, bool is_imported);
  // Returns the cuMemMap mappings that exactly cover the range, or fails.
  std::vector<Mapping*> get_covering_mappings(uint64_t address, uint64_t bytes);
  void block_if_configured(int device);
  void check_idle(const Mapping& mapping);

  DeviceAccounting& accounting_;
  Schedule& schedule_;
  PhysicalMemory physical_;  // Must outlive `addresses_` and `handles_`.
  AddressSpace addresses_;
  std::unordered_map<Handle, HandleEntry> handles_;
  // For each device, the mask of devices whose cudaMalloc memory it can access.
  std::vector<uint64_t> peer_masks_;
};

}  // namespace snugfit::sim

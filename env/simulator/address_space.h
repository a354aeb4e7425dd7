#pragma once

#include <map>
#include <optional>

#include "env/simulator/physical_memory.h"
#include "env/simulator/vector_clock.h"

namespace snugfit::sim {

struct Reservation {
  uint64_t bytes = 0;
  bool is_malloc = false;
};

enum class AllocationKind : uint8_t { kVirtual, kLinear, kArray, kStreamOrdered };

struct Mapping {
  uint64_t address = 0;
  SharedAllocation allocation;
  uint64_t reader_mask = 0;  // The devices that have access.
  uint64_t writer_mask = 0;
  uint64_t accessible_since = 0;  // In the Schedule's logical time.
  VectorClock pending_accesses;   // Work submitted through this mapping.
  bool is_host_mapped = false;    // Also mapped at this host address.
  AllocationKind kind = AllocationKind::kVirtual;
  std::optional<ContextIndex> owner;  // The context whose destruction frees it.
  uint64_t buffer_id = generate_handle();
  CUmemAccess_flags host_access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  bool has_sync_memops = false;

  bool is_legacy_ipc_capable() const { return kind == AllocationKind::kLinear; }
  uint64_t end() const { return address + allocation->bytes; }
};

// Reserved address ranges and their mappings. With `real_bytes`, they are host addresses too.
class AddressSpace {
 public:
  explicit AddressSpace(bool real_bytes) : has_real_bytes_(real_bytes) {}
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;
  ~AddressSpace();

  // Ignores `hint` if that range is unavailable, as the driver does.
  uint64_t reserve(Reservation reservation, uint64_t alignment, uint64_t hint = 0);
  void unreserve(uint64_t address);
  // Returns the entry whose range contains `address`, or null.
  const std::pair<const uint64_t, Reservation>* find_reservation(uint64_t address) const;

  Mapping& map(uint64_t address, SharedAllocation allocation);
  void unmap(Mapping& mapping);
  Mapping* find_mapping(uint64_t address);
  const std::map<uint64_t, Mapping>& get_mappings() const { return mappings_; }
  bool is_any_mapped(uint64_t address, uint64_t bytes) const;
  // Maps the data at the same host address, with protection that matches the access masks.
  void update_host_mapping(Mapping& mapping);

 private:
  uint64_t find_synthetic_range(uint64_t bytes, uint64_t alignment);
  void remove_host_mapping(Mapping& mapping);

  bool has_real_bytes_;
  std::map<uint64_t, Reservation> reservations_;
  std::map<uint64_t, Mapping> mappings_;
  uint64_t host_mapping_count_ = 0;
  uint64_t last_synthetic_address_ = 0;
};

}  // namespace snugfit::sim

#include "env/simulator/address_space.h"

#include <sys/mman.h>

namespace snugfit::sim {

namespace {

// Without `real_bytes`, addresses come from a range that Linux does not use for the heap, stacks or
// libraries.
constexpr uint64_t kSyntheticBegin = uint64_t{17} << 40;
constexpr uint64_t kSyntheticEnd = uint64_t{84} << 40;
constexpr uint64_t kAddressSpaceBytes = uint64_t{128} << 40;
// A host mapping and the gap after it use two of the 65,530 that vm.max_map_count allows by
// default.
constexpr uint64_t kMaxHostMappings = 30'000;
constexpr int kReservedFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

uint64_t reserve_on_host(uint64_t bytes, uint64_t alignment) {
  void* padded = mmap(nullptr, bytes + alignment, PROT_NONE, kReservedFlags, -1, 0);
  require(padded != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  const uint64_t address = round_up(to_address(padded), alignment);
  const uint64_t leading_bytes = address - to_address(padded);
  if (leading_bytes != 0) munmap(padded, leading_bytes);
  munmap(to_pointer(address + bytes), alignment - leading_bytes);
  return address;
}

bool reserve_on_host_at(uint64_t address, uint64_t bytes) {
  const int flags = kReservedFlags | MAP_FIXED_NOREPLACE;
  return mmap(to_pointer(address), bytes, PROT_NONE, flags, -1, 0) != MAP_FAILED;
}

}  // namespace

AddressSpace::~AddressSpace() {
  while (!reservations_.empty()) unreserve(reservations_.begin()->first);
}

uint64_t AddressSpace::reserve(Reservation reservation, uint64_t alignment, uint64_t hint) {
  require(reservation.bytes < kAddressSpaceBytes && alignment < kAddressSpaceBytes,
          CUDA_ERROR_OUT_OF_MEMORY);
  const bool is_hint_used = hint != 0 && hint % alignment == 0 && has_real_bytes_ &&
                            reserve_on_host_at(hint, reservation.bytes);
  const uint64_t address = is_hint_used      ? hint
                           : has_real_bytes_ ? reserve_on_host(reservation.bytes, alignment)
                                             : find_synthetic_range(reservation.bytes, alignment);
  reservations_[address] = reservation;
  return address;
}

// Searches downward, like Linux's mmap: PyTorch's allocator breaks ties by address, and must behave
// the same with and without `real_bytes`. Resumes from the last result, so it is usually O(1).
uint64_t AddressSpace::find_synthetic_range(uint64_t bytes, uint64_t alignment) {
  for (uint64_t top : {last_synthetic_address_, kSyntheticEnd}) {
    while (top >= kSyntheticBegin + bytes) {
      const uint64_t address = (top - bytes) / alignment * alignment;
      if (address < kSyntheticBegin) break;
      auto below = reservations_.lower_bound(address + bytes);
      if (below == reservations_.begin()) return last_synthetic_address_ = address;
      --below;
      if (below->first + below->second.bytes <= address) return last_synthetic_address_ = address;
      top = below->first;
    }
  }
  throw CudaError{CUDA_ERROR_OUT_OF_MEMORY};
}

void AddressSpace::unreserve(uint64_t address) {
  if (has_real_bytes_) munmap(to_pointer(address), reservations_.at(address).bytes);
  reservations_.erase(address);
}

const std::pair<const uint64_t, Reservation>* AddressSpace::find_reservation(
    uint64_t address) const {
  auto entry = reservations_.upper_bound(address);
  if (entry == reservations_.begin()) return nullptr;
  --entry;
  return address - entry->first < entry->second.bytes ? &*entry : nullptr;
}

Mapping& AddressSpace::map(uint64_t address, SharedAllocation allocation) {
  Mapping& mapping = mappings_[address];
  mapping.address = address;
  mapping.allocation = std::move(allocation);
  return mapping;
}

void AddressSpace::unmap(Mapping& mapping) {
  remove_host_mapping(mapping);
  mappings_.erase(mappings_.find(mapping.address));
}

Mapping* AddressSpace::find_mapping(uint64_t address) {
  const auto next = mappings_.upper_bound(address);
  if (next == mappings_.begin()) return nullptr;
  Mapping& mapping = std::prev(next)->second;
  return address < mapping.end() ? &mapping : nullptr;
}

bool AddressSpace::is_any_mapped(uint64_t address, uint64_t bytes) const {
  const auto next = mappings_.lower_bound(address + bytes);
  return next != mappings_.begin() && std::prev(next)->second.end() > address;
}

void AddressSpace::update_host_mapping(Mapping& mapping) {
  const PhysicalAllocation& allocation = *mapping.allocation;
  if (!has_real_bytes_ || (!mapping.is_host_mapped && host_mapping_count_ >= kMaxHostMappings))
    return;
  const int protection =
      (mapping.reader_mask != 0 ? PROT_READ : 0) | (mapping.writer_mask != 0 ? PROT_WRITE : 0);
  void* host_pointer =
      mmap(to_pointer(mapping.address), allocation.bytes, protection, MAP_SHARED | MAP_FIXED,
           allocation.file->get_descriptor(), static_cast<off_t>(allocation.file_offset));
  // A failed mmap is not an error: copies use the file directly.
  if (host_pointer == MAP_FAILED || mapping.is_host_mapped) return;
  mapping.is_host_mapped = true;
  ++host_mapping_count_;
}

void AddressSpace::remove_host_mapping(Mapping& mapping) {
  if (!mapping.is_host_mapped) return;
  void* gap = mmap(to_pointer(mapping.address), mapping.allocation->bytes, PROT_NONE,
                   kReservedFlags | MAP_FIXED, -1, 0);
  require(gap != MAP_FAILED, CUDA_ERROR_OPERATING_SYSTEM);
  --host_mapping_count_;
}

}  // namespace snugfit::sim

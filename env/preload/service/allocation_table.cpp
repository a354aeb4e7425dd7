#include "env/preload/service/allocation_table.h"

#include <algorithm>
#include <bit>

namespace snugfit::preload {

std::size_t round_to_size_class(std::size_t bytes) {
  if (bytes > kMaxRequestSize) return bytes;
  return round_up(bytes, bytes > kMiB ? 2 * kMiB : std::max(kAlignment, std::bit_floor(bytes) / 8));
}

void AllocationTable::add_to_indexes(const DriverAllocation& block) {
  if (block.cached_at) {
    cached_by_size_.emplace(block.get_bytes(), block.address);
    cached_by_age_.emplace(*block.cached_at, block.address);
    cached_bytes_ += block.get_bytes();
  }
}

void AllocationTable::remove_from_indexes(const DriverAllocation& block) {
  if (block.cached_at) {
    cached_by_size_.erase({block.get_bytes(), block.address});
    cached_by_age_.erase({*block.cached_at, block.address});
    cached_bytes_ -= block.get_bytes();
  }
}

DriverAllocation AllocationTable::extract(Blocks::iterator position) {
  remove_from_indexes(position->second);
  return std::move(blocks_.extract(position).mapped());
}

void AllocationTable::add(DriverAllocation block) {
  const std::lock_guard guard(mutex_);
  // The driver has reused the address, so the previous allocation was freed by an unhooked call.
  if (const auto stale = blocks_.find(block.address); stale != blocks_.end()) extract(stale);
  const Address address = block.address;
  add_to_indexes(blocks_.emplace(address, std::move(block)).first->second);
}

std::optional<DriverAllocation> AllocationTable::remove(Address address) {
  const std::lock_guard guard(mutex_);
  const auto found = blocks_.find(address);
  return found != blocks_.end() ? std::optional(extract(found)) : std::nullopt;
}

std::optional<Address> AllocationTable::try_reuse(std::size_t bytes,
                                                  std::string_view library_name) {
  const std::lock_guard guard(mutex_);
  const auto best = cached_by_size_.lower_bound({bytes, 0});
  if (best == cached_by_size_.end() || best->first - bytes > bytes / 8) return std::nullopt;
  DriverAllocation& block = blocks_.at(best->second);
  block.usage->set_owner(library_name);
  remove_from_indexes(block);
  block.cached_at.reset();
  add_to_indexes(block);
  return block.address;
}

void AllocationTable::disable_caching(Address address) {
  const std::lock_guard guard(mutex_);
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return;
  DriverAllocation& block = std::prev(after)->second;
  if (address - block.address < block.get_bytes()) block.is_cacheable = false;
}

std::vector<DriverAllocation> AllocationTable::evict(std::size_t bytes_to_keep, Time cutoff_time) {
  std::vector<DriverAllocation> evicted;
  const std::lock_guard guard(mutex_);
  while (!cached_by_age_.empty()) {
    const auto [cached_at, address] = *cached_by_age_.begin();
    if (cached_bytes_ <= bytes_to_keep && cached_at > cutoff_time) break;
    evicted.push_back(extract(blocks_.find(address)));
  }
  return evicted;
}

std::vector<DriverAllocation> AllocationTable::remove_all_in(CUctx_st* context) {
  std::vector<DriverAllocation> removed;
  const std::lock_guard guard(mutex_);
  for (auto next = blocks_.begin(); next != blocks_.end();) {
    const auto current = next++;
    if (current->second.context == context) removed.push_back(extract(current));
  }
  return removed;
}

std::size_t AllocationTable::get_cached_bytes() {
  const std::lock_guard guard(mutex_);
  return cached_bytes_;
}

std::optional<Time> AllocationTable::get_oldest_cache_time() {
  const std::lock_guard guard(mutex_);
  if (cached_by_age_.empty()) return std::nullopt;
  return cached_by_age_.begin()->first;
}

}  // namespace snugfit::preload

// The external libraries' cudaMalloc allocations on one device, both live and cached.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "env/preload/service/usage_tracker.h"

struct CUctx_st;

namespace snugfit::preload {

using Time = std::chrono::milliseconds;

// Other processes cannot reclaim the cache, so it is bounded, for each device.
inline constexpr std::size_t kMaxCachedBlockBytes = 64 * kMiB;
inline constexpr std::size_t kMaxCacheBytes = 256 * kMiB;

// Eight size classes per power of two up to 1 MiB, and the driver's 2 MiB granularity above that.
std::size_t round_to_size_class(std::size_t bytes);

struct DriverAllocation {
  Address address = 0;
  CUctx_st* context = nullptr;
  std::unique_ptr<UsageTracker::ScopedUsage> usage;
  bool is_cacheable = false;
  std::optional<Time> cached_at;

  std::size_t get_bytes() const { return usage->get_bytes(); }
};

// Thread-safe. Makes no driver calls.
class AllocationTable {
 public:
  void add(DriverAllocation block);
  std::optional<DriverAllocation> remove(Address address);
  // Marks a cached block of `bytes`, or at most 1/8 more, as live and returns its address.
  std::optional<Address> try_reuse(std::size_t bytes, std::string_view library_name);
  // `address` may point into the block.
  void disable_caching(Address address);

  // Removes and returns the least recently cached blocks, until at most `bytes_to_keep` remain and
  // all of them were cached after `cutoff_time`.
  std::vector<DriverAllocation> evict(std::size_t bytes_to_keep, Time cutoff_time = Time::min());
  std::vector<DriverAllocation> remove_all_in(CUctx_st* context);

  std::size_t get_cached_bytes();
  std::optional<Time> get_oldest_cache_time();

 private:
  using Blocks = std::map<Address, DriverAllocation>;

  void add_to_indexes(const DriverAllocation& block);
  void remove_from_indexes(const DriverAllocation& block);
  DriverAllocation extract(Blocks::iterator position);

  std::mutex mutex_;
  Blocks blocks_;
  std::set<std::pair<std::size_t, Address>> cached_by_size_;
  std::set<std::pair<Time, Address>> cached_by_age_;
  std::size_t cached_bytes_ = 0;
};

}  // namespace snugfit::preload

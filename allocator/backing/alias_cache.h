// Aliases: second mappings of pages, in which scattered free blocks are contiguous.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "allocator/backing/backing.h"
#include "allocator/driver/memory.h"
#include "allocator/placement/alias_index.h"

namespace snugfit {

struct Page {
  driver::Handle handle;
  driver::Mapping primary_mapping;  // Stays mapped until the page is released.
  std::optional<int> host_node;     // Set for a page in host memory.

  // Maintained by IdlePageReleaser.
  std::uint64_t last_idle_scan = 0;
  std::int64_t idle_since_ms = 0;
  Epoch idle_since_epoch = 0;

  Extent extent() const { return primary_mapping.get(); }
};

// Mappings to remove, and the reservation that contains them.
struct Unmapping {
  std::shared_ptr<driver::Reservation> addresses;
  std::vector<driver::Mapping> mappings;

  bool execute() noexcept;
};

// An alias outlives its block, since a loop requests the same one again. Ownership of a page's
// bytes is recorded only at its primary address, so an unused alias is harmless.
class AliasCache {
 public:
  explicit AliasCache(const BackingContext& context) : context_(context) {}

  const AliasIndex& get_index() const { return index_; }

  // Maps `pages` contiguously, and returns the address. `runs` are their primary addresses, merged
  // where adjacent. Changes nothing when it throws.
  Address create(std::span<const Page* const> pages, std::vector<Extent> runs);

  // A block starts or stops using the alias that contains `address`.
  void acquire(Address address) noexcept;
  void release(Address address, Epoch free_epoch) noexcept;

  // A graph may use the alias that contains `address`, which then stays mapped while unused.
  void mark_referenced(Address address) noexcept {
    find_containing_alias(address).is_referenced = true;
  }
  void clear_references() noexcept;

  // Extracts every mapping of the pages in `released_range`, and marks their aliases stale. Changes
  // nothing when it throws.
  std::vector<Unmapping> prepare_page_unmapping(Extent released_range);

  // Marks as stale the aliases that have long been unused, and the least recently used while the
  // cache exceeds its capacity. `allocation_count` is the heap's total.
  void mark_stale_aliases(std::uint64_t allocation_count);
  // Stale aliases stay mapped until a fence completes, which without hooks may be never.
  bool is_full() const { return mapping_count_ > kMaxTotalMappings; }

  // Extracts the unused aliases that were freed by `completed_epoch`: the stale ones that no graph
  // references, or all if `includes_non_stale`. Null if there are none.
  std::unique_ptr<PendingRelease> prepare_unused_release(Epoch completed_epoch,
                                                         bool includes_non_stale);
  bool needs_pruning() const;
  bool has_unused() const;

  void grant_peer_access(int peer);

 private:
  struct Alias {
    AliasLayout layout;
    Unmapping mapped;
    std::vector<Address> pages;  // The primary address of each mapping's page.
    std::size_t use_count = 0;
    std::uint64_t last_use = 0;
    Epoch free_epoch = 0;
    bool is_stale = false;  // Not available to new blocks.
    bool is_referenced = false;

    bool is_prunable() const { return is_stale && use_count == 0 && !is_referenced; }
  };

  // Drivers fail near 500,000 mappings, and each alias slows the search for one.
  static constexpr std::size_t kMaxMappings = 32768;
  static constexpr std::size_t kMaxAliases = 1024;
  static constexpr std::size_t kMaxTotalMappings = 4 * kMaxMappings;

  bool exceeds_capacity(std::size_t divisor = 1) const {
    return mapping_count_ - stale_mapping_count_ > kMaxMappings / divisor ||
           aliases_.size() - stale_count_ > kMaxAliases / divisor;
  }
  void mark_stale(Alias& alias) noexcept;
  Alias& find_containing_alias(Address address) {
    return std::prev(aliases_.upper_bound(address))->second;
  }

  const BackingContext& context_;
  std::map<Address, Alias> aliases_;
  AliasIndex index_;
  std::size_t mapping_count_ = 0;
  std::size_t stale_count_ = 0;
  std::size_t stale_mapping_count_ = 0;
  std::uint64_t clock_ = 0;
  std::uint64_t period_start_count_ = 0;  // In allocations.
  std::uint64_t clock_at_period_start_ = 0;
};

}  // namespace snugfit

// Expandable segments: reserved address ranges that are filled with pages as they are needed.
#pragma once

#include <span>
#include <vector>

#include "allocator/backing/alias_cache.h"
#include "allocator/backing/backing.h"
#include "allocator/driver/memory.h"
#include "allocator/policy/page_size_policy.h"

namespace snugfit {

class PageBacking final : public Backing {
 public:
  // The first address range has `range_bytes`. `aliases` may be null.
  PageBacking(const BackingContext& context, BackingObserver& observer,
              const driver::PageKind& kind, std::size_t range_bytes, AliasCache* aliases);

  // Adds pages, and returns a free block of at least `size` in `free_list`. Null if that exceeds
  // the available memory or the limit, and then nothing has changed.
  Block* grow(FreeList& free_list, std::size_t size, GrowthMode mode);
  std::unique_ptr<PendingRelease> prepare_release(Block* free_block, Extent part) override;
  std::vector<const Block*> get_regions() const override;

  const driver::PageKind& get_kind() const { return kind_; }
  // The bytes that grow() would have to add.
  std::size_t get_growth_bytes(const FreeList& free_list, std::size_t size) const;
  // Adds at least `bytes` of new pages to `free_list`, in any gap. Returns the free block that
  // contains them, or null, and sets `added` to their addresses.
  Block* add_pages(FreeList& free_list, std::size_t bytes, GrowthMode mode, Extent& added);
  // Slabs have dedicated pages of the minimum size, in a dedicated range: a few small blocks in a
  // large page would pin all of it. Adds one such page, and returns the free block that contains
  // it, or null.
  Block* add_slab_page(FreeList& free_list, GrowthMode mode);
  // A block of `free_list` that contains such a page, or null.
  Block* find_slab_page(const FreeList& free_list) const;
  std::size_t get_slab_page_bytes() const { return slab_page_bytes_; }
  // Reserves `range`, unless this backing already has. False if the addresses are in use.
  bool reserve_range_at(Extent range);
  // Maps the unmapped parts of `extent`, which is within a reserved range. False if out of memory.
  bool add_pages_at(FreeList& free_list, Extent extent);
  // The smaller of the remaining limit and the memory that the driver reports as free.
  std::size_t get_available_bytes() const;
  // As of the last growth, and so without a driver call.
  std::size_t get_cached_available_bytes() const { return cached_available_bytes_; }
  const PageSizePolicy& get_size_policy() const { return size_policy_; }

  // From the first to the last page boundary within `mapped_range`.
  Extent get_whole_pages(Extent mapped_range) const;
  // The pages that overlap `extent`.
  std::span<Page> get_pages(Extent extent);

  void grant_peer_access(int peer);

 private:
  class PageRelease;

  struct Range {
    driver::Reservation addresses;
    const Block* sentinel;
    bool is_for_slabs = false;
  };
  struct Growth {
    Block* gap;  // Null if new addresses are needed.
    std::size_t bytes;
    bool is_for_slabs = false;
  };

  Growth find_smallest_growth(const FreeList& free_list, std::size_t size) const;
  Block* map_gap(FreeList& free_list, Growth growth, GrowthMode mode, Extent& added);
  std::vector<Page> create_pages(Extent extent);
  driver::Reservation reserve_range(std::size_t min_bytes);
  bool is_slab_address(Address address) const;
  SizeIndex& select_gaps(Address address) { return is_slab_address(address) ? slab_gaps_ : gaps_; }
  void mark_unmapped(Block* block) noexcept;
  std::size_t find_page_index(Address address) const;

  const BackingContext& context_;
  BackingObserver& observer_;
  driver::PageKind kind_;
  PageSizePolicy size_policy_;
  std::size_t cached_available_bytes_ = 0;
  std::size_t range_bytes_;
  AliasCache* aliases_;
  std::vector<Range> ranges_;
  std::vector<Page> pages_;  // In address order. Destroyed before the ranges that they are in.
  SizeIndex gaps_;
  SizeIndex slab_gaps_;
  std::size_t slab_page_bytes_ = 0;
};

}  // namespace snugfit

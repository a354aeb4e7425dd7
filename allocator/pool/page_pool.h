// A pool of CUDA virtual memory. In the default role, it serves small requests from slabs.
#pragma once

#include "allocator/backing/page_backing.h"
#include "allocator/pool/pool.h"

namespace snugfit {

class PagePool final : public Pool {
 public:
  static constexpr std::size_t kSlabBytes = 2 * kMiB;

  // `aliases` is null for a pool whose pages are never remapped.
  PagePool(const BackingContext& context, HeapAccounting& accounting, PoolRole role, PoolId id,
           const driver::PageKind& kind, AliasCache* aliases);

  PagePool* as_page_pool() override { return this; }
  bool is_paged() const override { return true; }
  PageBacking& get_backing() const override { return *backing_; }

  Block* try_grow(StreamCache& cache, std::size_t size, GrowthMode mode, HeapLock& lock) override;
  Block* try_grow(StreamCache& cache, std::size_t size, GrowthMode mode);
  bool try_transfer_from_shared(StreamCache& cache, std::size_t size) override;
  bool is_worth_transferring(const Block* free_block) const override;
  // Also turns the cache's empty slabs back into large free blocks.
  void coalesce_free_blocks(StreamCache& cache) noexcept override;
  void coalesce_for_reuse(StreamCache& cache) noexcept override;
  Extent find_whole_units(const Block* first, const Block* last) const override;
  Extent find_releasable_range(const Block* free_block, Extent range) const override;
  std::uint8_t get_block_flags(const Block* block) const override;

  bool needs_slab(std::size_t size) const { return has_slabs() && size <= kMaxSmallSize; }
  // A large free block of `cache` that contains an unused slab page, or null.
  Block* find_free_slab(const StreamCache& cache) const;
  // Makes the first page of `free_block` a slab of `cache`, and allocates `size` bytes from it.
  // Null if `free_block` is null.
  Block* allocate_from_new_slab(StreamCache& cache, Block* free_block, std::size_t size);
  // Moves an empty slab or an unused slab page from the shared cache to `cache`, and allocates
  // `size` bytes from it. Null if there is neither.
  Block* allocate_from_shared_slab(StreamCache& cache, std::size_t size);
  // After the idle slab pages have been released.
  void reset_replaced_slab_bytes() { replaced_slab_bytes_ = 0; }
  static void flush_size_class_cache(StreamCache& cache) noexcept;

 private:
  bool has_slabs() const { return get_role() == PoolRole::kDefault; }

  Block* allocate_from_free_list(StreamCache& cache, std::size_t size) override;
  std::size_t get_remaining_limit() const override;
  void on_reserved(Extent page, SizeCategory category) noexcept override;
  void on_released(Extent page, SizeCategory category) noexcept override;

  std::unique_ptr<PageBacking> backing_;
  std::size_t slab_bytes_ = 0;
  // Slab pages that were added while other slab pages were not in use as slabs.
  std::size_t replaced_slab_bytes_ = 0;
};

// `block` must belong to a PagePool.
inline PageBacking& get_page_backing(const Block* block) {
  return static_cast<PagePool&>(get_owning_pool(block)).get_backing();
}

}  // namespace snugfit

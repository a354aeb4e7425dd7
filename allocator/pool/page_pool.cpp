#include "allocator/pool/page_pool.h"

#include "allocator/placement/record_guard.h"

namespace snugfit {

PagePool::PagePool(const BackingContext& context, HeapAccounting& accounting, PoolRole role,
                   PoolId id, const driver::PageKind& kind, AliasCache* aliases)
    : Pool(context.records, accounting, role, id, nullptr) {
  // A program may have thousands of private pools, which could exhaust the address space.
  const std::size_t range_bytes =
      role == PoolRole::kPrivate ? 4 * kGiB : 2 * context.device.get_total_bytes();
  BackingObserver& observer = *this;
  backing_ = std::make_unique<PageBacking>(context, observer, kind, range_bytes, aliases);
}

Block* PagePool::allocate_from_free_list(StreamCache& cache, std::size_t size) {
  return (needs_slab(size) ? cache.small : cache.large).allocate_best_fit(size);
}

Block* PagePool::try_grow(StreamCache& cache, std::size_t size, GrowthMode mode,
                          HeapLock& /*lock*/) {
  if (!needs_slab(size)) return try_grow(cache, size, mode);
  const bool is_replacement = backing_->get_slab_page_bytes() > slab_bytes_;
  Block* free_block = backing_->add_slab_page(cache.large, mode);
  if (free_block != nullptr && is_replacement) replaced_slab_bytes_ += kSlabBytes;
  return allocate_from_new_slab(cache, free_block, size);
}

Block* PagePool::try_grow(StreamCache& cache, std::size_t size, GrowthMode mode) {
  const RecordGuard guard(get_records());
  Block* free_block = backing_->grow(cache.large, size, mode);
  return free_block != nullptr ? cache.large.allocate_prefix(free_block, size) : nullptr;
}

// Each transfer takes more than the last, so that a stream which needs much memory misses seldom,
// and one which needs little leaves the rest: a block that coalesces with a later free needs a new
// fence.
bool PagePool::try_transfer_from_shared(StreamCache& cache, std::size_t size) {
  FreeList& shared = get_shared_cache().large;
  Block* free_block = shared.get_index().find_best_fit(size);
  if (free_block == nullptr) return false;
  const RecordGuard guard(get_records());
  const std::size_t bytes = size + round_down(cache.transferred_bytes / 2, kAlignment);
  Block* block = shared.allocate_prefix(free_block, std::min(free_block->size, bytes));
  cache.transferred_bytes += block->size;
  cache.large.insert_and_coalesce(block, block->free_epoch);
  return true;
}

// A slab that several streams share is unlikely ever to become empty.
bool PagePool::is_worth_transferring(const Block* free_block) const {
  return free_block->owner->get_category() == kLarge || free_block->spans_whole_region();
}

Block* PagePool::find_free_slab(const StreamCache& cache) const {
  const bool has_unused_pages = backing_->get_slab_page_bytes() > slab_bytes_;
  return has_unused_pages ? backing_->find_slab_page(cache.large) : nullptr;
}

Block* PagePool::allocate_from_new_slab(StreamCache& cache, Block* free_block, std::size_t size) {
  if (free_block == nullptr) return nullptr;
  // PageBacking leaves this many records after it adds a page, so that growth is never wasted.
  const RecordGuard guard(get_records(), 5);
  const Address begin = backing_->get_whole_pages(free_block->extent()).begin;
  Block* slab = free_block->owner->allocate_range(free_block, {begin, begin + kSlabBytes});
  Block* interior = get_records().create_region(slab->extent(), BlockState::kLive);
  slab->owner = &cache.large;
  slab->state = BlockState::kSlab;
  slab->list_next = interior->prev;
  slab->list_next->parent = slab;
  cache.small.insert_and_coalesce(interior, slab->free_epoch);
  slab_bytes_ += kSlabBytes;
  get_accounting().get_counters().on_slab_changed(kSlabBytes, +1);
  return cache.small.allocate_best_fit(size);
}

Block* PagePool::allocate_from_shared_slab(StreamCache& cache, std::size_t size) {
  const StreamCache& shared_cache = get_shared_cache();
  Block* interior = shared_cache.small.get_index().find_best_fit(kSlabBytes);
  if (interior == nullptr) return allocate_from_new_slab(cache, find_free_slab(shared_cache), size);
  interior->prev->parent->owner = &cache.large;
  cache.small.transfer_block(interior);
  return try_allocate(cache, size);
}

// A large block that occupies a former slab forces the next slab onto a new page. If that recurs,
// the slab pages would grow without bound, so from then on empty slabs stay slabs.
void PagePool::coalesce_for_reuse(StreamCache& cache) noexcept {
  constexpr std::size_t kMaxReplacedSlabBytes = 16 * kMiB;
  replaced_slab_bytes_ < kMaxReplacedSlabBytes ? coalesce_free_blocks(cache)
                                               : flush_size_class_cache(cache);
}

void PagePool::flush_size_class_cache(StreamCache& cache) noexcept {
  cache.size_class_cache.drain(
      [&](Block* block) { cache.small.insert_and_coalesce(block, block->free_epoch); });
}

void PagePool::coalesce_free_blocks(StreamCache& cache) noexcept {
  if (!has_slabs()) return;
  flush_size_class_cache(cache);
  cache.small.get_index().for_each(kSlabBytes, [&](Block* interior) {
    Block* slab = interior->prev->parent;
    cache.small.allocate_prefix(interior, interior->size);
    cache.large.insert_and_coalesce(slab, interior->free_epoch);
    get_records().destroy_region(interior);
    slab_bytes_ -= kSlabBytes;
    get_accounting().get_counters().on_slab_changed(kSlabBytes, -1);
  });
}

Extent PagePool::find_whole_units(const Block* first, const Block* last) const {
  return first->owner->get_category() == kSmall
             ? Pool::find_whole_units(first, last)
             : backing_->get_whole_pages({first->address, last->end()});
}

Extent PagePool::find_releasable_range(const Block* free_block, Extent range) const {
  const Extent pages =
      free_block->owner->get_category() == kLarge ? backing_->get_whole_pages(range) : Extent{};
  return pages.empty() ? Extent{} : pages;
}

std::uint8_t PagePool::get_block_flags(const Block* block) const {
  return has_slabs() && block->owner->get_category() == get_size_category(block->size)
             ? 0
             : kSlowPathFree;
}

std::size_t PagePool::get_remaining_limit() const {
  return get_role() == PoolRole::kHost
             ? saturating_sub(get_accounting().get_host_limit(), get_reserved_bytes())
             : Pool::get_remaining_limit();
}

void PagePool::on_reserved(Extent page, SizeCategory category) noexcept {
  add_reserved_bytes(page.size());
  if (get_role() == PoolRole::kHost) {
    return get_accounting().get_counters().on_host_bytes_changed(
        static_cast<std::int64_t>(page.size()));
  }
  get_accounting().on_reserved(category, page.size());
  emit_event(HeapEvent::kPageMapped, page);
}

void PagePool::on_released(Extent page, SizeCategory category) noexcept {
  remove_reserved_bytes(page.size());
  if (get_role() == PoolRole::kHost) {
    return get_accounting().get_counters().on_host_bytes_changed(
        -static_cast<std::int64_t>(page.size()));
  }
  get_accounting().on_released(category, page.size());
  emit_event(HeapEvent::kPageUnmapped, page);
}

}  // namespace snugfit

#include "allocator/pool/segment_pool.h"

#include "allocator/placement/record_guard.h"

namespace snugfit {
namespace {

FreeList& select_free_list(StreamCache& cache, std::size_t size) {
  return size <= kMaxSmallSize ? cache.small : cache.large;
}

}  // namespace

SegmentPool::SegmentPool(const BackingContext& context, HeapAccounting& accounting, PoolRole role,
                         PoolId id, SegmentSource source, const SegmentOptions& options)
    : Pool(context.records, accounting, role, id,
           &accounting.get_counters().statistics.inactive_split) {
  BackingObserver& observer = *this;
  backing_ = std::make_unique<SegmentBacking>(context, observer, std::move(source), options);
}

Block* SegmentPool::allocate_from_free_list(StreamCache& cache, std::size_t size) {
  return backing_->try_allocate(select_free_list(cache, size), size);
}

Block* SegmentPool::try_grow(StreamCache& cache, std::size_t size, GrowthMode mode,
                             HeapLock& lock) {
  FreeList& free_list = select_free_list(cache, size);
  Block* segment = backing_->grow(free_list, size, mode, lock);
  if (segment == nullptr) return nullptr;
  const RecordGuard guard(get_records(),
                          1);  // grow() has left spare records, so this cannot throw.
  return backing_->split_block(free_list, segment, size);
}

// A small block in a large transferred segment could pin all of it indefinitely.
bool SegmentPool::try_transfer_from_shared(StreamCache& cache, std::size_t size) {
  Block* segment = select_free_list(get_shared_cache(), size).get_index().find_best_fit(size);
  if (segment == nullptr || !SegmentBacking::is_acceptable_fit(segment, size, 2)) return false;
  select_free_list(cache, size).transfer_block(segment);
  return true;
}

// A segment that several streams share is unlikely ever to become empty.
bool SegmentPool::is_worth_transferring(const Block* free_block) const {
  return free_block->spans_whole_region();
}

Extent SegmentPool::find_releasable_range(const Block* free_block, Extent range) const {
  return free_block->spans_whole_region() && range == free_block->extent() ? range : Extent{};
}

std::uint8_t SegmentPool::get_block_flags(const Block* block) const {
  return backing_->is_oversize(block->size) ? kSlowPathFree | kOversize : kSlowPathFree;
}

std::optional<Extent> SegmentPool::find_segment(Address address) const {
  return backing_->find_segment(address);
}

std::size_t SegmentPool::get_small_segment_bytes() const {
  std::size_t bytes = 0;
  for (const Block* sentinel : backing_->get_regions()) {
    if (sentinel->next->owner->get_category() == kSmall) bytes += sentinel->size;
  }
  return bytes;
}

void SegmentPool::on_reserved(Extent segment, SizeCategory category) noexcept {
  add_reserved_bytes(segment.size());
  get_accounting().on_reserved(category, segment.size());
  count_oversize_segment(segment, +1);
  emit_event(HeapEvent::kSegmentAllocated, segment);
}

void SegmentPool::on_segment_releasing(Extent segment) noexcept {
  emit_event(HeapEvent::kSegmentFreed, segment);
}

void SegmentPool::on_released(Extent segment, SizeCategory category) noexcept {
  remove_reserved_bytes(segment.size());
  get_accounting().on_released(category, segment.size());
  count_oversize_segment(segment, -1);
}

void SegmentPool::count_oversize_segment(Extent segment, std::int64_t delta) {
  if (!backing_->is_oversize(segment.size())) return;
  get_accounting().get_counters().statistics.oversize_segments.update(delta);
}

}  // namespace snugfit

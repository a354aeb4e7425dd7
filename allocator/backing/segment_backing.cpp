#include "allocator/backing/segment_backing.h"

#include <algorithm>

#include "allocator/driver/memory.h"
#include "allocator/driver/try_allocation.h"
#include "allocator/placement/record_guard.h"

namespace snugfit {
namespace {

// PyTorch's segment sizes, on which users of MemPool rely.
constexpr std::size_t kSegmentGranularity = 2 * kMiB;
constexpr std::size_t kSharedSegmentSize = 20 * kMiB;
constexpr std::size_t kMaxSharedSegmentRequestSize = 10 * kMiB;

}  // namespace

SegmentSource make_driver_segment_source(const driver::Device& device) {
  const auto allocate = [&device](std::size_t bytes) -> Address {
    const driver::ContextGuard scope(device);
    return driver::try_allocation([=] { return driver::allocate_segment(bytes); }).value_or(0);
  };
  return {allocate, driver::free_segment};
}

class SegmentBacking::SegmentRelease final : public PendingRelease {
 public:
  SegmentRelease(SegmentBacking& backing, Block* block)
      : backing_(backing),
        block_(block),
        extent_(block->extent()),
        category_(block->owner->get_category()) {}

  bool execute(HeapLock* lock) noexcept override {
    return backing_.free_segment(extent_.begin, *lock);
  }

  void commit() noexcept override {
    // While the lock was released, the source may have allocated the same address again.
    const auto entry = backing_.segments_.find(extent_.begin);
    if (entry != backing_.segments_.end() && entry->second == block_->prev) {
      backing_.segments_.erase(entry);
    }
    backing_.context_.records.destroy_region(block_);
    backing_.observer_.on_released(extent_, category_);
  }

 private:
  SegmentBacking& backing_;
  Block* block_;
  Extent extent_;
  SizeCategory category_;
};

SegmentBacking::SegmentBacking(const BackingContext& context, BackingObserver& observer,
                               SegmentSource source, SegmentOptions options)
    : context_(context),
      observer_(observer),
      source_(std::move(source)),
      options_(std::move(options)) {}

SegmentBacking::~SegmentBacking() {
  for (const auto& [address, sentinel] : segments_) source_.free(address);
}

bool SegmentBacking::is_acceptable_fit(const Block* segment, std::size_t size, std::size_t factor) {
  return segment->size <= std::max(kSharedSegmentSize, factor * size);
}

Block* SegmentBacking::try_allocate(FreeList& free_list, std::size_t size) const {
  Block* free_block = free_list.get_index().find_best_fit(size);
  if (free_block == nullptr) return nullptr;
  if (is_under_pressure_ && free_block->spans_whole_region() &&
      !is_acceptable_fit(free_block, size, 4))
    return nullptr;
  const bool is_too_large = is_oversize(size)
                                ? free_block->size >= size + options_.max_non_split_rounding_bytes
                                : is_oversize(free_block->size);
  return is_too_large ? nullptr : split_block(free_list, free_block, size);
}

Block* SegmentBacking::split_block(FreeList& free_list, Block* free_block, std::size_t size) const {
  // The remainder of a large block must be able to serve a large request.
  const bool has_usable_remainder =
      free_list.get_category() == kSmall || free_block->size - size > kMaxSmallSize;
  const bool should_split = may_split_ && !is_oversize(size) && has_usable_remainder;
  return free_list.allocate_prefix(free_block, should_split ? size : free_block->size);
}

std::size_t SegmentBacking::get_segment_size(SizeCategory category, std::size_t size,
                                             GrowthMode mode) const {
  const bool is_shared =
      category == kLarge && size < kMaxSharedSegmentRequestSize && mode != GrowthMode::kForce;
  return is_shared ? kSharedSegmentSize : round_up(size, kSegmentGranularity);
}

Address SegmentBacking::allocate_segment(std::size_t bytes, HeapLock& lock) const {
  std::optional<ScopedUnlock> unlock;
  if (source_.is_custom) unlock.emplace(lock);
  return source_.allocate(bytes);
}

bool SegmentBacking::free_segment(Address address, HeapLock& lock) const {
  std::optional<ScopedUnlock> unlock;
  if (source_.is_custom) unlock.emplace(lock);
  return source_.free(address);
}

Block* SegmentBacking::grow(FreeList& free_list, std::size_t size, GrowthMode mode,
                            HeapLock& lock) {
  const std::size_t bytes = get_segment_size(free_list.get_category(), size, mode);
  if (bytes > observer_.get_remaining_limit()) return nullptr;
  // Allocate host memory first: a rollback needs cudaFree, which invalidates a capture.
  context_.records.reserve(RecordGuard::kDefaultCount);
  auto entry = decltype(segments_){{0, nullptr}}.extract(0);
  const Address address = entry.key() = allocate_segment(bytes, lock);
  if (address == 0) return nullptr;
  std::optional<RecordGuard> guard;
  try {
    guard.emplace(context_.records);  // Other threads may have used the records meanwhile.
  } catch (...) {
    free_segment(address, lock);
    throw;
  }
  Block* block = context_.records.create_region({address, address + bytes}, BlockState::kLive);
  segments_.insert(std::move(entry)).position->second = block->prev;
  observer_.on_reserved(block->extent(), free_list.get_category());
  return free_list.insert_and_coalesce(block, 0);
}

std::unique_ptr<PendingRelease> SegmentBacking::prepare_release(Block* free_block, Extent part) {
  if (!free_block->spans_whole_region() || part != free_block->extent()) return nullptr;
  auto release = std::make_unique<SegmentRelease>(*this, free_block);
  free_block->owner->allocate_prefix(free_block, free_block->size)->state = BlockState::kReleasing;
  observer_.on_segment_releasing(part);
  return release;
}

std::vector<const Block*> SegmentBacking::get_regions() const {
  std::vector<const Block*> sentinels;
  sentinels.reserve(segments_.size());
  for (const auto& [address, sentinel] : segments_) sentinels.push_back(sentinel);
  return sentinels;
}

Extent SegmentBacking::find_segment(Address address) const {
  return std::prev(segments_.upper_bound(address))->second->extent();
}

}  // namespace snugfit

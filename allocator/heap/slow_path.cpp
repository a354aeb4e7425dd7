#include "allocator/heap/slow_path.h"

#include <algorithm>

#include "allocator/placement/record_guard.h"

namespace snugfit {

SlowPathAllocator::SlowPathAllocator(const Dependencies& dependencies, HeapLock& lock,
                                     StreamCache& cache, std::size_t size)
    : deps_(dependencies),
      counters_(deps_.accounting.get_counters()),
      lock_(lock),
      cache_(cache),
      pool_(cache.pool),
      page_pool_(&pool_ == deps_.pools.get_default_page_pool() ? pool_.as_page_pool() : nullptr),
      size_(size) {}

Block* SlowPathAllocator::allocate() {
  LifetimeStats& lifetime = counters_.lifetime;
  const std::uint64_t previous_count = lifetime.device_allocation_count;
  Block* block = run_stages();
  if (block != nullptr && lifetime.device_allocation_count != previous_count) {
    lifetime.peak_overhead_bytes = std::max(lifetime.peak_overhead_bytes, compute_overhead_bytes());
  }
  return block;
}

Block* SlowPathAllocator::run_stages() {
  if (Block* block = try_reuse_cached()) return block;
  if (Block* block = try_free_memory_callback()) return block;
  deps_.reclaimer.reclaim_before_growth(lock_, cache_, size_);
  if (Block* block = try_grow_or_remap(GrowthMode::kIfMemoryAvailable)) return block;

  // OOM recovery starts here.
  if (exceeds_capacity()) return nullptr;
  if (Block* block = try_all_streams()) return block;
  if (needs_slab() && !pool_.has_releasable_memory()) {
    if (Block* block = try_outside_slabs()) return block;
  }
  if (Block* block = try_use_on_oom_pools()) return block;
  if (!is_capturing() && deps_.external_cache.release_all(lock_)) {
    if (Block* block = try_all_streams()) return block;
  }
  // The second wait is needed only if another thread frees a block during the first.
  for (const WaitMode mode : {WaitMode::kUnlocked, WaitMode::kLocked}) {
    if (is_capturing()) break;
    const auto version = counters_.get_version();
    if (Block* block = try_synchronize_and_release(mode)) return block;
    if (counters_.get_version() == version) break;
  }
  if (Block* block = try_outside_slabs()) return block;
  if (Block* block = try_ignore_split_limit()) return block;
  if (!deps_.references.empty() && !is_capturing()) {
    referenced_memory_ = ReferencedMemory::kReclaim;
    if (Block* block = try_synchronize_and_release(WaitMode::kLocked)) return block;
    if (Block* block = try_outside_slabs()) return block;
    if (Block* block = try_ignore_split_limit()) return block;
  }
  return try_spill_to_host();
}

// From memory that is already reserved, without blocking.
Block* SlowPathAllocator::try_reuse_cached() {
  if (deps_.recycler.has_deferred_blocks()) deps_.recycler.poll(is_capturing(), /*is_miss=*/true);
  deps_.quarantine.restore_if_needed(counters_.get_active_bytes() + size_);
  if (needs_slab()) {
    PagePool::flush_size_class_cache(cache_);
  } else if (counters_.get_free_slab_bytes() > 2 * PagePool::kSlabBytes) {
    pool_.coalesce_for_reuse(cache_);
  }
  if (Block* block = try_own_cache()) return block;
  if (needs_slab()) {
    return deps_.cross_stream_reuse.allocate_from_shared_slab(*page_pool_, cache_, size_);
  }
  return deps_.cross_stream_reuse.transfer_from_other_streams(cache_, size_) ? try_own_cache()
                                                                             : nullptr;
}

Block* SlowPathAllocator::try_free_memory_callback() {
  if (!deps_.free_memory_callback) return nullptr;
  bool has_freed = false;
  {
    const ScopedUnlock unlock(lock_);
    has_freed = deps_.free_memory_callback();
  }
  return has_freed ? try_reuse_cached() : nullptr;
}

Block* SlowPathAllocator::try_grow_or_remap(GrowthMode mode) {
  return page_pool_ != nullptr && !needs_slab() ? deps_.remapper.allocate(cache_, size_, mode)
                                                : pool_.try_grow(cache_, size_, mode, lock_);
}

// From every stream's fenced memory, and by asking the driver for more than it reports as free.
Block* SlowPathAllocator::try_all_streams() {
  if (!is_capturing()) deps_.fences.poll(deps_.device);
  deps_.quarantine.restore_all();
  deps_.cross_stream_reuse.transfer_all_free_blocks(cache_, referenced_memory_);
  if (Block* block = try_own_cache()) return block;
  return try_grow_or_remap(GrowthMode::kForce);
}

// With no memory for a new slab, a small request may use any free block.
Block* SlowPathAllocator::try_outside_slabs() {
  if (!needs_slab()) return nullptr;
  if (Block* block = try_large_free_list()) return block;
  return deps_.remapper.allocate(cache_, size_, GrowthMode::kForce);
}

Block* SlowPathAllocator::try_use_on_oom_pools() {
  if (pool_.get_role() != PoolRole::kDefault) return nullptr;
  Block* block = nullptr;
  deps_.pools.for_each_pool([&](Pool& pool) {
    if (block != nullptr || !pool.usage.use_on_oom || !pool.is_retained()) return;
    block = pool.try_allocate(deps_.pools.get_or_create_cache(pool, cache_.stream), size_);
  });
  return block;
}

Block* SlowPathAllocator::try_synchronize_and_release(WaitMode mode) {
  Reclaimer& reclaimer = deps_.reclaimer;
  if (mode == WaitMode::kUnlocked) ++counters_.statistics.retry_count;
  if (SegmentPool* pool = deps_.pools.get_default_segment_pool(); pool == &pool_) {
    pool->get_backing().set_memory_pressure();
  }
  reclaimer.synchronize_device(lock_, mode);
  if (is_capturing()) return try_all_streams();

  // Other pools go first, since this pool's idle memory can serve the request without a release.
  const auto is_own_pool = [this](const Pool& pool) { return &pool == &pool_; };
  const auto is_other_device_pool = [this](const Pool& pool) {
    return &pool != &pool_ && pool.get_role() != PoolRole::kHost;
  };
  reclaimer.release_idle_memory(lock_,
                                {is_other_device_pool, referenced_memory_, AliasSelection::kStale});
  if (Block* block = try_all_streams()) return block;
  if (is_capturing() || !can_release_help()) return nullptr;

  // A slab needs only one page, but more slabs are likely to follow.
  if (needs_slab()) {
    const std::size_t max_bytes =
        std::max(4 * PagePool::kSlabBytes, page_pool_->get_backing().get_slab_page_bytes() / 2);
    reclaimer.release_idle_memory(
        lock_, {is_own_pool, referenced_memory_, AliasSelection::kNone, max_bytes});
    if (Block* block = try_grow_or_remap(GrowthMode::kForce)) return block;
  }
  reclaimer.release_idle_memory(lock_, {is_own_pool, referenced_memory_,
                                        reclaimer.select_unused_aliases(referenced_memory_)});
  return try_grow_or_remap(GrowthMode::kForce);
}

// max_split_size_mb exists to prevent an OOM, so it must not cause one.
Block* SlowPathAllocator::try_ignore_split_limit() {
  return pool_.is_paged() ? nullptr : try_large_free_list();
}

Block* SlowPathAllocator::try_spill_to_host() {
  const bool can_spill = deps_.accounting.get_host_limit() > 0 && page_pool_ != nullptr;
  return can_spill && !is_capturing() ? deps_.spiller.allocate(cache_, size_) : nullptr;
}

Block* SlowPathAllocator::try_own_cache() {
  if (Block* block = pool_.try_allocate(cache_, size_)) return block;
  if (!needs_slab()) return nullptr;
  return page_pool_->allocate_from_new_slab(cache_, page_pool_->find_free_slab(cache_), size_);
}

Block* SlowPathAllocator::try_large_free_list() {
  const RecordGuard guard(deps_.records, 1);
  return cache_.large.allocate_best_fit(size_);
}

// Callers such as cuDNN routinely probe with oversized requests, which should fail without a wait.
bool SlowPathAllocator::exceeds_capacity() const {
  std::size_t capacity = deps_.device.get_total_bytes();
  // A custom allocator's segments may use no device memory, as in vLLM's sleep mode.
  deps_.pools.for_each_pool([&](Pool& pool) {
    const SegmentPool* segment_pool = pool.as_segment_pool();
    if (segment_pool != nullptr && (segment_pool->get_backing().has_custom_allocator() ||
                                    deps_.options.can_segments_be_paused)) {
      capacity += pool.get_reserved_bytes();
    }
  });
  capacity = std::min(capacity, deps_.accounting.get_limit());
  return counters_.get_allocated_bytes() + size_ > capacity + deps_.accounting.get_host_limit();
}

// Remapping already uses every idle page, unless it is off or the driver is out of mappings.
bool SlowPathAllocator::can_release_help() const {
  return page_pool_ == nullptr || needs_slab() || deps_.options.remap_mode == RemapMode::kOff ||
         cache_.large.get_free_bytes() + page_pool_->get_backing().get_available_bytes() >= size_;
}

// The capacity that a device would need now beyond the live bytes, this request included.
std::size_t SlowPathAllocator::compute_overhead_bytes() const {
  std::size_t required_bytes = counters_.get_reserved_bytes();
  // Idle pages are excluded only if they can be remapped. A private pool may be empty at the
  // program's peak.
  PagePool* pool = deps_.pools.get_default_page_pool();
  if (pool == nullptr || deps_.pools.is_unused(*pool) || deps_.captures.may_be_capturing() ||
      deps_.options.remap_mode == RemapMode::kOff) {
    return required_bytes;
  }
  const std::size_t other_pool_bytes = required_bytes - pool->get_reserved_bytes();
  pool->for_each_cache([&](const StreamCache& cache) {
    cache.large.get_index().for_each(kMiB, [&](const Block* free_block) {
      required_bytes -= pool->find_releasable_range(free_block, free_block->extent()).size();
    });
  });
  const auto live_bytes =
      static_cast<std::size_t>(counters_.read_statistics().requested[kAll].current);
  return other_pool_bytes + saturating_sub(required_bytes, live_bytes + size_);
}

}  // namespace snugfit

#include "allocator/release/reclaimer.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "allocator/pool/split_units.h"

namespace snugfit {
namespace {

void sleep_unlocked(HeapLock& lock) {
  const ScopedUnlock unlock(lock);
  std::this_thread::sleep_for(std::chrono::microseconds(100));
}

}  // namespace

Reclaimer::Reclaimer(const Dependencies& dependencies)
    : options_(dependencies.options),
      device_(dependencies.device),
      records_(dependencies.records),
      accounting_(dependencies.accounting),
      counters_(accounting_.get_counters()),
      aliases_(dependencies.aliases),
      fences_(dependencies.fences),
      captures_(dependencies.captures),
      references_(dependencies.references),
      pools_(dependencies.pools),
      recycler_(dependencies.recycler),
      quarantine_(dependencies.quarantine),
      releases_(dependencies.releases) {}

void Reclaimer::synchronize_device(HeapLock& lock, WaitMode mode) {
  // Records the events of blocks that were freed during a capture, so that the wait covers them.
  recycler_.process_completed(/*is_capturing=*/false);
  ++counters_.statistics.synchronize_count;
  fences_.wait(device_, lock, mode);
  while (releases_.is_draining_unlocked()) sleep_unlocked(lock);
  quarantine_.restore_all();
  references_.clear_if_expired(fences_);
  const bool is_capturing = captures_.may_be_capturing();
  if (!is_capturing) recycler_.get_deferred_queue().wait_for_peers();
  recycler_.process_completed(is_capturing);
}

void Reclaimer::release_idle_memory(HeapLock& lock, const ReleaseSelection& selection) {
  enqueue_idle_memory(selection);
  releases_.drain(lock);
}

AliasSelection Reclaimer::select_unused_aliases(ReferencedMemory mode) const {
  return mode == ReferencedMemory::kReclaim || references_.empty() ? AliasSelection::kAllUnused
                                                                   : AliasSelection::kStale;
}

void Reclaimer::enqueue_idle_memory(const ReleaseSelection& selection) {
  pools_.for_each_pool([&](Pool& pool) {
    if (!selection.includes_pool(pool)) return;
    enqueue_idle_memory(pool, selection.referenced_memory, selection.max_bytes);
  });
  releases_.enqueue_aliases(selection.aliases);
}

void Reclaimer::enqueue_idle_memory(Pool& pool, ReferencedMemory mode, std::size_t max_bytes) {
  if (pool.is_retained() || !fences_.is_complete(pool.usage.release_epoch)) return;
  references_.clear_if_expired(fences_);
  merge_split_units(pool, records_, [&](const Block* block) {
    return fences_.is_complete(block->free_epoch) &&
           (mode == ReferencedMemory::kReclaim || !references_.overlaps(block->extent()));
  });
  // A split leaves `free_block` as the upper part, so the parts go in address order.
  const auto enqueue_parts = [&](Block* free_block) {
    for (const Extent part : references_.find_usable_parts(free_block->extent(), mode)) {
      Extent range = pool.find_releasable_range(free_block, part);
      if (range.empty() || max_bytes == 0) continue;
      if (range.size() > max_bytes && pool.is_paged()) {
        const Extent suffix{range.end - max_bytes, range.end};
        range.begin = get_page_backing(free_block).get_pages(suffix).front().extent().begin;
      }
      max_bytes = saturating_sub(max_bytes, range.size());
      releases_.enqueue_range(free_block, range);
    }
  };
  pool.for_each_cache([&](StreamCache& cache) {
    pool.coalesce_free_blocks(cache);
    for (const FreeList* free_list : {&cache.small, &cache.large}) {
      for (Block* free_block : free_list->get_free_blocks(kMiB)) {
        if (fences_.is_complete(free_block->free_epoch)) enqueue_parts(free_block);
      }
    }
  });
}

bool Reclaimer::has_pending_memory() const {
  return recycler_.has_deferred_blocks() || releases_.is_draining_unlocked() ||
         !quarantine_.empty();
}

void Reclaimer::empty_cache(HeapLock& lock, std::optional<PoolId> only_pool) {
  const ReleaseSelection selection{
      .includes_pool = [=](const Pool& pool) { return !only_pool || pool.get_id() == *only_pool; },
      .referenced_memory = ReferencedMemory::kReclaim,
      .aliases = only_pool ? AliasSelection::kStale : AliasSelection::kAllUnused};
  // The second wait is needed only if another thread frees a block during the first.
  for (const WaitMode mode : {WaitMode::kUnlocked, WaitMode::kLocked}) {
    if (captures_.may_be_capturing()) break;
    bool needs_wait = has_pending_memory() || (!only_pool && aliases_.has_unused());
    pools_.for_each_pool([&](Pool& pool) {
      if (!selection.includes_pool(pool)) return;
      needs_wait = pool.has_releasable_memory() || has_split_units(pool) || needs_wait;
    });
    const auto version = counters_.get_version();
    if (needs_wait) synchronize_device(lock, mode);
    if (captures_.may_be_capturing()) break;
    if (needs_wait) enqueue_idle_memory(selection);
    releases_.drain(lock);
    if (counters_.get_version() == version) break;
  }
  if (!only_pool) {
    counters_.reset_peak_demand();
    if (PagePool* pool = pools_.get_default_page_pool()) pool->reset_replaced_slab_bytes();
  }
  destroy_unused_pools(lock);
}

// Returns whether the device has completed all the work submitted before the call. It polls, since
// a collective on the device may be waiting for the very thread that needs the memory.
bool Reclaimer::poll_fence_until(HeapLock& lock, std::chrono::steady_clock::time_point deadline) {
  const Epoch epoch = fences_.get_current_epoch();
  while (!captures_.may_be_capturing()) {
    fences_.poll(device_);
    recycler_.process_completed(/*is_capturing=*/false);
    if (!fences_.is_complete(epoch)) fences_.record_fence(device_);
    const bool is_pending = fences_.has_pending_fence() && !fences_.is_complete(epoch);
    if (!is_pending && !releases_.is_draining_unlocked()) break;
    if (std::chrono::steady_clock::now() >= deadline) break;
    sleep_unlocked(lock);
  }
  return fences_.is_complete(epoch);
}

void Reclaimer::release_fenced_memory(HeapLock& lock, std::chrono::milliseconds timeout) {
  if (captures_.may_be_capturing()) return;
  bool has_idle_memory = has_pending_memory();
  pools_.for_each_pool([&](Pool& pool) { has_idle_memory |= pool.has_releasable_memory(); });
  if (!has_idle_memory) return;
  const ReferencedMemory mode = poll_fence_until(lock, std::chrono::steady_clock::now() + timeout)
                                    ? ReferencedMemory::kReclaim
                                    : ReferencedMemory::kKeep;
  if (captures_.may_be_capturing() || releases_.is_draining_unlocked()) return;

  quarantine_.restore_all();
  enqueue_idle_memory({&Pool::is_paged, mode, select_unused_aliases(mode)});
  releases_.drain_pages_unlocked(lock);
  counters_.reset_peak_demand();

  // cudaFree synchronizes the device, so segments are released only if that is idle.
  if (captures_.may_be_capturing() || fences_.has_pending_fence()) return;
  release_idle_memory(lock, {std::not_fn(&Pool::is_paged), mode});
}

void Reclaimer::reclaim_before_growth(HeapLock& lock, StreamCache& cache, std::size_t size) {
  aliases_.mark_stale_aliases(counters_.get_allocation_count());
  if (options_.has_hooks) release_unused_pools(lock, cache);
  if (&cache.pool == pools_.get_default_segment_pool()) collect_garbage(lock, cache, size);
}

// Leaves segments alone, since cudaFree synchronizes the device.
void Reclaimer::release_unused_pools(HeapLock& lock, const StreamCache& cache) {
  const auto is_selected = [&](const Pool& pool) {
    return &pool != &cache.pool && pool.is_paged() && pool.get_reserved_bytes() > 0 &&
           pools_.is_unused(pool);
  };
  bool has_work = aliases_.needs_pruning();
  pools_.for_each_pool([&](Pool& pool) {
    has_work = has_work || (is_selected(pool) && pool.has_releasable_memory());
  });
  if (!has_work || options_.may_have_registrations() || captures_.may_be_capturing(cache.stream))
    return;
  fences_.poll(device_);
  fences_.record_fence(device_);
  fences_.poll(device_);
  release_idle_memory(lock, {is_selected, ReferencedMemory::kKeep, AliasSelection::kStale});
  destroy_unused_pools(lock);
}

// Above this many reserved bytes, idle segments are freed before one of `size` is allocated.
std::size_t Reclaimer::get_gc_threshold_bytes(std::size_t size) const {
  const SegmentOptions& options = options_.segments;
  std::size_t threshold = SIZE_MAX;
  if (options.garbage_collection_threshold) {
    const std::size_t capacity =
        std::min(accounting_.get_effective_limit(), device_.get_total_bytes());
    threshold = static_cast<std::size_t>(*options.garbage_collection_threshold *
                                         static_cast<double>(capacity));
  }
  // Blocks that cannot be split fit few requests, so they would accumulate without bound. PyTorch
  // does not synchronize here, so this needs hooks.
  if (options.max_split_bytes && options_.has_hooks) {
    const std::size_t demand =
        std::max(counters_.get_peak_active_bytes(), counters_.get_active_bytes() + size);
    threshold = std::min(threshold, demand + demand / 2);
  }
  return threshold;
}

void Reclaimer::collect_garbage(HeapLock& lock, const StreamCache& cache, std::size_t size) {
  const std::size_t threshold = get_gc_threshold_bytes(size);
  const std::size_t reserved_after_growth = counters_.get_reserved_bytes() + size;
  if (reserved_after_growth <= threshold || !cache.pool.has_releasable_memory() ||
      captures_.may_be_capturing(cache.stream)) {
    return;
  }
  synchronize_device(lock, WaitMode::kUnlocked);
  if (captures_.may_be_capturing()) return;

  std::vector<Block*> idle_segments;
  cache.pool.for_each_cache([&](const StreamCache& owner) {
    owner.large.get_index().for_each(0, [&](Block* free_block) {
      if (free_block->spans_whole_region() && fences_.is_complete(free_block->free_epoch) &&
          !references_.overlaps(free_block->extent())) {
        idle_segments.push_back(free_block);
      }
    });
  });
  // The least recently used go first. Going a quarter below the threshold keeps the waits rare.
  std::ranges::stable_sort(idle_segments, {}, &Block::free_epoch);
  std::size_t excess_bytes = reserved_after_growth - (threshold - threshold / 4);
  for (Block* segment : idle_segments) {
    if (excess_bytes == 0) break;
    excess_bytes = saturating_sub(excess_bytes, segment->size);
    releases_.enqueue_range(segment, segment->extent());
  }
  releases_.drain(lock);
}

void Reclaimer::destroy_unused_pools(HeapLock& lock) {
  while (std::unique_ptr<Pool> pool = pools_.extract_unused_pool()) {
    const ScopedUnlock unlock(lock);
    pool.reset();
  }
}

}  // namespace snugfit

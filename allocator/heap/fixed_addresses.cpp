// Allocation at addresses that the caller chooses: from a checkpoint, or from an earlier process.
#include <algorithm>
#include <format>

#include "allocator/heap/heap_impl.h"
#include "allocator/placement/record_guard.h"
#include "allocator/pool/checkpoint.h"

namespace snugfit {

void HeapImpl::allocate_at(void* pointer, std::size_t bytes, Stream stream) {
  const HeapLock lock(mutex_);
  StreamCache& cache = select_cache(stream, /*may_route=*/true);
  if (recycler_.has_deferred_blocks()) {
    recycler_.poll(capture_state_.may_be_capturing(stream), /*is_miss=*/false);
  }
  cache.pool.coalesce_free_blocks(cache);
  cache.pool.coalesce_free_blocks(cache.pool.get_shared_cache());
  const auto address = reinterpret_cast<Address>(pointer);
  const Extent extent{address, address + round_up(std::min(bytes, kMaxRequestSize), kAlignment)};
  Block* free_block = nullptr;
  for (const FreeList* free_list :
       {&cache.small, &cache.large, &cache.pool.get_shared_cache().large}) {
    free_list->get_index().for_each(extent.size(), [&](Block* block) {
      if (block->extent().contains(extent)) free_block = block;
    });
  }
  if (free_block == nullptr || extent.empty() || address % kAlignment != 0) {
    throw UsageError(std::format("snugfit: {} bytes at {} are not free for this stream and pool",
                                 bytes, pointer));
  }
  const RecordGuard guard(records_);
  reserve_address_table();
  if (&get_owning_cache(free_block) != &cache) free_block = cache.large.transfer_block(free_block);
  register_allocation_slow(free_block->owner->allocate_range(free_block, extent), bytes, 0);
}

void HeapImpl::restore_range(PoolId id, Stream stream, Extent range, std::span<const Extent> runs) {
  const HeapLock lock(mutex_);
  initialize();
  if (id != PoolId{}) pools_.prefer_pages(id);
  Pool& any_pool = id == PoolId{} ? pools_.select_default_pool() : pools_.get_private_pool(id);
  PagePool* pool = any_pool.as_page_pool();
  if (pool == nullptr) {
    throw UsageError(
        "snugfit: addresses can be restored only into pages, and this pool has segments");
  }
  PageBacking& backing = pool->get_backing();
  const std::size_t granularity = backing.get_kind().granularity;
  const auto is_in_range = [&](Extent run) { return !run.empty() && range.contains(run); };
  if (range.begin % granularity != 0 || range.end % granularity != 0 ||
      !std::ranges::all_of(runs, is_in_range)) {
    throw UsageError(
        "snugfit: a saved segment lies outside its range of addresses, as a remapped tensor does; "
        "allocate what is to be saved in a MemPool");
  }
  StreamCache& cache = pools_.get_or_create_cache(*pool, stream);
  if (!backing.reserve_range_at(range)) {
    throw UsageError(std::format("snugfit: the addresses from {:#x} to {:#x} are already reserved",
                                 range.begin, range.end));
  }
  for (const Extent run : runs) {
    const Extent pages{round_down(run.begin, granularity), round_up(run.end, granularity)};
    if (!backing.add_pages_at(cache.large, pages)) throw_out_of_memory(pages.size());
  }
}

Checkpoint HeapImpl::save_checkpoint(PoolId id) {
  const HeapLock lock(mutex_);
  return snugfit::save_checkpoint(pools_.get_private_pool(id));
}

// Never releases the lock, so that no other thread can allocate the addresses in between.
std::vector<Address> HeapImpl::restore_checkpoint(const Checkpoint& checkpoint) {
  const HeapLock lock(mutex_);
  if (may_be_capturing()) throw UsageError("snugfit: a pool cannot be restored in a capture");
  Pool& pool = pools_.get_private_pool(checkpoint.pool);
  DeferredFreeQueue& deferred_queue = recycler_.get_deferred_queue();
  const std::vector<Block*> live_blocks = find_blocks(pool, BlockState::kLive);
  const auto has_stream_uses = [](const Block* block) {
    return (block->flags & kHasStreamUses) != 0;
  };
  if (std::ranges::any_of(live_blocks, has_stream_uses) ||
      !find_blocks(pool, BlockState::kDeferred).empty()) {
    // Waits on events only: a fence would invalidate a capture that the heap cannot see.
    recycler_.process_completed(/*is_capturing=*/false);
    deferred_queue.wait_for_events();
    for (const Block* block : live_blocks) deferred_queue.wait_for_stream_uses(block);
    recycler_.process_completed(/*is_capturing=*/false);
  }
  if (!pool.is_retained() || !can_restore_checkpoint(pool, checkpoint)) {
    throw UsageError("snugfit: the memory of a checkpoint is no longer in its pool");
  }
  std::vector<Address> freed_addresses(live_blocks.size());
  std::ranges::transform(live_blocks, freed_addresses.begin(), &Block::address);
  CheckpointRestorer restorer(pool, checkpoint);
  const std::function<void(Block*, std::size_t)> register_block =
      [this](Block* block, std::size_t bytes)
          SNUGFIT_REQUIRES(mutex_) { register_allocation_slow(block, bytes, 0); };
  const RecordGuard guard(records_, 2 * checkpoint.blocks.size());
  reserve_address_table();

  for (Block* block : live_blocks) {
    deferred_queue.clear_stream_uses(block);  // They have completed.
    AddressTable::erase(live_blocks_.find(block->address));
    recycler_.free_block(block);
  }
  restorer.allocate_saved_blocks(register_block);
  return freed_addresses;
}

}  // namespace snugfit

#include "allocator/heap/context_monitor.h"

#include <vector>

#include "allocator/pool/split_units.h"

namespace snugfit {

void ContextMonitor::poll_reset() {
  if (deps_.device.was_reset()) recover_from_reset();
}

void ContextMonitor::poll_current_context() {
  if (const auto context = deps_.device.find_current_other_context()) {
    deps_.fences.add_context(*context);
  }
}

void ContextMonitor::recover_from_reset() {
  deps_.pools.disable_fast_path();
  deps_.fences.recover_from_reset();
  deps_.recycler.get_deferred_queue().recover_from_reset();
  deps_.recycler.process_completed(/*is_capturing=*/true);
  deps_.releases.discard_segments();
  deps_.pools.for_each_pool([&](Pool& pool) {
    SegmentPool* segment_pool = pool.as_segment_pool();
    if (segment_pool != nullptr && !segment_pool->get_backing().has_custom_allocator()) {
      discard_segments(*segment_pool);
    }
  });
  deps_.device.close();
}

std::optional<std::size_t> ContextMonitor::remove_lost_block(Address address) noexcept {
  const auto node = lost_block_sizes_.extract(address);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

// Removes the segments from the heap without a driver call.
void ContextMonitor::discard_segments(SegmentPool& pool) {
  deps_.recycler.discard_deferred_blocks(pool);
  std::vector<Block*> used_blocks;
  pool.for_each_block([&](Block* block) {
    const bool is_never_reused =
        block->state == BlockState::kDeferred && (block->flags & kNeverReuse) != 0;
    if (block->state == BlockState::kLive || is_never_reused) used_blocks.push_back(block);
  });
  for (Block* block : used_blocks) {
    if (block->state == BlockState::kLive) {
      lost_block_sizes_.emplace(block->address, block->size);
      AddressTable::erase(deps_.live_blocks.find(block->address));
    }
    deps_.recycler.discard_block(block);
  }
  merge_split_units(pool, deps_.records, [](const Block*) { return true; });
  for (const Block* sentinel : pool.get_backing().get_regions()) {
    if (const auto release =
            pool.get_backing().prepare_release(sentinel->next, sentinel->extent())) {
      release->commit();
    }
  }
}

}  // namespace snugfit

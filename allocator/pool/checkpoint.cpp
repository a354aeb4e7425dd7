#include "allocator/pool/checkpoint.h"

#include <algorithm>

namespace snugfit {

std::vector<Block*> find_blocks(const Pool& pool, BlockState state) {
  std::vector<Block*> blocks;
  pool.for_each_block([&](Block* block) {
    if (block->state == state) blocks.push_back(block);
  });
  std::ranges::sort(blocks, {}, &Block::address);
  return blocks;
}

Checkpoint save_checkpoint(const Pool& pool) {
  Checkpoint checkpoint{pool.get_id(), {}};
  for (const Block* block : find_blocks(pool, BlockState::kLive)) {
    checkpoint.blocks.push_back({block->extent(), block->requested});
  }
  return checkpoint;
}

bool can_restore_checkpoint(const Pool& pool, const Checkpoint& checkpoint) {
  std::vector<Extent> runs;
  const Block* last = nullptr;
  pool.for_each_block([&](const Block* block) {
    if (block->state != BlockState::kLive && block->state != BlockState::kFree) return;
    if (block->prev != last || block->owner != last->owner) runs.push_back(block->extent());
    runs.back().end = block->end();
    last = block;
  });
  std::ranges::sort(runs);
  return std::ranges::all_of(checkpoint.blocks, [&](const Checkpoint::SavedBlock& saved) {
    const auto run = std::ranges::upper_bound(runs, saved.extent.begin, {}, &Extent::end);
    return run != runs.end() && run->contains(saved.extent);
  });
}

CheckpointRestorer::CheckpointRestorer(Pool& pool, const Checkpoint& checkpoint)
    : pool_(pool), checkpoint_(checkpoint) {
  std::size_t block_count = 0;
  pool.for_each_block([&](const Block*) { ++block_count; });
  free_blocks_.reserve(block_count);
}

void CheckpointRestorer::allocate_saved_blocks(
    const std::function<void(Block*, std::size_t)>& on_allocated) {
  pool_.for_each_cache([&](const StreamCache& cache) {
    for (const FreeList* free_list : {&cache.small, &cache.large}) {
      free_list->get_index().for_each(0, [&](Block* block) { free_blocks_.push_back(block); });
    }
  });
  std::ranges::sort(free_blocks_, {}, &Block::address);
  auto free_block = free_blocks_.begin();
  for (const Checkpoint::SavedBlock& saved : checkpoint_.blocks) {
    // A split leaves `*free_block` as the upper part, so its end does not change.
    while ((*free_block)->end() <= saved.extent.begin) ++free_block;
    on_allocated((*free_block)->owner->allocate_range(*free_block, saved.extent),
                 saved.requested_size);
  }
}

}  // namespace snugfit

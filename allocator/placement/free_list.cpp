#include "allocator/placement/free_list.h"

namespace snugfit {

Block* FreeList::allocate_range(Block* free_block, Extent range) {
  if (range.begin > free_block->address) {
    remove(free_block);
    insert(records_.split_front(free_block, range.begin - free_block->address));
    insert(free_block);
  }
  return allocate_prefix(free_block, range.size());
}

Block* FreeList::transfer_block(Block* free_block) {
  free_block->owner->allocate_prefix(free_block, free_block->size);
  return insert_and_coalesce(free_block, free_block->free_epoch,
                             std::max(free_block->unused_since_scan_address, free_block->address));
}

Block* FreeList::transfer_range(Block* free_block, Extent range) {
  if (range == free_block->extent()) return transfer_block(free_block);
  Block* block = free_block->owner->allocate_range(free_block, range);
  return insert_and_coalesce(block, block->free_epoch);
}

void FreeList::count_split(const Block* free_block,
                           void (CountAndBytesStats::*change)(SizeCategory, std::size_t)) {
  if (!free_block->spans_whole_region()) (split_stats_->*change)(category_, free_block->size);
}

std::vector<Block*> FreeList::get_free_blocks(std::size_t size) const {
  std::vector<Block*> free_blocks;
  index_.for_each(size, [&](Block* free_block) { free_blocks.push_back(free_block); });
  return free_blocks;
}

}  // namespace snugfit

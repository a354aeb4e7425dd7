// Free pages that are kept from requests until a fence allows their release. A running loop would
// otherwise reuse them before any fence completed.
#pragma once

#include <vector>

#include "allocator/placement/free_list.h"

namespace snugfit {

class PageQuarantine {
 public:
  bool empty() const { return blocks_.empty(); }
  // The fence that covers the frees of all the blocks.
  Epoch get_epoch() const { return epoch_; }

  // Before add(). If more than `threshold_bytes` become active, restore_if_needed() restores them.
  void prepare(std::size_t max_block_count, Epoch epoch, std::size_t threshold_bytes) {
    blocks_.reserve(max_block_count);
    epoch_ = epoch;
    threshold_bytes_ = threshold_bytes;
  }
  // Uses two records.
  void add(Block* free_block, Extent pages) {
    Block* block = free_block->owner->allocate_range(free_block, pages);
    block->state = BlockState::kReleasing;
    blocks_.push_back(block);
  }

  // Returns a block to its free list. Gives the free block that contains it, and its extent.
  std::pair<Block*, Extent> restore_last() noexcept {
    Block* block = blocks_.back();
    blocks_.pop_back();
    const Extent extent = block->extent();
    return {block->owner->insert_and_coalesce(block, block->free_epoch), extent};
  }
  void restore_all() noexcept {
    for (Block* block : blocks_) block->owner->insert_and_coalesce(block, block->free_epoch);
    blocks_.clear();
  }
  void restore_if_needed(std::size_t active_bytes) noexcept {
    if (active_bytes > threshold_bytes_) restore_all();
  }

 private:
  std::vector<Block*> blocks_;
  Epoch epoch_ = 0;
  std::size_t threshold_bytes_ = 0;
};

}  // namespace snugfit

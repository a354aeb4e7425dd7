// A list of free blocks: splits them on allocation and coalesces them on insertion.
#pragma once

#include <algorithm>
#include <vector>

#include "allocator/placement/block.h"
#include "allocator/placement/size_index.h"
#include "allocator/stats/stat.h"

namespace snugfit {

class FreeList {
 public:
  // `split_stats`, if not null, counts the free blocks that do not span their whole region.
  explicit FreeList(BlockRecordPool& records, SizeCategory category = kLarge,
                    CountAndBytesStats* split_stats = nullptr)
      : records_(records), split_stats_(split_stats), category_(category) {}
  FreeList(const FreeList&) = delete;
  FreeList& operator=(const FreeList&) = delete;

  SizeCategory get_category() const { return category_; }
  const SizeIndex& get_index() const { return index_; }
  std::size_t get_free_bytes() const { return free_bytes_; }
  bool contains(const Block* block) const {
    return block->state == BlockState::kFree && block->owner == this;
  }

  // Allocates `size` bytes from the best fit. Returns null if no block fits. Uses one record.
  Block* allocate_best_fit(std::size_t size) {
    Block* free_block = index_.find_best_fit(size);
    return free_block != nullptr ? allocate_prefix(free_block, size) : nullptr;
  }

  // Allocates the first `size` bytes of `free_block`. Uses one record.
  Block* allocate_prefix(Block* free_block, std::size_t size) {
    remove(free_block);
    free_bytes_ -= size;
    Block* block = free_block;
    if (free_block->size != size) {
      block = records_.split_front(free_block, size);
      insert(free_block);
    }
    block->state = BlockState::kLive;
    return block;
  }

  // Allocates `range`, which lies within `free_block`. Uses two records.
  Block* allocate_range(Block* free_block, Extent range);

  // Inserts `block`, which is in no free list, and returns the coalesced free block.
  Block* insert_and_coalesce(Block* block, Epoch free_epoch) {
    return insert_and_coalesce(block, free_epoch, block->end());
  }

  // Transfers `free_block` from another free list, and returns the coalesced free block.
  Block* transfer_block(Block* free_block);
  // Transfers only `range` of `free_block`. Uses two records.
  Block* transfer_range(Block* free_block, Extent range);

  // Returns the free blocks of at least `size` bytes, for loops that modify the list.
  std::vector<Block*> get_free_blocks(std::size_t size = 0) const;

 private:
  Block* insert_and_coalesce(Block* block, Epoch free_epoch, Address unused_since_scan_address) {
    free_bytes_ += block->size;
    if (contains(block->prev)) {
      free_epoch = std::max(free_epoch, block->prev->free_epoch);
      remove(block->prev);
      records_.merge_with_previous(block);
    }
    if (contains(block->next)) {
      block = block->next;
      free_epoch = std::max(free_epoch, block->free_epoch);
      unused_since_scan_address = std::max(block->unused_since_scan_address, block->address);
      remove(block);
      records_.merge_with_previous(block);
    }
    block->state = BlockState::kFree;
    block->owner = this;
    block->free_epoch = free_epoch;
    block->unused_since_scan_address = unused_since_scan_address;
    insert(block);
    return block;
  }

  void insert(Block* free_block) {
    index_.insert(free_block);
    if (split_stats_ != nullptr) [[unlikely]]
      count_split(free_block, &CountAndBytesStats::add);
  }
  void remove(Block* free_block) {
    index_.remove(free_block);
    if (split_stats_ != nullptr) [[unlikely]]
      count_split(free_block, &CountAndBytesStats::remove);
  }
  void count_split(const Block* free_block,
                   void (CountAndBytesStats::*change)(SizeCategory, std::size_t));

  BlockRecordPool& records_;
  CountAndBytesStats* split_stats_;
  SizeCategory category_;
  std::size_t free_bytes_ = 0;
  SizeIndex index_;
};

}  // namespace snugfit

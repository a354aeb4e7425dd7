#include "allocator/placement/block.h"

namespace snugfit {

void BlockRecordPool::reserve(std::size_t count) {
  std::size_t free_count = 0;
  for (const Block* block = free_records_; block != nullptr && free_count < count;
       block = block->list_next) {
    ++free_count;
  }
  for (; free_count < count; free_count += kBatchSize) {
    Block* batch = batches_.emplace_back(std::make_unique<Block[]>(kBatchSize)).get();
    for (std::size_t index = kBatchSize; index-- > 0;) deallocate(&batch[index]);
  }
}

Block* BlockRecordPool::create_region(Extent extent, BlockState state) {
  Block* sentinel = allocate();
  Block* block = allocate();
  *sentinel = Block{};
  sentinel->address = extent.begin;
  sentinel->size = extent.size();
  *block = *sentinel;
  sentinel->parent = nullptr;
  sentinel->prev = sentinel->next = block;
  block->prev = block->next = sentinel;
  block->state = state;
  return block;
}

void BlockRecordPool::destroy_region(Block* block) {
  deallocate(block->prev);
  deallocate(block);
}

}  // namespace snugfit

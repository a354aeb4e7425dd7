// Caches small freed blocks, uncoalesced, for the next request of the same size.
#pragma once

#include <array>
#include <utility>

#include "allocator/placement/block.h"

namespace snugfit {

// There is a class for every multiple of the alignment, so rounding to a class wastes nothing.
class SizeClassCache {
 public:
  static constexpr std::size_t kMaxSize = 64 * kKiB;

  Block* pop(std::size_t size) {
    Block*& head = heads_[size / kAlignment];
    Block* block = head;
    if (block != nullptr) {
      head = block->list_next;
      block->state = BlockState::kLive;
    }
    return block;
  }

  void push(Block* block) {
    block->state = BlockState::kCached;
    block->list_next = std::exchange(heads_[block->size / kAlignment], block);
  }

  template <typename Visit>
  void drain(Visit&& visit) {
    for (Block*& head : heads_) {
      while (head != nullptr) visit(std::exchange(head, head->list_next));
    }
  }

 private:
  std::array<Block*, kMaxSize / kAlignment + 1> heads_{};
};

}  // namespace snugfit

// Maps a start address to its block.
#pragma once

#include <vector>

#include "allocator/placement/block.h"

namespace snugfit {

// A hash table chained through the blocks themselves, so that only reserve() can fail.
class AddressTable {
 public:
  AddressTable() { reserve(1); }

  // Keeps the chains short for up to `count` blocks.
  void reserve(std::size_t count);

  void insert(Block* block) {
    Block*& bucket = buckets_[get_bucket_index(block->address)];
    block->list_prev = bucket;
    bucket = block;
  }

  // Returns the pointer in the hash chain that points to the block at `address`, or the chain's
  // terminating null pointer if there is none.
  Block** find(Address address) {
    Block** slot = &buckets_[get_bucket_index(address)];
    while (*slot != nullptr && (*slot)->address != address) slot = &(*slot)->list_prev;
    return slot;
  }

  static void erase(Block** slot) { *slot = (*slot)->list_prev; }

  template <typename Visit>
  void for_each(Visit&& visit) const {
    for (Block* block : buckets_) {
      for (; block != nullptr; block = block->list_prev) visit(block);
    }
  }

 private:
  std::size_t get_bucket_index(Address address) const {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return (address / kAlignment * kGoldenRatio) >> shift_;
  }

  std::vector<Block*> buckets_;
  unsigned shift_ = 0;
};

}  // namespace snugfit

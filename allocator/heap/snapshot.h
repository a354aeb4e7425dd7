// Describes a heap by visiting its blocks. Changes nothing.
#pragma once

#include <vector>

#include "allocator/pool/pool_registry.h"

namespace snugfit {

// Live, or freed and not yet reusable.
inline bool is_active(const Block* block) {
  return block->state == BlockState::kLive || block->state == BlockState::kDeferred;
}

// A remapped block lies in no region, so a traversal finds it through its first source block. Null
// for any other `block`.
inline const Block* find_remapped_block(const Block* block) {
  const bool is_first =
      block->state == BlockState::kRemapSource && block->parent->first_source() == block;
  return is_first ? block->parent : nullptr;
}

// Sets only the fields that sum the blocks' sizes.
MemoryUsage sum_block_sizes(const PoolRegistry& pools);

// Every reserved byte on the device is in one segment. A remapped block is a segment of its own, at
// its alias, and its source blocks are omitted from the segments around them.
std::vector<SegmentInfo> collect_segments(const PoolRegistry& pools);

}  // namespace snugfit

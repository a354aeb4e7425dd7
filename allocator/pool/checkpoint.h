// Saves the live blocks of a private pool, and allocates them again at the same addresses.
#pragma once

#include <functional>
#include <vector>

#include "allocator/pool/pool.h"

namespace snugfit {

// In address order.
std::vector<Block*> find_blocks(const Pool& pool, BlockState state);

Checkpoint save_checkpoint(const Pool& pool);
// Whether each saved block would lie within one free block if the live ones were freed.
bool can_restore_checkpoint(const Pool& pool, const Checkpoint& checkpoint);

// Allocates the saved blocks once the live ones have been freed.
class CheckpointRestorer {
 public:
  // Allocates all the host memory that allocate_saved_blocks() needs, apart from Block records.
  CheckpointRestorer(Pool& pool, const Checkpoint& checkpoint);

  // Passes each block and its requested size to `on_allocated`. Uses two records for each.
  void allocate_saved_blocks(const std::function<void(Block*, std::size_t)>& on_allocated);

 private:
  Pool& pool_;
  const Checkpoint& checkpoint_;
  std::vector<Block*> free_blocks_;
};

}  // namespace snugfit

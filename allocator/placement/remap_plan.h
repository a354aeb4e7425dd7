// Selects the slices of several free blocks that form one block when their pages are mapped
// contiguously.
#pragma once

#include <span>
#include <vector>

#include "allocator/placement/block.h"

namespace snugfit {

struct RemapCandidate {
  Block* block = nullptr;
  Extent extent;
  // From the first to the last page boundary in `extent`, which may be the same one. If there is
  // none, begin > end.
  Extent whole_pages;
};

struct RemapSlice {
  Block* free_block = nullptr;
  Extent extent;
};

// Slices join at page boundaries. The first may start, and the last may end, inside a page that
// other blocks also use. Returns the number of missing bytes, which new pages can supply. If that
// is 0, the sizes of `slices` sum to `size`. Reorders `candidates`.
std::size_t plan_remap(std::span<RemapCandidate> candidates, std::size_t size,
                       std::vector<RemapSlice>& slices);

}  // namespace snugfit

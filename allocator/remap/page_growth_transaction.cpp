#include "allocator/remap/page_growth_transaction.h"

namespace snugfit {

PageGrowthTransaction::~PageGrowthTransaction() {
  for (const Extent extent : added_extents_) roll_back(extent);
}

bool PageGrowthTransaction::try_add_pages(std::size_t bytes, GrowthMode mode) {
  added_extents_.reserve(added_extents_.size() + 1);
  Extent extent;
  if (get_backing().add_pages(cache_.large, bytes, mode, extent) == nullptr) return false;
  added_extents_.push_back(extent);
  return true;
}

void PageGrowthTransaction::add_pages_up_to(std::size_t bytes) {
  const std::size_t granularity = get_backing().get_kind().granularity;
  std::size_t step = granularity / 2;
  for (bytes = round_down(bytes, granularity);
       bytes > 0 && !try_add_pages(bytes, GrowthMode::kForce);) {
    step *= 2;
    bytes = saturating_sub(bytes, step);
  }
  // The last reduction may have been larger than necessary.
  for (step /= 2; step >= granularity; step /= 2) try_add_pages(step, GrowthMode::kForce);
}

// No device work has used the pages, so this needs no fence and is allowed during a capture.
void PageGrowthTransaction::roll_back(Extent extent) noexcept {
  Block* containing_block = nullptr;
  cache_.large.get_index().for_each(extent.size(), [&](Block* free_block) {
    if (free_block->extent().contains(extent)) containing_block = free_block;
  });
  try {
    releases_.enqueue_range(containing_block, extent);
  } catch (const std::bad_alloc&) {
    return;  // The pages stay, as idle memory.
  }
  releases_.drain_pages();
}

}  // namespace snugfit

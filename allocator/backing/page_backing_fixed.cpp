// Pages at addresses that the caller chooses, to restore the memory of an earlier process.
#include <algorithm>

#include "allocator/backing/page_backing.h"
#include "allocator/placement/record_guard.h"

namespace snugfit {

bool PageBacking::reserve_range_at(Extent range) {
  const auto is_same_range = [&](const Range& existing) {
    return existing.addresses.get() == range;
  };
  if (std::ranges::any_of(ranges_, is_same_range)) return true;
  const driver::ContextGuard scope(context_.device);
  driver::Reservation addresses = driver::reserve_addresses(range.size(), range.begin);
  if (addresses.get() != range) return false;
  const RecordGuard guard(context_.records);
  ranges_.reserve(ranges_.size() + 1);
  Block* gap = context_.records.create_region(range, BlockState::kUnmapped);
  ranges_.push_back({std::move(addresses), gap->prev});
  gaps_.insert(gap);
  return true;
}

bool PageBacking::add_pages_at(FreeList& free_list, Extent extent) {
  for (;;) {
    Block* gap = nullptr;
    SizeIndex& gaps = select_gaps(extent.begin);
    gaps.for_each(0, [&](Block* candidate) {
      if (candidate->extent().overlaps(extent)) gap = candidate;
    });
    if (gap == nullptr) return true;
    const RecordGuard guard(context_.records);
    if (gap->address < extent.begin) {
      gaps.remove(gap);
      gaps.insert(context_.records.split_front(gap, extent.begin - gap->address));
      gaps.insert(gap);
    }
    // Coalesces the gap again, and frees a range that has no pages.
    const auto undo = [&] {
      gaps.remove(gap);
      mark_unmapped(gap);
    };
    try {
      const Growth growth{gap, std::min(gap->end(), extent.end) - gap->address,
                          &gaps == &slab_gaps_};
      if (Extent added; map_gap(free_list, growth, GrowthMode::kForce, added) != nullptr) continue;
    } catch (...) {
      undo();
      throw;
    }
    undo();
    return false;
  }
}

}  // namespace snugfit

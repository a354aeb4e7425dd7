#include "allocator/sync/graph_references.h"

#include "allocator/common/log.h"

namespace snugfit {

void GraphReferences::add(const Block* block) noexcept {
  if (block->prev == nullptr) {
    for (const Block* source = block->first_source(); source != nullptr; source = source->list_next)
      add(source);
    return;
  }
  if (block->state == BlockState::kRemapSource) aliases_.mark_referenced(block->parent->address);
  try {
    extents_.insert(block->extent());
  } catch (const std::bad_alloc&) {
    covers_all_addresses_ = true;
  }
}

void GraphReferences::remove(Extent extent) noexcept {
  try {
    extents_.erase(extent);
  } catch (const std::bad_alloc&) {
    log(LogLevel::kDebug, "no host memory to remove a graph reference, so it stays recorded");
  }
}

std::vector<Extent> GraphReferences::find_usable_parts(Extent extent, ReferencedMemory mode) const {
  if (mode == ReferencedMemory::kReclaim) return {extent};
  return covers_all_addresses_ ? std::vector<Extent>() : extents_.find_gaps(extent);
}

void GraphReferences::set_has_graphs(bool has_graphs, Epoch epoch) {
  if (has_graphs) {
    expiry_epoch_.reset();
  } else if (!expiry_epoch_ && !empty()) {
    expiry_epoch_ = epoch;
  }
}

void GraphReferences::clear_if_expired(const FenceTracker& fences) {
  if (!expiry_epoch_ || !fences.is_complete(*expiry_epoch_)) return;
  expiry_epoch_.reset();
  extents_.clear();
  covers_all_addresses_ = false;
  aliases_.clear_references();
}

}  // namespace snugfit

#pragma once

#include "allocator/pool/pool.h"

namespace snugfit {

// Tells the observer that the bytes of `remapped_block` have moved to its alias, or else back to
// their primary addresses, so that the events add up to the segments of a snapshot.
inline void emit_remap_events(const HeapAccounting& accounting, const Block* remapped_block,
                              bool is_created) {
  if (!accounting.has_observer()) return;
  const PoolId id = get_owning_pool(remapped_block->first_source()).get_id();
  const auto emit_event = [&](HeapEvent::Kind kind, const Block* block) {
    accounting.emit_event({kind, block->address, block->size, nullptr, id});
  };
  if (!is_created) emit_event(HeapEvent::kPageUnmapped, remapped_block);
  for (const Block* source = remapped_block->first_source(); source != nullptr;
       source = source->list_next) {
    if (get_owning_pool(source).get_role() == PoolRole::kHost) continue;
    emit_event(is_created ? HeapEvent::kPageUnmapped : HeapEvent::kPageMapped, source);
  }
  if (is_created) emit_event(HeapEvent::kPageMapped, remapped_block);
}

}  // namespace snugfit

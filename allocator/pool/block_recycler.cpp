#include "allocator/pool/block_recycler.h"

#include <algorithm>

#include "allocator/pool/remap_events.h"

namespace snugfit {

BlockRecycler::BlockRecycler(const Options& options, const driver::Device& device,
                             BlockRecordPool& records, HeapAccounting& accounting,
                             AliasCache& aliases, FenceTracker& fences,
                             const CaptureState& captures)
    : options_(options),
      device_(device),
      records_(records),
      accounting_(accounting),
      aliases_(aliases),
      fences_(fences),
      captures_(captures),
      deferred_(device.get_ordinal()) {}

bool BlockRecycler::free_block(Block* block) noexcept {
  StreamCache& cache = get_owning_cache(block);
  Counters& counters = accounting_.get_counters();
  block->free_epoch = fences_.get_current_epoch();
  accounting_.emit_event({HeapEvent::kFreeRequested, block->address, block->requested, cache.stream,
                          cache.pool.get_id()});
  if ((block->flags & kOversize) != 0) counters.statistics.oversize_blocks.update(-1);
  // Under moves:fenced, a return to the primary addresses counts as a remapping too.
  const bool needs_fence =
      (block->flags & kNeedsFence) != 0 ||
      ((block->flags & kRemapped) != 0 && options_.remap_mode == RemapMode::kFenced);
  if (!needs_fence && (block->flags & kHasStreamUses) == 0) {
    return_to_free_list(block);
    return false;
  }

  block->state = BlockState::kDeferred;
  counters.on_deferred(block->size, block->requested, +1);
  if ((block->flags & kNeverReuse) != 0) return true;
  ++cache.deferred_block_count;
  cache.polls_to_skip = 0;
  const bool is_capturing = captures_.may_be_capturing();
  deferred_.add(block, needs_fence, is_capturing);
  if (is_capturing && !needs_fence && cache.pool.usage.has_served_capture &&
      options_.segments.reuse_recorded_blocks_in_capture) {
    deferred_.add_capture_positions(block, cache.stream, device_);
  }
  return true;
}

void BlockRecycler::discard_block(Block* block) noexcept {
  Counters& counters = accounting_.get_counters();
  if (block->state == BlockState::kDeferred) {
    counters.on_deferred(block->size, block->requested, -1);
  } else if ((block->flags & kOversize) != 0) {
    counters.statistics.oversize_blocks.update(-1);
  }
  deferred_.clear_stream_uses(block);
  return_to_free_list(block);
}

void BlockRecycler::discard_deferred_blocks(const Pool& pool) {
  deferred_.discard_blocks([&](const Block* block) { return &get_owning_pool(block) == &pool; },
                           [this](Block* block) { finish_deferred_free(block); });
}

void BlockRecycler::process_completed(bool is_capturing) {
  deferred_.process_completed(fences_, is_capturing,
                              [this](Block* block) { finish_deferred_free(block); });
}

void BlockRecycler::poll(bool is_capturing, bool is_miss) {
  if (deferred_.awaits_fence() && !is_capturing) fences_.poll(device_);
  process_completed(is_capturing);
  // Without hooks, only untracked callers get a fence: their frees complete in no other way.
  const bool can_fence = options_.has_hooks || has_untracked_callers_;
  if (!deferred_.awaits_fence() || is_capturing || !can_fence) return;
  // A fence that is first recorded at a miss completes too late, so the heap would grow at each
  // one.
  const Counters& counters = accounting_.get_counters();
  const std::size_t deferred_bytes = counters.get_active_bytes() - counters.get_allocated_bytes();
  const bool exceeds_idle_memory =
      counters.get_active_bytes() + deferred_bytes >= counters.get_reserved_bytes();
  if (is_miss || exceeds_idle_memory) fences_.record_fence(device_);
}

void BlockRecycler::poll_with_backoff(StreamCache& cache) {
  constexpr unsigned kEmptyPollsBeforeBackoff = 4;
  constexpr unsigned kMaxSkippedPolls = 64;
  if (deferred_.has_capture_positions()) {
    deferred_.process_captured(device_, cache.stream,
                               [this](Block* block) { finish_deferred_free(block); });
  }
  if (cache.polls_to_skip > 0) {
    --cache.polls_to_skip;
    return;
  }
  const std::size_t previous_count = cache.deferred_block_count;
  poll(captures_.may_be_capturing(cache.stream), /*is_miss=*/false);
  cache.empty_poll_count =
      cache.deferred_block_count < previous_count ? 0 : cache.empty_poll_count + 1;
  if (cache.empty_poll_count > kEmptyPollsBeforeBackoff) {
    cache.polls_to_skip =
        std::min(kMaxSkippedPolls, 4 * (cache.empty_poll_count - kEmptyPollsBeforeBackoff));
  }
}

void BlockRecycler::on_capture_end(PoolId id) {
  if (!deferred_.has_capture_positions()) return;
  deferred_.process_joined(
      [&](const Block* block) { return get_owning_pool(block).get_id() == id; },
      [this](Block* block) { finish_deferred_free(block); });
}

void BlockRecycler::finish_deferred_free(Block* block) noexcept {
  --get_owning_cache(block).deferred_block_count;
  accounting_.get_counters().on_deferred(block->size, block->requested, -1);
  return_to_free_list(block);
}

void BlockRecycler::return_to_free_list(Block* block) noexcept {
  StreamCache& cache = get_owning_cache(block);
  accounting_.get_counters().on_free_completed(block->size, block->requested);
  accounting_.emit_event({HeapEvent::kFreeCompleted, block->address, block->requested, cache.stream,
                          cache.pool.get_id()});
  if ((block->flags & kRemapped) != 0) {
    --cache.pin_count;
    return free_remapped_block(block);
  }
  block->owner->insert_and_coalesce(block, block->free_epoch);
}

void BlockRecycler::free_remapped_block(Block* block) noexcept {
  emit_remap_events(accounting_, block, /*is_created=*/false);
  for (Block* next = block->first_source(); next != nullptr;) {
    Block* source = std::exchange(next, next->list_next);
    source->owner->insert_and_coalesce(source, block->free_epoch);
  }
  aliases_.release(block->address, block->free_epoch);
  records_.deallocate(block);
}

}  // namespace snugfit

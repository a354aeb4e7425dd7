#include "allocator/sync/deferred_free_queue.h"

#include <algorithm>

#include "allocator/common/errors.h"
#include "allocator/common/log.h"

namespace snugfit {

void DeferredFreeQueue::add_stream_use(Block* block, int device, Stream stream) {
  std::vector<StreamUse>& uses = uses_[block];
  block->flags |= kHasStreamUses;
  const StreamUse use{device, stream};
  if (std::ranges::find(uses, use) == uses.end()) uses.push_back(use);
}

void DeferredFreeQueue::clear_stream_uses(Block* block) noexcept {
  uses_.erase(block);
  block->flags &= ~kHasStreamUses;
}

// Membership of either block queue counts as one more pending event.
void DeferredFreeQueue::add(Block* block, bool needs_fence, bool is_capturing) noexcept {
  if (needs_fence) block->flags |= kNeedsFence;
  block->pending_event_count = 0;
  const bool is_recorded = (block->flags & kHasStreamUses) == 0 ||
                           (!is_capturing && record_events(block) == RecordResult::kDone);
  if (is_recorded && !needs_fence && block->pending_event_count > 0) return;
  ++block->pending_event_count;
  (is_recorded ? blocks_awaiting_fence_ : unrecorded_blocks_).push(block);
}

DeferredFreeQueue::DeviceEvents& DeferredFreeQueue::get_device_events(int device) {
  DeviceEvents& events = events_.try_emplace(device, device).first->second;
  if (device != device_ && events.device.is_open() && events.device.was_reset()) {
    discard_events(events);
  }
  events.device.open();
  return events;
}

// The blocks then wait for a fence instead.
void DeferredFreeQueue::discard_events(DeviceEvents& events) {
  for (driver::Event& event : events.event_pool) event.abandon();
  for (auto& [stream, pending_events] : events.queues) {
    for (PendingEvent& pending : pending_events) {
      pending.event.abandon();
      --pending_event_count_;
      pending.block->pending_event_count > 1 ? (void)--pending.block->pending_event_count
                                             : blocks_awaiting_fence_.push(pending.block);
    }
  }
  events.event_pool.clear();
  events.queues.clear();
  events.device.close();
}

void DeferredFreeQueue::discard_events_of_reset_peers() {
  for (auto& [ordinal, events] : events_) {
    if (ordinal != device_ && !events.queues.empty() && events.device.was_reset()) {
      discard_events(events);
    }
  }
}

void DeferredFreeQueue::recover_from_reset() {
  for (auto& [block, uses] : uses_) {
    std::erase_if(uses, [&](StreamUse use) { return use.device == device_; });
  }
  capture_positions_.clear();
  for (BlockQueue remaining = std::exchange(unrecorded_blocks_, {}); !remaining.empty();) {
    Block* block = remaining.pop();
    const bool has_peer_uses = uses_.contains(block) && !uses_.at(block).empty();
    if (!has_peer_uses) uses_.erase(block);
    (has_peer_uses ? unrecorded_blocks_ : blocks_awaiting_fence_).push(block);
  }
  if (const auto own = events_.find(device_); own != events_.end()) discard_events(own->second);
}

void DeferredFreeQueue::discard_blocks(const std::function<bool(const Block*)>& is_lost,
                                       const std::function<void(Block*)>& on_reusable) {
  const auto cancel_one_wait = [&](Block* block) {
    if (--block->pending_event_count > 0) return;
    uses_.erase(block);
    on_reusable(block);
  };
  for (BlockQueue* queue : {&unrecorded_blocks_, &blocks_awaiting_fence_}) {
    for (BlockQueue remaining = std::exchange(*queue, {}); !remaining.empty();) {
      Block* block = remaining.pop();
      is_lost(block) ? cancel_one_wait(block) : queue->push(block);
    }
  }
  for (auto& [ordinal, events] : events_) {
    for (auto& [stream, pending_events] : events.queues) {
      std::erase_if(pending_events, [&](const PendingEvent& pending) {
        if (!is_lost(pending.block)) return false;
        --pending_event_count_;
        cancel_one_wait(pending.block);
        return true;
      });
    }
  }
}

void DeferredFreeQueue::add_capture_positions(const Block* block, Stream allocation_stream,
                                              const driver::Device& device) noexcept {
  try {
    const driver::ContextGuard scope(device);
    std::vector<driver::CapturePosition> positions;
    for (const StreamUse use : uses_.at(block)) {
      auto position =
          use.device == device_ ? driver::get_capture_position(use.stream) : std::nullopt;
      if (!position) return;
      positions.push_back(*std::move(position));
    }
    capture_positions_.emplace(block, CapturedUses{allocation_stream, std::move(positions)});
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, error.what());  // The block waits until the capture has ended.
  }
}

void DeferredFreeQueue::process_captured(const driver::Device& device, Stream stream,
                                         const std::function<void(Block*)>& on_reusable) {
  const driver::ContextGuard scope(device);
  const CaptureOrder::Ancestors* ancestors = capture_order_.find_ancestors(stream);
  if (ancestors == nullptr) return;
  const auto is_ancestor = [&](const auto& position) { return ancestors->contains(position); };
  process_joined(
      [&](const Block* block) {
        const CapturedUses& uses = capture_positions_.at(block);
        return uses.allocation_stream == stream && std::ranges::all_of(uses.positions, is_ancestor);
      },
      on_reusable);
}

void DeferredFreeQueue::process_joined(const std::function<bool(const Block*)>& has_joined,
                                       const std::function<void(Block*)>& on_reusable) {
  for (BlockQueue remaining = std::exchange(unrecorded_blocks_, {}); !remaining.empty();) {
    Block* block = remaining.pop();
    const auto entry = capture_positions_.find(block);
    if (entry == capture_positions_.end() || !has_joined(block)) {
      unrecorded_blocks_.push(block);
      continue;
    }
    capture_positions_.erase(entry);
    uses_.erase(block);
    if (--block->pending_event_count == 0) on_reusable(block);
  }
}

DeferredFreeQueue::RecordResult DeferredFreeQueue::record_events(Block* block) noexcept {
  const auto entry = uses_.find(block);
  if (entry == uses_.end()) return RecordResult::kDone;
  try {
    for (auto& uses = entry->second; !uses.empty(); uses.pop_back()) {
      if (!record_event(block, uses.back())) return RecordResult::kInCapture;
    }
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, error.what());
    return RecordResult::kFailed;
  }
  uses_.erase(entry);
  return RecordResult::kDone;
}

// Querying an event that was recorded in a capture invalidates that capture. The heap's lock delays
// only reported captures, so a peer's stream is checked again afterwards.
bool DeferredFreeQueue::record_event(Block* block, StreamUse use) {
  DeviceEvents& events = get_device_events(use.device);
  const driver::ContextGuard scope(events.device);
  if (events.device.may_be_capturing(use.stream)) return false;
  if (events.event_pool.empty()) events.event_pool.emplace_back();
  PendingEvent pending{std::move(events.event_pool.back()), block};
  events.event_pool.pop_back();
  pending.event.record(use.stream);
  if (use.device != device_ && events.device.may_be_capturing(use.stream)) return false;
  events.queues[use.stream].push_back(std::move(pending));
  ++block->pending_event_count;
  ++pending_event_count_;
  return true;
}

void DeferredFreeQueue::process_completed(const FenceTracker& fences, bool is_capturing,
                                          const std::function<void(Block*)>& on_reusable) {
  const auto complete_one_wait = [&](Block* block) {
    if (--block->pending_event_count == 0) on_reusable(block);
  };
  while (!blocks_awaiting_fence_.empty() &&
         fences.is_complete(blocks_awaiting_fence_.front()->free_epoch)) {
    complete_one_wait(blocks_awaiting_fence_.pop());
  }
  if (is_capturing) return;

  if (has_capture_positions()) {
    capture_positions_.clear();
    capture_order_.clear();
  }
  discard_events_of_reset_peers();
  for (BlockQueue remaining = std::exchange(unrecorded_blocks_, {}); !remaining.empty();) {
    Block* block = remaining.pop();
    const auto is_local = [&](StreamUse use) { return use.device == device_; };
    const RecordResult result = record_events(block);
    const bool is_recorded = result == RecordResult::kDone;
    if (is_recorded && (block->flags & kNeedsFence) == 0) {
      complete_one_wait(block);
    } else if (is_recorded || (result == RecordResult::kFailed &&
                               std::ranges::all_of(uses_.at(block), is_local))) {
      // The stream may have been destroyed, and a fence covers its work too.
      uses_.erase(block);
      blocks_awaiting_fence_.push(block);
    } else {
      unrecorded_blocks_.push(block);
    }
  }
  for (auto& [ordinal, events] : events_) {
    if (events.queues.empty()) continue;
    const driver::ContextGuard scope(events.device);
    for (auto& [stream, pending_events] : events.queues) {
      while (!pending_events.empty() && pending_events.front().event.is_complete()) {
        events.event_pool.push_back(std::move(pending_events.front().event));
        Block* block = pending_events.front().block;
        pending_events.pop_front();
        --pending_event_count_;
        complete_one_wait(block);
      }
    }
    std::erase_if(events.queues, [](const auto& entry) { return entry.second.empty(); });
  }
}

void DeferredFreeQueue::wait_for_events(bool includes_own_device) {
  discard_events_of_reset_peers();
  for (auto& [ordinal, events] : events_) {
    if ((ordinal == device_ && !includes_own_device) || events.queues.empty()) continue;
    const driver::ContextGuard scope(events.device);
    for (auto& [stream, pending_events] : events.queues) {
      if (!pending_events.empty()) pending_events.back().event.wait();
    }
  }
}

void DeferredFreeQueue::wait_for_stream_uses(const Block* block) {
  const auto entry = uses_.find(block);
  if (entry == uses_.end()) return;
  for (const StreamUse use : entry->second) {
    const driver::Device& peer = get_device_events(use.device).device;
    const driver::ContextGuard scope(peer);
    if (peer.may_be_capturing(use.stream)) {
      throw UsageError("snugfit: a block is in use by a stream that is capturing");
    }
    driver::Event event;
    event.record(use.stream);
    event.wait();
  }
}

}  // namespace snugfit

// Freed blocks that work on other streams may still be using.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include "allocator/driver/event.h"
#include "allocator/placement/block.h"
#include "allocator/sync/capture_order.h"
#include "allocator/sync/fence_tracker.h"

namespace snugfit {

class DeferredFreeQueue {
 public:
  explicit DeferredFreeQueue(int device) : device_(device) {}

  bool empty() const {
    return pending_event_count_ == 0 && unrecorded_blocks_.empty() &&
           blocks_awaiting_fence_.empty();
  }
  bool awaits_fence() const { return !blocks_awaiting_fence_.empty(); }

  // `stream` belongs to `device`, which may differ from the block's.
  void add_stream_use(Block* block, int device, Stream stream);
  void clear_stream_uses(Block* block) noexcept;

  // The block waits for an event on each stream that used it, and if `needs_fence` for the fence of
  // its epoch. During a capture the events are recorded later.
  void add(Block* block, bool needs_fence, bool is_capturing) noexcept;

  // After add() in a capture: records the graph position of each stream that used `block`.
  void add_capture_positions(const Block* block, Stream allocation_stream,
                             const driver::Device& device) noexcept;
  bool has_capture_positions() const { return !capture_positions_.empty(); }
  // Calls `on_reusable` for each block of `stream` whose positions all precede that stream's next
  // node.
  void process_captured(const driver::Device& device, Stream stream,
                        const std::function<void(Block*)>& on_reusable);
  // Calls `on_reusable` for each block that has capture positions, if `has_joined` says that later
  // work of its stream follows them.
  void process_joined(const std::function<bool(const Block*)>& has_joined,
                      const std::function<void(Block*)>& on_reusable);

  // Calls `on_reusable` for each block whose events and fence have completed. Makes no driver call
  // if `is_capturing`.
  void process_completed(const FenceTracker& fences, bool is_capturing,
                         const std::function<void(Block*)>& on_reusable);
  // Blocks until the uses on other devices, which no fence covers, have finished.
  void wait_for_peers() { wait_for_events(/*includes_own_device=*/false); }
  void wait_for_events(bool includes_own_device = true);
  // Blocks until the recorded uses of a block that is still live have finished.
  void wait_for_stream_uses(const Block* block);
  // A reset has ended this device's work, and destroyed its events and streams.
  void recover_from_reset();
  // Calls `on_reusable` at once for each block that `is_lost` accepts, whatever it waits for.
  void discard_blocks(const std::function<bool(const Block*)>& is_lost,
                      const std::function<void(Block*)>& on_reusable);

 private:
  // Intrusive, so that a free cannot fail.
  class BlockQueue {
   public:
    bool empty() const { return head_ == nullptr; }
    Block* front() const { return head_; }
    Block* pop() { return std::exchange(head_, head_->list_next); }
    void push(Block* block) {
      block->list_next = nullptr;
      (empty() ? head_ : tail_->list_next) = block;
      tail_ = block;
    }

   private:
    Block* head_ = nullptr;
    Block* tail_ = nullptr;
  };

  struct PendingEvent {
    driver::Event event;
    Block* block;
  };
  struct DeviceEvents {
    explicit DeviceEvents(int ordinal) : device(ordinal) {}

    driver::Device device;
    // A queue for each stream, so that a slow stream does not delay the others.
    std::unordered_map<Stream, std::deque<PendingEvent>> queues;
    std::vector<driver::Event> event_pool;
  };
  struct StreamUse {
    int device;
    Stream stream;
    bool operator==(const StreamUse&) const = default;
  };

  struct CapturedUses {
    Stream allocation_stream;
    std::vector<driver::CapturePosition> positions;
  };

  enum class RecordResult : std::uint8_t { kDone, kInCapture, kFailed };

  DeviceEvents& get_device_events(int device);
  void discard_events(DeviceEvents& events);
  void discard_events_of_reset_peers();
  RecordResult record_events(Block* block) noexcept;
  // False if the stream is capturing.
  bool record_event(Block* block, StreamUse use);

  int device_;
  std::unordered_map<const Block*, std::vector<StreamUse>> uses_;
  std::map<int, DeviceEvents> events_;
  std::size_t pending_event_count_ = 0;
  BlockQueue unrecorded_blocks_;
  BlockQueue blocks_awaiting_fence_;
  std::unordered_map<const Block*, CapturedUses> capture_positions_;
  CaptureOrder capture_order_;
};

}  // namespace snugfit

// Records fences, and tracks the latest epoch whose work the whole device has completed.
#pragma once

#include <list>
#include <optional>

#include "allocator/common/spin_lock.h"
#include "allocator/driver/event.h"

namespace snugfit {

enum class WaitMode : std::uint8_t {
  kUnlocked,  // Releases the heap's lock where the driver allows. A capture may begin meanwhile.
  kLocked,
};

// Recording a fence invalidates any capture, so callers first make sure that there is none. A fence
// is one event in the primary context, and one in each context that add_context() has named.
class FenceTracker {
 public:
  // The epoch of a block that is freed now.
  Epoch get_current_epoch() const { return current_epoch_; }
  Epoch get_completed_epoch() const { return completed_epoch_; }
  bool is_complete(Epoch epoch) const { return epoch <= completed_epoch_; }
  // False once the driver has been found to lack cuCtxRecordEvent.
  bool is_supported() const { return is_supported_; }
  bool has_pending_fence() const { return !is_complete(pending_epoch_); }

  // These two never block. A driver error cancels the fence and is not thrown. The first queries
  // the pending fence.
  void poll(const driver::Device& device);
  // Records a fence that covers every free so far, unless one is pending.
  void record_fence(const driver::Device& device);
  // Blocks until the work submitted before every free so far has completed.
  void wait(const driver::Device& device, HeapLock& lock, WaitMode mode);

  // `context` is from cuCtxCreate, and on this device.
  void add_context(driver::Context context);
  bool has_context(CUctx_st* handle) const;
  // Waits for the context's work. Call it before the context is destroyed.
  void remove_context(CUctx_st* handle);
  // A reset has ended the primary context's work, and destroyed its events.
  void recover_from_reset();

 private:
  struct OtherContext {
    driver::Context context;
    std::optional<driver::Event> event;
  };

  bool record_event(std::optional<driver::Event>& event, CUctx_st* context);
  void remove_destroyed_contexts();

  Epoch current_epoch_ = 1;
  Epoch completed_epoch_ = 0;
  Epoch pending_epoch_ = 0;
  bool is_supported_ = true;
  std::optional<driver::Event> event_;
  std::list<OtherContext> other_contexts_;
};

}  // namespace snugfit

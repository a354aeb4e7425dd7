#include "allocator/sync/fence_tracker.h"

#include <algorithm>

#include "allocator/common/errors.h"
#include "allocator/common/log.h"

namespace snugfit {
namespace {

// Returns the result of `action`, or false if a driver call in it fails.
template <typename Action>
bool try_driver_calls(const Action& action) {
  try {
    return action();
  } catch (const DriverError& error) {
    log(LogLevel::kDebug, error.what());
    return false;
  }
}

}  // namespace

// Creating an event needs device memory, so it can fail during OOM recovery.
bool FenceTracker::record_event(std::optional<driver::Event>& event, CUctx_st* context) {
  return is_supported_ && try_driver_calls([&] {
           const driver::ContextGuard scope(context);
           if (!event) event.emplace();
           return is_supported_ = event->record_context(context);
         });
}

void FenceTracker::poll(const driver::Device& device) {
  if (!has_pending_fence()) return;
  remove_destroyed_contexts();
  const auto is_event_complete = [](const std::optional<driver::Event>& event) {
    return !event || event->is_complete();
  };
  const bool has_succeeded = try_driver_calls([&] {
    const driver::ContextGuard scope(device);
    if (is_event_complete(event_) &&
        std::ranges::all_of(other_contexts_, is_event_complete, &OtherContext::event)) {
      completed_epoch_ = pending_epoch_;
    }
    return true;
  });
  if (!has_succeeded) pending_epoch_ = completed_epoch_;
}

void FenceTracker::record_fence(const driver::Device& device) {
  if (!is_supported_ || has_pending_fence()) return;
  remove_destroyed_contexts();
  const auto record_in = [&](OtherContext& other) {
    return record_event(other.event, other.context.handle);
  };
  if (record_event(event_, device.get_context()) &&
      std::ranges::all_of(other_contexts_, record_in)) {
    pending_epoch_ = current_epoch_++;
  }
}

void FenceTracker::wait(const driver::Device& device, HeapLock& lock, WaitMode mode) {
  remove_destroyed_contexts();
  // With the lock held, which keeps remove_context() from returning meanwhile.
  for (const OtherContext& other : other_contexts_) driver::synchronize(other.context.handle);

  const driver::ContextGuard scope(device);
  std::optional<driver::Event> event;
  const bool is_recorded = record_event(event, device.get_context());
  const Epoch epoch =
      current_epoch_++;  // Frees during the wait get the next epoch, and stay unfenced.
  const bool has_waited = is_recorded && try_driver_calls([&] {
                            std::optional<ScopedUnlock> unlock;
                            if (mode == WaitMode::kUnlocked) unlock.emplace(lock);
                            event->wait();
                            return true;
                          });
  // The lock stays held: it is all that keeps a capture from starting during this call.
  if (!has_waited) driver::synchronize(device.get_context());
  completed_epoch_ = std::max(completed_epoch_, epoch);
}

void FenceTracker::add_context(driver::Context context) {
  remove_destroyed_contexts();
  if (has_context(context.handle)) return;
  other_contexts_.push_back({context, {}});
  pending_epoch_ = completed_epoch_;  // The pending fence does not cover `context`.
}

bool FenceTracker::has_context(CUctx_st* handle) const {
  return std::ranges::any_of(other_contexts_, [&](const OtherContext& other) {
    return other.context.handle == handle && other.context.is_alive();
  });
}

void FenceTracker::remove_context(CUctx_st* handle) {
  remove_destroyed_contexts();
  other_contexts_.remove_if([&](const OtherContext& other) {
    if (other.context.handle != handle) return false;
    try_driver_calls([&] { return driver::synchronize(handle), true; });
    return true;
  });
}

// Without the preload library, a context is destroyed with no notice.
void FenceTracker::remove_destroyed_contexts() {
  other_contexts_.remove_if([](OtherContext& other) {
    if (other.context.is_alive()) return false;
    if (other.event) other.event->abandon();
    return true;
  });
}

void FenceTracker::recover_from_reset() {
  if (event_) event_->abandon();
  event_.reset();
  pending_epoch_ = completed_epoch_;
  if (other_contexts_.empty()) completed_epoch_ = current_epoch_++;
}

}  // namespace snugfit

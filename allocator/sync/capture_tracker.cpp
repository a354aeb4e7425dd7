#include "allocator/sync/capture_tracker.h"

namespace snugfit {

void CaptureTracker::begin_external_capture() {
  // PyTorch announces its own capture first, and that graph is gone when its pool is released.
  if (++external_count_ > 1 || announced_count_ == 0) has_external_graphs_ = true;
  notify_listeners();
}

void CaptureTracker::end_external_capture() {
  --external_count_;
  notify_listeners();
}

void CaptureTracker::notify_listeners() {
  const MutexLock lock(mutex_);
  for (Listener* listener : listeners_) listener->on_captures_changed();
}

void CaptureTracker::add_listener(Listener& listener) {
  const MutexLock lock(mutex_);
  listener.on_captures_changed();
  listeners_.push_back(&listener);
}

void CaptureTracker::remove_listener(Listener& listener) {
  const MutexLock lock(mutex_);
  std::erase(listeners_, &listener);
}

}  // namespace snugfit

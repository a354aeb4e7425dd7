// Whether one heap must avoid the calls that invalidate a capture: recording a fence, querying an
// event, waiting and releasing.
#pragma once

#include <atomic>

#include "allocator/driver/device.h"
#include "allocator/sync/capture_tracker.h"

namespace snugfit {

class CaptureState {
 public:
  CaptureState(const CaptureTracker& tracker, const driver::Device& device)
      : tracker_(tracker), device_(device) {}

  bool may_be_capturing() const { return tracker_.is_capture_open() || is_resetting_; }
  // Also asks the driver about `stream`, whose capture may not have been reported.
  bool may_be_capturing(Stream stream) const {
    return may_be_capturing() || device_.may_be_capturing(stream);
  }
  // A reset of the heap's own device forbids the same calls.
  void set_is_resetting(bool is_resetting) { is_resetting_ = is_resetting; }

 private:
  const CaptureTracker& tracker_;
  const driver::Device& device_;
  std::atomic<bool> is_resetting_ = false;
};

}  // namespace snugfit

// The background thread that runs each heap's scan for idle pages.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <thread>

#include "allocator/common/mutex.h"

namespace snugfit {

class ReleaseThread {
 public:
  // Takes the current time, and returns the time until the next call.
  using Scan = std::function<std::chrono::milliseconds(std::chrono::milliseconds)>;

  explicit ReleaseThread(Scan scan) : scan_(std::move(scan)) {}
  ~ReleaseThread();
  ReleaseThread(const ReleaseThread&) = delete;
  ReleaseThread& operator=(const ReleaseThread&) = delete;

  // Returns whether this call has started the thread. Does nothing after stop().
  bool try_start();
  // Gives up after a timeout: the thread may be blocked on a device that never becomes idle, and
  // the process must still exit.
  void stop();

 private:
  void run();

  Scan scan_;
  std::thread thread_;
  std::condition_variable state_changed_;
  Mutex mutex_;
  bool is_running_ SNUGFIT_GUARDED_BY(mutex_) = false;
  bool is_stopping_ SNUGFIT_GUARDED_BY(mutex_) = false;
};

}  // namespace snugfit

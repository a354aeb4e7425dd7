// Repeats a task on a background thread, with exponential backoff.
#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace snugfit::ipc {

// Stops when it is destroyed, and at exit before the driver shuts down.
class Poller {
 public:
  // `task` returns whether it must run again, and must not throw.
  explicit Poller(std::function<bool()> task);
  ~Poller();
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;

  // Schedules `task`, and resets the backoff.
  void schedule();

 private:
  struct State;

  std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace snugfit::ipc

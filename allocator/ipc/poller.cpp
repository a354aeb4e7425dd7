#include "allocator/ipc/poller.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "allocator/common/thread.h"

namespace snugfit::ipc {

struct Poller::State {
  static constexpr std::chrono::milliseconds kMinInterval{5};
  static constexpr std::chrono::milliseconds kMaxInterval{250};
  // The task may be blocked by a device that never finishes, and the process must still exit.
  static constexpr std::chrono::seconds kStopTimeout{2};

  void run(const std::function<bool()>& task) {
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [&] { return is_scheduled || is_stopping; });
      const std::chrono::milliseconds timeout = interval;
      changed.wait_for(lock, timeout, [&] { return is_stopping || interval < timeout; });
      if (is_stopping) break;
      interval = std::min(2 * interval, kMaxInterval);
      is_scheduled = false;
      lock.unlock();
      const bool must_repeat = task();
      lock.lock();
      is_scheduled = is_scheduled || must_repeat;
    }
    has_stopped = true;
    changed.notify_all();
  }

  void stop() {
    std::unique_lock lock(mutex);
    is_stopping = true;
    changed.notify_all();
    changed.wait_for(lock, kStopTimeout, [&] { return has_stopped; });
  }

  const pid_t process_id = getpid();
  std::mutex mutex;  // Guards the rest.
  std::condition_variable changed;
  std::chrono::milliseconds interval = kMinInterval;
  bool is_scheduled = false;
  bool is_stopping = false;
  bool has_stopped = false;
};

Poller::Poller(std::function<bool()> task)
    : state_(std::make_shared<State>()),
      thread_(start_background_thread(
          "snugfit-import", [state = state_, task = std::move(task)] { state->run(task); })) {
  // Registered after the driver's exit handlers, so it runs before them.
  on_exit(
      [](int /*status*/, void* argument) {
        using Reference = std::weak_ptr<State>;
        const std::unique_ptr<Reference> reference(static_cast<Reference*>(argument));
        const std::shared_ptr<State> state = reference->lock();
        if (state != nullptr && state->process_id == getpid()) state->stop();
      },
      new std::weak_ptr<State>(state_));
}

Poller::~Poller() {
  state_->stop();
  thread_.join();
}

void Poller::schedule() {
  const std::scoped_lock lock(state_->mutex);
  state_->is_scheduled = true;
  state_->interval = State::kMinInterval;
  state_->changed.notify_all();
}

}  // namespace snugfit::ipc

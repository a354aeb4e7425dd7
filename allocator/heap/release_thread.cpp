#include "allocator/heap/release_thread.h"

#include <format>
#include <system_error>

#include "allocator/common/log.h"
#include "allocator/common/thread.h"

namespace snugfit {

ReleaseThread::~ReleaseThread() {
  stop();
  if (thread_.joinable()) thread_.join();
}

bool ReleaseThread::try_start() {
  const MutexLock lock(mutex_);
  if (is_running_ || is_stopping_) return false;
  try {
    thread_ = start_background_thread("snugfit-idle", [this] { run(); });
  } catch (const std::system_error& error) {
    log(LogLevel::kWarning,
        std::format("idle release is disabled, since its thread failed to start: {}",
                    error.what()));
    return false;
  }
  return is_running_ = true;
}

void ReleaseThread::stop() {
  constexpr std::chrono::seconds kStopTimeout(2);
  MutexLock lock(mutex_);
  is_stopping_ = true;
  state_changed_.notify_all();
  const bool has_stopped = state_changed_.wait_for(
      lock, kStopTimeout, [this]() SNUGFIT_REQUIRES(mutex_) { return !is_running_; });
  if (has_stopped && thread_.joinable()) thread_.join();
}

void ReleaseThread::run() {
  MutexLock lock(mutex_);
  const auto is_stopping = [this]() SNUGFIT_REQUIRES(mutex_) { return is_stopping_; };
  for (std::chrono::milliseconds delay(50); !state_changed_.wait_for(lock, delay, is_stopping);) {
    lock.unlock();
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    delay = scan_(std::chrono::floor<std::chrono::milliseconds>(now));
    lock.lock();
  }
  is_running_ = false;
  state_changed_.notify_all();
}

}  // namespace snugfit

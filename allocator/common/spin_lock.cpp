#include "allocator/common/spin_lock.h"

#include <thread>

#include "allocator/common/errors.h"

namespace snugfit {

bool SpinLock::lock_until(Clock::time_point deadline) {
  constexpr unsigned kFirstYieldAttempt = 200;
  constexpr unsigned kFirstSleepAttempt = kFirstYieldAttempt + 50;
  for (unsigned attempt = 0;; ++attempt) {
    State state = state_.load(std::memory_order_relaxed);
    if (state == State::kReadOnly || state == State::kPoisoned) throw UseAfterForkError();
    if (state == State::kUnlocked &&
        state_.compare_exchange_weak(state, State::kLocked, std::memory_order_acquire)) {
      return true;
    }
    if (attempt >= kFirstSleepAttempt) {
      if (Clock::now() >= deadline) return false;
      // The owner is probably in a driver call.
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    } else if (attempt >= kFirstYieldAttempt) {
      std::this_thread::yield();
    }
  }
}

}  // namespace snugfit

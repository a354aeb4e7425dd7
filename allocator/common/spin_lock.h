// A heap's lock. It is usually held for nanoseconds, so unlocking is a plain store and waiters
// poll.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>

#include "allocator/common/thread_annotations.h"

namespace snugfit {

class SNUGFIT_CAPABILITY SpinLock {
 public:
  // Throws UseAfterForkError once disable_after_fork() has run.
  void lock() SNUGFIT_ACQUIRE() SNUGFIT_NO_THREAD_SAFETY_ANALYSIS {
    State expected = State::kUnlocked;
    if (!state_.compare_exchange_strong(expected, State::kLocked, std::memory_order_acquire))
        [[unlikely]] {
      lock_until(Clock::time_point::max());
    }
  }
  bool try_lock_for(std::chrono::milliseconds timeout) SNUGFIT_TRY_ACQUIRE(true) {
    return lock_until(Clock::now() + timeout);
  }
  void unlock() SNUGFIT_RELEASE() SNUGFIT_NO_THREAD_SAFETY_ANALYSIS {
    state_.store(State::kUnlocked, std::memory_order_release);
  }

  // For a forked child. The guarded data stays readable unless a thread held the lock at the fork.
  void disable_after_fork() {
    const bool is_consistent = state_ == State::kUnlocked || state_ == State::kReadOnly;
    state_.store(is_consistent ? State::kReadOnly : State::kPoisoned);
  }
  bool is_read_only() const { return state_ == State::kReadOnly; }

 private:
  using Clock = std::chrono::steady_clock;
  // NOLINTNEXTLINE(performance-enum-size): a full word needs no partial-register operation.
  enum class State : std::uint32_t { kUnlocked, kLocked, kReadOnly, kPoisoned };

  bool lock_until(Clock::time_point deadline);

  std::atomic<State> state_ = State::kUnlocked;
};

// Every function that can release a heap's lock takes this as a parameter. After such a call, any
// state may have changed, except that a pinned StreamCache and its pool still exist.
class SNUGFIT_SCOPED_CAPABILITY HeapLock : public std::unique_lock<SpinLock> {
 public:
  explicit HeapLock(SpinLock& mutex) SNUGFIT_ACQUIRE(mutex) : unique_lock(mutex) {}
  HeapLock(SpinLock& mutex, std::adopt_lock_t tag) SNUGFIT_REQUIRES(mutex)
      : unique_lock(mutex, tag) {}
  ~HeapLock() SNUGFIT_RELEASE() {}
};

// For methods that need no driver, and so also work in a forked child.
class SNUGFIT_SCOPED_CAPABILITY HeapReadLock {
 public:
  explicit HeapReadLock(SpinLock& mutex) SNUGFIT_ACQUIRE(mutex) : lock_(mutex, std::defer_lock) {
    if (!mutex.is_read_only()) lock_.lock();
  }
  ~HeapReadLock() SNUGFIT_RELEASE() {}

 private:
  std::unique_lock<SpinLock> lock_;
};

class ScopedUnlock {
 public:
  explicit ScopedUnlock(HeapLock& lock) : lock_(lock) { lock_.unlock(); }
  ~ScopedUnlock() { lock_.lock(); }
  ScopedUnlock(const ScopedUnlock&) = delete;
  ScopedUnlock& operator=(const ScopedUnlock&) = delete;

 private:
  HeapLock& lock_;
};

}  // namespace snugfit

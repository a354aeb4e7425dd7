// The adapter in a forked child, which may inspect the allocator but not use CUDA.
#pragma once

#include <memory>
#include <mutex>

#include "allocator/allocator.h"

namespace snugfit::adapter {

// Runs `call` and ignores UseAfterForkError. For operations that succeed in a forked child under
// PyTorch's allocator.
template <typename Call>
void ignore_after_fork(const Call& call) {
  try {
    call();
  } catch (const UseAfterForkError&) {
    return;
  }
}

// If another thread held `mutex` at the fork, that thread does not exist in the child and may have
// left `guarded` inconsistent, so all are reinitialized and the old values are leaked. Locking
// before the fork instead could deadlock, since these mutexes are also taken under a heap's lock.
template <typename... Guarded>
void reset_if_locked(std::mutex& mutex, Guarded&... guarded) {
  if (mutex.try_lock()) return mutex.unlock();
  std::construct_at(&mutex);
  (std::construct_at(&guarded), ...);
}

}  // namespace snugfit::adapter

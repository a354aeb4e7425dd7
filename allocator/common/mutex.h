// std::mutex with thread-safety annotations, which libstdc++ lacks.
#pragma once

#include <mutex>

#include "allocator/common/thread_annotations.h"

namespace snugfit {

class SNUGFIT_CAPABILITY Mutex : public std::mutex {};

class SNUGFIT_SCOPED_CAPABILITY MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) SNUGFIT_ACQUIRE(mutex) : unique_lock(mutex) {}
  ~MutexLock() SNUGFIT_RELEASE() {}
};

}  // namespace snugfit

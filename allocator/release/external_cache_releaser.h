// Releases the preload library's cache of other libraries' freed memory, if there is one.
#pragma once

#include "allocator/common/heap_types.h"
#include "allocator/common/spin_lock.h"
#include "allocator/sync/capture_state.h"

namespace snugfit {

class ExternalCacheReleaser {
 public:
  explicit ExternalCacheReleaser(const CaptureState& captures) : captures_(captures) {}

  void set_cache(ExternalCache& cache) { cache_ = &cache; }

  // Returns whether any memory was released.
  bool release_all(HeapLock& lock) const {
    ExternalCache* cache = find_releasable_cache();
    if (cache == nullptr) return false;
    const ScopedUnlock unlock(lock);
    return cache->release_all();
  }

  void release_idle(HeapLock& lock, std::chrono::milliseconds now) const {
    ExternalCache* cache = find_releasable_cache();
    if (cache == nullptr) return;
    const ScopedUnlock unlock(lock);
    cache->release_idle(now);
  }

 private:
  ExternalCache* find_releasable_cache() const {
    return captures_.may_be_capturing() ? nullptr : cache_;
  }

  const CaptureState& captures_;
  ExternalCache* cache_ = nullptr;
};

}  // namespace snugfit

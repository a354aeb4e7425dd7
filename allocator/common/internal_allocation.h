#pragma once

#include "allocator/common/export.h"

namespace snugfit {

// Marks the CUDA calls through which a heap allocates or frees a segment. The preload library
// forwards them at once, since the heap counts and caches that memory itself.
class SNUGFIT_EXPORT ScopedInternalAllocation {
 public:
  ScopedInternalAllocation();
  ~ScopedInternalAllocation();
  ScopedInternalAllocation(const ScopedInternalAllocation&) = delete;
  ScopedInternalAllocation& operator=(const ScopedInternalAllocation&) = delete;

  static bool is_active_on_this_thread();
};

}  // namespace snugfit

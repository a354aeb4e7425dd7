#pragma once

#include "allocator/heap.h"

namespace snugfit::test {

// An ExternalCache that is always empty.
inline ExternalCache& get_null_external_cache() {
  struct NullExternalCache final : ExternalCache {
    bool release_all() noexcept override { return false; }
    void release_idle(std::chrono::milliseconds /*now*/) noexcept override {}
  };
  static NullExternalCache cache;
  return cache;
}

}  // namespace snugfit::test

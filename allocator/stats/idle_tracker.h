// Measures how long much reserved memory stays unused, so that the exit summary can suggest
// idle_release.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "allocator/common/units.h"
#include "allocator/stats/statistics.h"

namespace snugfit {

class IdleTracker {
 public:
  // `idle_bytes` were reserved and unused for all the time since the last call.
  void add_sample(std::chrono::milliseconds now, std::size_t idle_bytes, std::size_t device_bytes,
                  LifetimeStats& lifetime) {
    if (!period_start_ || idle_bytes < std::min(kGiB, device_bytes / 4)) {
      period_start_ = now;
      min_idle_bytes_ = SIZE_MAX;
      return;
    }
    min_idle_bytes_ = std::min(min_idle_bytes_, idle_bytes);
    if (now - *period_start_ <= lifetime.longest_idle) return;
    lifetime.longest_idle = now - *period_start_;
    lifetime.longest_idle_bytes = min_idle_bytes_;
  }

 private:
  std::optional<std::chrono::milliseconds> period_start_;
  std::size_t min_idle_bytes_ = SIZE_MAX;
};

}  // namespace snugfit

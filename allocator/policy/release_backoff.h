// Bounds the driver time that idle release costs a program which reacquires the released memory.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "allocator/common/units.h"

namespace snugfit {

// Each reacquisition pauses the release for 2,000 times its cost. So releasing and reacquiring take
// at most 0.05% of the time, and the release resumes when the program's behavior changes.
class ReleaseBackoff {
 public:
  using Duration = std::chrono::milliseconds;

  // `cumulative_cost` is the time to release and reacquire all the memory ever reserved.
  void add_sample(Duration now, std::size_t reserved_bytes,
                  std::chrono::microseconds cumulative_cost) {
    const std::size_t previous_bytes = std::exchange(reserved_bytes_, reserved_bytes);
    const std::size_t growth_bytes = saturating_sub(reserved_bytes, previous_bytes);
    const std::chrono::microseconds cost =
        cumulative_cost - std::exchange(cumulative_cost_, cumulative_cost);
    const std::size_t reacquired_bytes = std::min(growth_bytes, released_bytes_);
    if (reacquired_bytes == 0 || cost.count() <= 0) return;
    released_bytes_ -= reacquired_bytes;
    const double fraction =
        static_cast<double>(reacquired_bytes) / static_cast<double>(growth_bytes);
    paused_until_ =
        std::max(paused_until_, now) + std::chrono::ceil<Duration>(2000 * fraction * cost);
  }

  void record_release(std::size_t bytes) {
    released_bytes_ += bytes;
    reserved_bytes_ = saturating_sub(reserved_bytes_, bytes);
  }

  bool is_paused(Duration now) const { return now < paused_until_; }

 private:
  std::size_t reserved_bytes_ = 0;
  std::size_t released_bytes_ = 0;  // And not yet reacquired.
  std::chrono::microseconds cumulative_cost_{0};
  Duration paused_until_{0};
};

}  // namespace snugfit

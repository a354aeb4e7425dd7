// Detects that a spike in demand has ended, even if its pages never become idle.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <deque>
#include <optional>

#include "allocator/common/units.h"

namespace snugfit {

// After a spike, a loop spreads over the spike's pages instead of remapping. Each page is then used
// part of the time, and only the peak of the active bytes shows the excess.
class PeakDemandTracker {
 public:
  using Duration = std::chrono::milliseconds;

  // `recent_peak_bytes` is the peak since the last call. A spike has ended after `delay`: half of
  // that to leave the sliding window, and half for the demand to be steady.
  void add_sample(Duration now, Duration delay, std::size_t recent_peak_bytes,
                  std::size_t reserved_bytes) {
    while (!peaks_.empty() && peaks_.back().bytes <= recent_peak_bytes) peaks_.pop_back();
    peaks_.push_back({now, recent_peak_bytes});
    while (now - peaks_.front().time > delay / 2) peaks_.pop_front();
    if (recent_peak_bytes >= max_demand_) {
      max_demand_ = recent_peak_bytes;
      waste_bytes_ = saturating_sub(reserved_bytes, recent_peak_bytes);
    }
    if (std::max(get_demand(), steady_sample_.bytes) -
            std::min(get_demand(), steady_sample_.bytes) >
        kMinDemandChange) {
      steady_sample_ = {now, get_demand()};
    }
    is_steady_ = now - steady_sample_.time >= delay / 2;
  }

  // The reserved bytes that suffice now. Returned once for each fall in demand, since a pool that
  // grows again needs more.
  std::optional<std::size_t> take_trim_target_bytes() {
    if (!is_steady_ || get_demand() + 2 * kMinDemandChange > max_demand_) return {};
    max_demand_ = get_demand();
    return get_demand() + waste_bytes_;
  }

 private:
  static constexpr std::size_t kMinDemandChange = 64 * kMiB;

  struct Sample {
    Duration time{};
    std::size_t bytes = 0;
  };

  std::size_t get_demand() const { return peaks_.front().bytes; }

  std::deque<Sample> peaks_;  // Sliding-window maximum: ascending in time, descending in bytes.
  Sample steady_sample_;
  bool is_steady_ = false;
  std::size_t max_demand_ = 0;
  std::size_t waste_bytes_ = 0;  // Reserved minus active, when the demand was at its maximum.
};

}  // namespace snugfit

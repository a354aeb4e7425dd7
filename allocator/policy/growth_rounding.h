// Rounds up request sizes that grow steadily, as a KV cache does with each token.
#pragma once

#include <algorithm>
#include <bit>

#include "allocator/common/units.h"

namespace snugfit {

// A growing request never fits the free block that its predecessor left, so each would need a new
// alias. A rounded size fits for many steps. Only sizes near the growing one are rounded, by at
// most 1/32.
class GrowthRounding {
 public:
  std::size_t round_size(std::size_t size) const {
    return size - from_ < span_ ? (size + step_ - 1) & ~(step_ - 1) : size;
  }

  // Records a request that fit no free block. Returns true if `size` is the growing size.
  bool on_miss(std::size_t size) {
    if (size > last_ && size <= last_ + last_ / kGrowthDivisor) {
      confidence_ = std::min(confidence_ + 1, kMaxConfidence);
      last_ = size;
    } else if (size != last_ && --confidence_ < 0) {
      confidence_ = 0;
      last_ = size;
    }
    const bool is_confident = confidence_ >= kMinConfidence;
    step_ = std::max(kAlignment, std::bit_floor(last_ / kStepDivisor));
    from_ = last_ - step_ + 1;
    span_ = is_confident ? last_ / 2 : 0;
    return is_confident && size == last_;
  }

  void reset() { *this = {}; }

 private:
  static constexpr std::size_t kGrowthDivisor = 16;
  static constexpr std::size_t kStepDivisor = 32;
  static constexpr int kMinConfidence = 3;
  static constexpr int kMaxConfidence = 8;

  // Sizes in [from_, from_ + span_) are rounded up to a multiple of step_.
  std::size_t from_ = 0;
  std::size_t span_ = 0;
  std::size_t step_ = 0;
  std::size_t last_ = 0;
  int confidence_ = 0;
};

}  // namespace snugfit

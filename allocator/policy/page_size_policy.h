// Chooses the page size for new physical memory.
#pragma once

#include <algorithm>

#include "allocator/common/units.h"

namespace snugfit {

// Driver time is proportional to the page count, and the waste in partly used pages to the page
// size. So pages are large for large requests of a large job, and shrink as the device fills.
class PageSizePolicy {
 public:
  // Every page has the minimum size, `granularity`.
  explicit PageSizePolicy(std::size_t granularity)
      : granularity_(granularity), min_size_(granularity), max_size_(granularity) {}

  // For a pool with `reserved_bytes` that can grow by `available_bytes`, after `allocation_count`
  // allocations.
  PageSizePolicy(std::size_t granularity, std::size_t available_bytes, std::size_t reserved_bytes,
                 std::uint64_t allocation_count)
      : granularity_(granularity),
        min_size_(round_to_granularity(std::clamp(available_bytes / 6000, 4 * kMiB, 16 * kMiB))),
        max_size_(min_size_) {
    // After this many allocations, the driver time that large pages save is negligible.
    if (allocation_count > 1'000'000) return;
    const std::size_t max_page_size =
        std::min({8 * kMiB + reserved_bytes / 64, available_bytes / 1024, 64 * kMiB});
    max_size_ = std::max(min_size_, round_to_granularity(max_page_size));
  }

  // Growing in smaller steps would cost a driver call for little memory.
  std::size_t get_min_growth_bytes() const { return round_down(min_size_ / 2, granularity_); }

  // The page size for `bytes` of new memory. The last page may be smaller.
  std::size_t get_page_size(std::size_t bytes) const {
    constexpr std::size_t kPagesPerRequest = 4;
    const std::size_t target_size = std::clamp(bytes / kPagesPerRequest, min_size_, max_size_);
    const std::size_t count = std::max<std::size_t>(1, (bytes + target_size / 2) / target_size);
    return round_up((bytes + count - 1) / count, granularity_);
  }

  std::size_t get_page_count(std::size_t bytes) const {
    return bytes == 0 ? 0 : (bytes - 1) / get_page_size(bytes) + 1;
  }

 private:
  std::size_t round_to_granularity(std::size_t bytes) const {
    return std::max(granularity_, round_down(bytes, granularity_));
  }

  std::size_t granularity_;
  std::size_t min_size_;
  std::size_t max_size_;
};

}  // namespace snugfit

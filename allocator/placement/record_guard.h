// Reserves Block records before an operation changes anything, so that it cannot fail halfway.
#pragma once

#include <cassert>

#include "allocator/placement/block.h"

namespace snugfit {

// Must not be alive while the heap's lock is released, since other threads would use its records.
class RecordGuard {
 public:
  // Enough to map a range, and to split a block or a slab from it.
  static constexpr std::size_t kDefaultCount = 8;

  // Throws std::bad_alloc.
  explicit RecordGuard(BlockRecordPool& records, std::size_t count = kDefaultCount)
      : records_(records), max_used_count_(records.get_used_count() + count) {
    records.reserve(count);
  }
  ~RecordGuard() { assert(records_.get_used_count() <= max_used_count_); }
  RecordGuard(const RecordGuard&) = delete;
  RecordGuard& operator=(const RecordGuard&) = delete;

 private:
  [[maybe_unused]] const BlockRecordPool& records_;
  [[maybe_unused]] std::size_t max_used_count_;
};

}  // namespace snugfit

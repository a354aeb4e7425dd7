#include "allocator/placement/address_table.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace snugfit {

void AddressTable::reserve(std::size_t count) {
  constexpr std::size_t kMinBucketCount = 4096;
  const std::size_t bucket_count = std::max(kMinBucketCount, 2 * count);
  if (bucket_count <= buckets_.size()) return;
  const auto old_buckets =
      std::exchange(buckets_, std::vector<Block*>(std::bit_ceil(bucket_count)));
  shift_ = 64 - static_cast<unsigned>(std::countr_zero(buckets_.size()));
  for (Block* block : old_buckets) {
    while (block != nullptr) insert(std::exchange(block, block->list_prev));
  }
}

}  // namespace snugfit

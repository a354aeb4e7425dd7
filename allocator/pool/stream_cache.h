// The free memory of one pool that one stream may reuse without synchronization.
#pragma once

#include "allocator/placement/free_list.h"
#include "allocator/placement/size_class_cache.h"

namespace snugfit {

class Pool;
struct StreamCache;

struct StreamFreeList : FreeList {
  StreamFreeList(StreamCache& owner, BlockRecordPool& records, SizeCategory category,
                 CountAndBytesStats* split_stats)
      : FreeList(records, category, split_stats), cache(owner) {}

  StreamCache& cache;
};

struct StreamCache {
  StreamCache(Pool& owner, Stream cache_stream, BlockRecordPool& records,
              CountAndBytesStats* split_stats)
      : pool(owner),
        stream(cache_stream),
        small(*this, records, kSmall, split_stats),
        large(*this, records, kLarge, split_stats) {}

  std::size_t get_free_bytes() const { return small.get_free_bytes() + large.get_free_bytes(); }

  Pool& pool;
  Stream stream;
  SizeClassCache size_class_cache;  // Of blocks from `small`.
  StreamFreeList small;
  StreamFreeList large;

  std::size_t deferred_block_count = 0;
  // Allocations until the next poll of its deferred blocks, and consecutive polls that freed none.
  unsigned polls_to_skip = 0;
  unsigned empty_poll_count = 0;
  // Received from other streams since this cache last transferred memory to them.
  std::size_t transferred_bytes = 0;
  // Its remapped blocks, which lie in no region, and the threads that use it without the lock.
  unsigned pin_count = 0;
};

inline StreamCache& get_owning_cache(const Block* block) {
  return static_cast<StreamFreeList*>(block->owner)->cache;
}

// Keeps a cache and its pool from being destroyed while the heap's lock is released.
class ScopedCachePin {
 public:
  explicit ScopedCachePin(StreamCache& cache) : cache_(cache) { ++cache_.pin_count; }
  ~ScopedCachePin() { --cache_.pin_count; }
  ScopedCachePin(const ScopedCachePin&) = delete;
  ScopedCachePin& operator=(const ScopedCachePin&) = delete;

 private:
  StreamCache& cache_;
};

}  // namespace snugfit

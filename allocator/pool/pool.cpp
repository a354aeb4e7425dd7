#include "allocator/pool/pool.h"

#include <unordered_set>

#include "allocator/placement/record_guard.h"

namespace snugfit {

Pool::Pool(BlockRecordPool& records, HeapAccounting& accounting, PoolRole role, PoolId id,
           CountAndBytesStats* split_stats)
    : records_(records),
      accounting_(accounting),
      role_(role),
      id_(id),
      split_stats_(split_stats),
      shared_cache_(*this, nullptr, records, split_stats) {}

Block* Pool::try_allocate(StreamCache& cache, std::size_t size) {
  if (size <= SizeClassCache::kMaxSize) {
    if (Block* cached = cache.size_class_cache.pop(size)) return cached;
  }
  const RecordGuard guard(records_, 1);
  return allocate_from_free_list(cache, size);
}

Extent Pool::find_whole_units(const Block* first, const Block* last) const {
  const bool spans_whole_region = first->prev == last->next;
  return spans_whole_region ? Extent{first->address, last->end()} : Extent{};
}

bool Pool::has_releasable_memory() {
  if (is_retained()) return false;
  bool is_found = false;
  for_each_cache([&](StreamCache& cache) {
    coalesce_free_blocks(cache);
    for (const FreeList* free_list : {&cache.small, &cache.large}) {
      free_list->get_index().for_each_descending(kMiB, [&](const Block* free_block) {
        is_found = is_found || !find_releasable_range(free_block, free_block->extent()).empty();
        return !is_found;
      });
    }
  });
  return is_found;
}

StreamCache& Pool::get_or_create_cache(Stream stream) {
  if (const auto entry = caches_.find(stream); entry != caches_.end()) return *entry->second;
  remove_unused_caches();
  auto cache = std::make_unique<StreamCache>(*this, stream, records_, split_stats_);
  return *caches_.emplace(stream, std::move(cache)).first->second;
}

// Runs only when the count has doubled, so that its cost is amortized.
void Pool::remove_unused_caches() {
  constexpr std::size_t kMinCacheCount = 64;
  if (caches_.size() < kMinCacheCount + 2 * cache_count_after_removal_) return;
  std::unordered_set<const StreamCache*> owners;
  for_each_block([&](const Block* block) {
    if (block->state != BlockState::kUnmapped) owners.insert(&get_owning_cache(block));
  });
  std::erase_if(caches_, [&](const auto& entry) {
    return entry.second->pin_count == 0 && !owners.contains(entry.second.get());
  });
  cache_count_after_removal_ = caches_.size();
}

}  // namespace snugfit

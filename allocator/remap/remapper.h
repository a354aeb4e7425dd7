// Serves a request that fits no free block: from several free blocks mapped contiguously at an
// alias, from new pages, or from both.
#pragma once

#include <vector>

#include "allocator/common/options.h"
#include "allocator/policy/growth_rounding.h"
#include "allocator/policy/remap_budget.h"
#include "allocator/pool/page_pool.h"
#include "allocator/release/release_queue.h"

namespace snugfit {

// Each allocating method returns a live block, or null with the heap unchanged. `cache` must belong
// to the default page pool.
class Remapper {
 public:
  Remapper(const Options& options, BlockRecordPool& records, HeapAccounting& accounting,
           AliasCache& aliases, const FenceTracker& fences, const GraphReferences& references,
           GrowthRounding& growth_rounding, ReleaseQueue& releases);

  Block* allocate(StreamCache& cache, std::size_t size, GrowthMode mode);
  // Uses the pages of `host_cache` for the bytes that the device cannot provide.
  Block* allocate_with_host_pages(StreamCache& cache, StreamCache& host_cache, std::size_t size);

 private:
  Block* collect_candidates(StreamCache& cache, std::size_t size, GrowthMode mode);
  void add_host_candidates(StreamCache& host_cache, std::size_t bytes);
  std::size_t update_plan(std::size_t size);
  std::size_t count_planned_mappings() const;
  Block* try_reuse_alias(std::size_t size);
  Block* try_grow_and_remap(StreamCache& cache, std::size_t size, std::size_t missing_bytes,
                            GrowthMode mode);
  Block* try_create_alias(std::size_t size);
  Block* build_remapped_block(Address address, std::size_t size);
  Block* allocate_prefix(Block* free_block, std::size_t size);

  const Options& options_;
  BlockRecordPool& records_;
  HeapAccounting& accounting_;
  AliasCache& aliases_;
  const FenceTracker& fences_;
  const GraphReferences& references_;
  GrowthRounding& growth_rounding_;
  ReleaseQueue& releases_;
  RemapBudget budget_;
  // Scratch space for the current request.
  std::vector<RemapCandidate> candidates_;
  std::vector<RemapSlice> slices_;
};

}  // namespace snugfit

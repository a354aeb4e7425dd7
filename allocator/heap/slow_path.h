// Serves one request that its stream's cache cannot, by the cheapest stage that succeeds.
#pragma once

#include "allocator/pool/cross_stream_reuse.h"
#include "allocator/release/external_cache_releaser.h"
#include "allocator/release/reclaimer.h"
#include "allocator/remap/host_spiller.h"

namespace snugfit {

// run_stages() lists the stages in order. Each try_ method returns a live block, or null to go on
// to the next stage.
class SlowPathAllocator {
 public:
  struct Dependencies {
    const Options& options;
    const FreeMemoryCallback& free_memory_callback;
    const driver::Device& device;
    BlockRecordPool& records;
    HeapAccounting& accounting;
    FenceTracker& fences;
    const CaptureState& captures;
    const GraphReferences& references;
    PoolRegistry& pools;
    BlockRecycler& recycler;
    CrossStreamReuse& cross_stream_reuse;
    PageQuarantine& quarantine;
    Reclaimer& reclaimer;
    const ExternalCacheReleaser& external_cache;
    Remapper& remapper;
    HostSpiller& spiller;
  };

  // Several stages release `lock`, so `cache` must be pinned.
  SlowPathAllocator(const Dependencies& dependencies, HeapLock& lock, StreamCache& cache,
                    std::size_t size);

  // A live block of at least the requested size, or null when every stage has failed.
  Block* allocate();

 private:
  Block* run_stages();
  Block* try_reuse_cached();
  Block* try_free_memory_callback();
  Block* try_grow_or_remap(GrowthMode mode);
  Block* try_all_streams();
  Block* try_outside_slabs();
  Block* try_use_on_oom_pools();
  Block* try_synchronize_and_release(WaitMode mode);
  Block* try_ignore_split_limit();
  Block* try_spill_to_host();

  Block* try_own_cache();
  Block* try_large_free_list();
  bool exceeds_capacity() const;
  bool can_release_help() const;
  std::size_t compute_overhead_bytes() const;
  bool is_capturing() const { return deps_.captures.may_be_capturing(cache_.stream); }
  bool needs_slab() const { return page_pool_ != nullptr && page_pool_->needs_slab(size_); }

  const Dependencies& deps_;
  Counters& counters_;
  HeapLock& lock_;
  StreamCache& cache_;
  Pool& pool_;
  PagePool* page_pool_;  // `pool_` if that is the default page pool, and otherwise null.
  std::size_t size_;
  ReferencedMemory referenced_memory_ = ReferencedMemory::kKeep;
};

}  // namespace snugfit

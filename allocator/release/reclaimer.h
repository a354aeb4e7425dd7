// Synchronizes the device and returns idle memory to the driver, for every caller that needs that.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "allocator/pool/block_recycler.h"
#include "allocator/pool/pool_registry.h"
#include "allocator/release/page_quarantine.h"
#include "allocator/release/release_queue.h"

namespace snugfit {

// Which fenced, idle memory to release. Retained pools are never selected.
struct ReleaseSelection {
  std::function<bool(const Pool&)> includes_pool;
  ReferencedMemory referenced_memory = ReferencedMemory::kKeep;
  AliasSelection aliases = AliasSelection::kNone;
  std::size_t max_bytes = SIZE_MAX;  // For each pool. Rounded up to a whole page.
};

class Reclaimer {
 public:
  struct Dependencies {
    const Options& options;
    const driver::Device& device;
    BlockRecordPool& records;
    HeapAccounting& accounting;
    AliasCache& aliases;
    FenceTracker& fences;
    const CaptureState& captures;
    GraphReferences& references;
    PoolRegistry& pools;
    BlockRecycler& recycler;
    PageQuarantine& quarantine;
    ReleaseQueue& releases;
  };

  explicit Reclaimer(const Dependencies& dependencies);

  // Blocks until the work submitted before every free has completed, and frees the deferred blocks.
  // Not allowed during a capture, though one may have begun by the time it returns.
  void synchronize_device(HeapLock& lock, WaitMode mode);
  // Does not wait for the device, except in cudaFree. Not allowed during a capture.
  void release_idle_memory(HeapLock& lock, const ReleaseSelection& selection);
  // kAllUnused, unless that would unmap an alias that `mode` keeps for a graph.
  AliasSelection select_unused_aliases(ReferencedMemory mode) const;

  // Synchronizes if any memory is releasable, and releases all idle memory: of every pool, or of
  // `only_pool`. Does nothing during a capture.
  void empty_cache(HeapLock& lock, std::optional<PoolId> only_pool);
  // For another library's allocation. Waits for the device for at most `timeout`.
  void release_fenced_memory(HeapLock& lock, std::chrono::milliseconds timeout);
  // Before `cache` grows by about `size`: releases stale aliases, the free pages of unused pools,
  // and segments above the garbage collection threshold.
  void reclaim_before_growth(HeapLock& lock, StreamCache& cache, std::size_t size);
  // Destroys the private pools that are released and empty.
  void destroy_unused_pools(HeapLock& lock);

 private:
  void enqueue_idle_memory(const ReleaseSelection& selection);
  void enqueue_idle_memory(Pool& pool, ReferencedMemory mode, std::size_t max_bytes);
  bool has_pending_memory() const;
  bool poll_fence_until(HeapLock& lock, std::chrono::steady_clock::time_point deadline);
  void release_unused_pools(HeapLock& lock, const StreamCache& cache);
  std::size_t get_gc_threshold_bytes(std::size_t size) const;
  void collect_garbage(HeapLock& lock, const StreamCache& cache, std::size_t size);

  const Options& options_;
  const driver::Device& device_;
  BlockRecordPool& records_;
  HeapAccounting& accounting_;
  Counters& counters_;
  AliasCache& aliases_;
  FenceTracker& fences_;
  const CaptureState& captures_;
  GraphReferences& references_;
  PoolRegistry& pools_;
  BlockRecycler& recycler_;
  PageQuarantine& quarantine_;
  ReleaseQueue& releases_;
};

}  // namespace snugfit

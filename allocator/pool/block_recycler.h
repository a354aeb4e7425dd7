// Takes a freed block back to its free list: at once, or when the other streams that used it have
// finished.
#pragma once

#include "allocator/backing/alias_cache.h"
#include "allocator/common/options.h"
#include "allocator/pool/pool.h"
#include "allocator/sync/capture_state.h"
#include "allocator/sync/deferred_free_queue.h"

namespace snugfit {

class BlockRecycler {
 public:
  BlockRecycler(const Options& options, const driver::Device& device, BlockRecordPool& records,
                HeapAccounting& accounting, AliasCache& aliases, FenceTracker& fences,
                const CaptureState& captures);

  DeferredFreeQueue& get_deferred_queue() { return deferred_; }
  bool has_deferred_blocks() const { return !deferred_.empty(); }

  // Whether a caller that reports neither streams nor captures has allocated.
  bool has_untracked_callers() const { return has_untracked_callers_; }
  void set_has_untracked_callers() { has_untracked_callers_ = true; }

  // `block` was live, and has left the address table. Returns whether its free was deferred.
  bool free_block(Block* block) noexcept;
  // For a block in a segment that no longer exists: neither events nor fences apply to it.
  void discard_block(Block* block) noexcept;
  // The same for all the queued blocks of `pool`.
  void discard_deferred_blocks(const Pool& pool);

  // Frees the deferred blocks whose events and fence have completed. If `is_capturing`, it makes no
  // driver call.
  void process_completed(bool is_capturing);
  // The same, after polling the fence that some blocks may wait for. If they still do, it records a
  // fence when `is_miss`, or when they exceed the idle memory.
  void poll(bool is_capturing, bool is_miss);
  // poll() for an allocation from `cache`, with backoff while no block becomes free.
  void poll_with_backoff(StreamCache& cache);
  // Frees the pool's deferred blocks that only the streams of its capture used. A capture ends only
  // once its streams have joined, and the graphs of one pool replay one at a time.
  void on_capture_end(PoolId id);

 private:
  void return_to_free_list(Block* block) noexcept;
  void finish_deferred_free(Block* block) noexcept;
  void free_remapped_block(Block* block) noexcept;

  const Options& options_;
  const driver::Device& device_;
  BlockRecordPool& records_;
  HeapAccounting& accounting_;
  AliasCache& aliases_;
  FenceTracker& fences_;
  const CaptureState& captures_;
  DeferredFreeQueue deferred_;
  bool has_untracked_callers_ = false;
};

}  // namespace snugfit

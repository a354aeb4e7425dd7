// Memory that has left the free lists, and waits for the driver calls that release it.
#pragma once

#include <list>
#include <memory>

#include "allocator/backing/alias_cache.h"
#include "allocator/pool/pool.h"
#include "allocator/sync/capture_state.h"
#include "allocator/sync/graph_references.h"

namespace snugfit {

enum class AliasSelection : std::uint8_t { kNone, kStale, kAllUnused };

// A release that fails stays queued, and the next drain repeats it.
class ReleaseQueue {
 public:
  ReleaseQueue(const driver::Device& device, AliasCache& aliases, const FenceTracker& fences,
               const CaptureState& captures, GraphReferences& references);

  // Queues the whole pages or the segment within `range` of `free_block`, which no device work may
  // still use. Changes nothing when it throws.
  void enqueue_range(Block* free_block, Extent range);
  // Queues the selected aliases whose fence has completed.
  void enqueue_aliases(AliasSelection selection);
  bool has_pending_pages() const { return !page_releases_.empty(); }

  // Releases pages and aliases. Allowed during a capture.
  void drain_pages() noexcept;
  // The same with `lock` released, since cuMemUnmap may block until the device is idle.
  void drain_pages_unlocked(HeapLock& lock);
  bool is_draining_unlocked() const { return is_draining_unlocked_; }
  // Releases everything, except segments during a capture: cudaFree synchronizes the device.
  void drain(HeapLock& lock) noexcept;
  // The queued segments were destroyed by a device reset.
  void discard_segments() noexcept;

 private:
  using ReleaseList = std::list<std::unique_ptr<PendingRelease>>;

  const driver::Device& device_;
  AliasCache& aliases_;
  const FenceTracker& fences_;
  const CaptureState& captures_;
  GraphReferences& references_;
  ReleaseList page_releases_;
  ReleaseList segment_releases_;
  bool is_draining_unlocked_ = false;
};

}  // namespace snugfit

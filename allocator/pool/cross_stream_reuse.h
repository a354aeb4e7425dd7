// Transfers free memory between the streams of a pool: only once its fence has completed, and by
// way of the pool's shared cache.
#pragma once

#include "allocator/common/options.h"
#include "allocator/pool/page_pool.h"
#include "allocator/sync/capture_state.h"
#include "allocator/sync/graph_references.h"

namespace snugfit {

// Without hooks only transfer_all_free_blocks() does anything, since a fence would invalidate a
// capture that the heap cannot see. Nothing here blocks.
class CrossStreamReuse {
 public:
  CrossStreamReuse(const Options& options, const driver::Device& device, BlockRecordPool& records,
                   const Counters& counters, FenceTracker& fences, const CaptureState& captures,
                   GraphReferences& references);

  // Call it for each request on the slow path. A fence recorded at a change of stream, before the
  // new stream submits more work, completes soonest.
  void on_request(StreamCache& cache);

  // Transfers other streams' fenced memory to `cache`, if possible no more than a request of `size`
  // needs. Returns whether there was any.
  bool transfer_from_other_streams(StreamCache& cache, std::size_t size);
  // Allocates `size` bytes from an empty slab of the shared cache. Null if there is none.
  Block* allocate_from_shared_slab(PagePool& pool, StreamCache& cache, std::size_t size);
  // Transfers all the pool's fenced memory to `cache`, free blocks in slabs and segments included.
  void transfer_all_free_blocks(StreamCache& cache, ReferencedMemory mode);

 private:
  enum class TransferScope : std::uint8_t { kWorthTransferring, kAll };

  bool is_enabled(const Pool& pool) const {
    return options_.has_hooks && pool.get_role() == PoolRole::kDefault;
  }
  template <typename Finder>
  auto find_in_shared_cache(StreamCache& cache, const Finder& find) -> decltype(find());
  void transfer_to_shared_cache(StreamCache& cache, TransferScope scope, ReferencedMemory mode);
  void transfer_fenced_blocks(StreamCache& source, StreamCache& target, TransferScope scope,
                              ReferencedMemory mode);
  void request_fence_if_useful(StreamCache& cache);

  const Options& options_;
  const driver::Device& device_;
  BlockRecordPool& records_;
  const Counters& counters_;
  FenceTracker& fences_;
  const CaptureState& captures_;
  GraphReferences& references_;
  Stream last_stream_ = nullptr;
};

}  // namespace snugfit

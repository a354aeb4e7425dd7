#include "allocator/pool/cross_stream_reuse.h"

#include <utility>
#include <vector>

#include "allocator/placement/record_guard.h"

namespace snugfit {
namespace {

std::size_t count_free_bytes_in_other_streams(StreamCache& cache) {
  std::size_t bytes = 0;
  cache.pool.for_each_cache([&](const StreamCache& other) {
    if (&other != &cache && &other != &cache.pool.get_shared_cache())
      bytes += other.get_free_bytes();
  });
  return bytes;
}

}  // namespace

CrossStreamReuse::CrossStreamReuse(const Options& options, const driver::Device& device,
                                   BlockRecordPool& records, const Counters& counters,
                                   FenceTracker& fences, const CaptureState& captures,
                                   GraphReferences& references)
    : options_(options),
      device_(device),
      records_(records),
      counters_(counters),
      fences_(fences),
      captures_(captures),
      references_(references) {}

void CrossStreamReuse::on_request(StreamCache& cache) {
  // Streams that no longer miss have enough memory of their own, and need no fences.
  constexpr std::uint64_t kMaxSwitchesWithoutMiss = 256;
  if (std::exchange(last_stream_, cache.stream) == cache.stream || !is_enabled(cache.pool)) return;
  if (++cache.pool.transfer_state.switches_since_miss <= kMaxSwitchesWithoutMiss) {
    request_fence_if_useful(cache);
  }
}

void CrossStreamReuse::request_fence_if_useful(StreamCache& cache) {
  constexpr std::size_t kMinBytesForFence = 8 * kMiB;
  constexpr std::uint64_t kAllocationsBetweenFences = 32;
  TransferState& state = cache.pool.transfer_state;
  if (counters_.get_allocation_count() < state.next_fence_allocation_count ||
      count_free_bytes_in_other_streams(cache) < kMinBytesForFence) {
    return;
  }
  state.next_fence_allocation_count = counters_.get_allocation_count() + kAllocationsBetweenFences;
  if (captures_.may_be_capturing(cache.stream)) return;
  fences_.poll(device_);
  fences_.record_fence(device_);
}

// Calls `find`, and again after the other streams' fenced memory has moved to the shared cache.
template <typename Finder>
auto CrossStreamReuse::find_in_shared_cache(StreamCache& cache, const Finder& find)
    -> decltype(find()) {
  TransferState& state = cache.pool.transfer_state;
  state.switches_since_miss = 0;
  if (const auto result = find(); result || cache.pool.get_stream_count() <= 1) return result;
  if (fences_.has_pending_fence() && !captures_.may_be_capturing(cache.stream)) {
    fences_.poll(device_);
  }
  if (state.last_transfer_epoch != fences_.get_completed_epoch()) {
    transfer_to_shared_cache(cache, TransferScope::kWorthTransferring, ReferencedMemory::kKeep);
  }
  const auto result = find();
  if (!result && !fences_.has_pending_fence()) {
    // Restore the count, so that this fence does not rate-limit the one at the next stream switch.
    const std::uint64_t saved_count = state.next_fence_allocation_count;
    request_fence_if_useful(cache);
    state.next_fence_allocation_count = saved_count;
  }
  return result;
}

bool CrossStreamReuse::transfer_from_other_streams(StreamCache& cache, std::size_t size) {
  Pool& pool = cache.pool;
  if (!is_enabled(pool)) return false;
  if (find_in_shared_cache(cache, [&] { return pool.try_transfer_from_shared(cache, size); })) {
    return true;
  }
  // Pages can be remapped together with the cache's own. What stays unused is transferred back.
  StreamCache& shared_cache = pool.get_shared_cache();
  if (!pool.is_paged() || shared_cache.get_free_bytes() == 0) return false;
  transfer_fenced_blocks(shared_cache, cache, TransferScope::kWorthTransferring,
                         ReferencedMemory::kKeep);
  pool.transfer_state.last_transfer_epoch = 0;
  return true;
}

Block* CrossStreamReuse::allocate_from_shared_slab(PagePool& pool, StreamCache& cache,
                                                   std::size_t size) {
  if (!is_enabled(pool)) return nullptr;
  return find_in_shared_cache(cache, [&] { return pool.allocate_from_shared_slab(cache, size); });
}

void CrossStreamReuse::transfer_all_free_blocks(StreamCache& cache, ReferencedMemory mode) {
  Pool& pool = cache.pool;
  if (pool.get_role() == PoolRole::kPrivate) return;
  transfer_to_shared_cache(cache, TransferScope::kAll, mode);
  transfer_fenced_blocks(pool.get_shared_cache(), cache, TransferScope::kAll, mode);
  pool.coalesce_free_blocks(cache);
  pool.transfer_state.last_transfer_epoch = 0;
}

// From every cache but `cache`.
void CrossStreamReuse::transfer_to_shared_cache(StreamCache& cache, TransferScope scope,
                                                ReferencedMemory mode) {
  StreamCache& shared_cache = cache.pool.get_shared_cache();
  references_.clear_if_expired(fences_);
  cache.pool.for_each_cache([&](StreamCache& other) {
    if (&other == &cache || &other == &shared_cache) return;
    transfer_fenced_blocks(other, shared_cache, scope, mode);
  });
  cache.pool.transfer_state.last_transfer_epoch = fences_.get_completed_epoch();
}

void CrossStreamReuse::transfer_fenced_blocks(StreamCache& source, StreamCache& target,
                                              TransferScope scope, ReferencedMemory mode) {
  Pool& pool = source.pool;
  scope == TransferScope::kAll ? pool.coalesce_free_blocks(source)
                               : pool.coalesce_for_reuse(source);
  for (const auto free_list : {&StreamCache::small, &StreamCache::large}) {
    // The free blocks in partly used slabs can be numerous, and none is worth transferring.
    const bool skips_partial_slabs =
        scope != TransferScope::kAll && pool.is_paged() && free_list == &StreamCache::small;
    const std::size_t min_size = skips_partial_slabs ? PagePool::kSlabBytes : 0;
    std::vector<Block*> referenced_blocks;
    (source.*free_list).get_index().for_each(min_size, [&](Block* free_block) {
      if (!fences_.is_complete(free_block->free_epoch)) return;
      if (scope != TransferScope::kAll && !pool.is_worth_transferring(free_block)) return;
      if (!references_.overlaps(free_block->extent())) {
        (target.*free_list).transfer_block(free_block);
        source.transferred_bytes = 0;
      } else if (scope == TransferScope::kAll || (pool.is_paged() && !skips_partial_slabs)) {
        referenced_blocks.push_back(free_block);
      }
    });
    for (Block* free_block : referenced_blocks) {
      // A split leaves `free_block` as the upper part, so the parts go in address order.
      for (const Extent part : references_.find_usable_parts(free_block->extent(), mode)) {
        const RecordGuard guard(records_);
        (target.*free_list).transfer_range(free_block, part);
        references_.remove(part);
      }
    }
  }
}

}  // namespace snugfit

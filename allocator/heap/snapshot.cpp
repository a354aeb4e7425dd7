#include "allocator/heap/snapshot.h"

#include <algorithm>

namespace snugfit {
namespace {

bool is_free(const Block* block) {
  return block->state == BlockState::kFree || block->state == BlockState::kCached;
}

std::size_t count_host_bytes(const Block* remapped_block) {
  std::size_t bytes = 0;
  for (const Block* source = remapped_block->first_source(); source != nullptr;
       source = source->list_next) {
    if (get_owning_pool(source).get_role() == PoolRole::kHost) bytes += source->size;
  }
  return bytes;
}

void add_active_block(const Block* block, std::size_t host_bytes, MemoryUsage& usage) {
  const std::size_t device_bytes = block->size - host_bytes;
  if (block->state == BlockState::kDeferred) {
    ((block->flags & kNeverReuse) != 0 ? usage.private_pool_bytes : usage.pending_free_bytes) +=
        device_bytes;
    return;
  }
  const std::size_t requested_bytes = std::min(block->requested, device_bytes);
  usage.requested_bytes += requested_bytes;
  usage.rounding_bytes += device_bytes - requested_bytes;
  usage.spilled_bytes += host_bytes;
}

void add_free_block(const Pool& pool, const Block* block, MemoryUsage& usage) {
  if (pool.is_retained()) {
    usage.private_pool_bytes += block->size;
    return;
  }
  const std::size_t idle_bytes = pool.find_releasable_range(block, block->extent()).size();
  usage.idle_bytes += idle_bytes;
  usage.fragmented_bytes += block->size - idle_bytes;
}

BlockInfo make_block_info(const Block* block) {
  if (!is_active(block)) return {block->address, block->size, 0, BlockInfo::kFree};
  const auto state =
      block->state == BlockState::kLive ? BlockInfo::kAllocated : BlockInfo::kDeferred;
  return {block->address, block->size, block->requested, state};
}

void append_pool_segments(const Pool& pool, std::vector<SegmentInfo>& segments) {
  const auto ranges =
      pool.is_paged() ? pool.get_backing().get_regions() : std::vector<const Block*>{};
  const auto start_segment = [&](const Block* block) {
    const auto range = std::ranges::find_if(ranges, [&](const Block* sentinel) {
      return sentinel->extent().contains(block->extent());
    });
    segments.push_back({{block->address, block->address},
                        get_owning_cache(block).stream,
                        pool.get_id(),
                        block->owner->get_category() == kSmall,
                        pool.is_paged(),
                        {},
                        range != ranges.end() ? (*range)->extent() : Extent{}});
  };
  const auto append_block = [&](const Block* block) {
    segments.back().extent.end = block->end();
    segments.back().blocks.push_back(make_block_info(block));
  };
  const Block* last = nullptr;
  pool.for_each_block([&](const Block* block) {
    if (const Block* remapped_block = find_remapped_block(block)) {
      start_segment(remapped_block);
      append_block(remapped_block);
    }
    if (pool.get_role() == PoolRole::kHost && !is_active(block)) return;
    if (block->state == BlockState::kReleasing) {
      segments.push_back({block->extent(),
                          nullptr,
                          pool.get_id(),
                          false,
                          pool.is_paged(),
                          {make_block_info(block)}});
    }
    if (!is_active(block) && !is_free(block)) return;
    // Libraries register and free a cudaMalloc segment as a whole, even one that streams share.
    if (block->prev != last || (pool.is_paged() && block->owner != last->owner))
      start_segment(block);
    append_block(block);
    last = block;
  });
}

}  // namespace

MemoryUsage sum_block_sizes(const PoolRegistry& pools) {
  MemoryUsage usage;
  pools.for_each_pool([&](const Pool& pool) {
    const bool is_host_pool = pool.get_role() == PoolRole::kHost;
    pool.for_each_block([&](const Block* block) {
      if (const Block* remapped_block = find_remapped_block(block)) {
        add_active_block(remapped_block, count_host_bytes(remapped_block), usage);
      }
      if (is_active(block)) add_active_block(block, is_host_pool ? block->size : 0, usage);
      if (is_host_pool) return;
      if (is_free(block)) add_free_block(pool, block, usage);
      if (block->state == BlockState::kReleasing) usage.idle_bytes += block->size;
    });
  });
  return usage;
}

std::vector<SegmentInfo> collect_segments(const PoolRegistry& pools) {
  std::vector<SegmentInfo> segments;
  pools.for_each_pool([&](const Pool& pool) { append_pool_segments(pool, segments); });
  std::ranges::sort(segments, {}, &SegmentInfo::extent);
  return segments;
}

}  // namespace snugfit

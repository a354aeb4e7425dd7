#include "allocator/heap/consistency_check.h"

#include <format>
#include <stdexcept>

#include "allocator/heap/snapshot.h"

namespace snugfit {
namespace {

void check_invariant(bool condition, const char* violation) {
  if (!condition) {
    throw std::logic_error(std::format("snugfit: the heap is inconsistent: {}", violation));
  }
}

void check_pool(Pool& pool) {
  std::size_t mapped_bytes = 0;
  std::size_t free_bytes = 0;
  pool.for_each_block([&](const Block* block) {
    const Block* next = block->next;
    check_invariant(block->size > 0 && block->size % kAlignment == 0,
                    "a block's size is zero or unaligned");
    check_invariant(next->prev == block, "the links of two adjacent blocks disagree");
    check_invariant(
        block->end() == (next->state == BlockState::kSentinel ? next->end() : next->address),
        "blocks do not tile their region");
    if (block->state != BlockState::kUnmapped && block->state != BlockState::kSlab) {
      mapped_bytes += block->size;
    }
    if (block->state == BlockState::kFree) {
      free_bytes += block->size;
      check_invariant(!block->owner->contains(next), "two adjacent free blocks were not coalesced");
    }
  });
  check_invariant(mapped_bytes == pool.get_reserved_bytes(),
                  "a pool's blocks do not add up to its reserved bytes");
  pool.for_each_cache([&](const StreamCache& cache) {
    for (const FreeList* free_list : {&cache.small, &cache.large}) {
      std::size_t indexed_bytes = 0;
      free_list->get_index().for_each(0, [&](const Block* block) {
        check_invariant(free_list->contains(block), "a size index lists another free list's block");
        indexed_bytes += block->size;
      });
      check_invariant(indexed_bytes == free_list->get_free_bytes(),
                      "a free list miscounts its bytes");
      free_bytes -= indexed_bytes;
    }
  });
  check_invariant(free_bytes == 0, "a free block is in no size index");
}

}  // namespace

void check_heap_consistency(const PoolRegistry& pools, AddressTable& live_blocks,
                            const Counters& counters) {
  std::size_t active_bytes = 0;
  std::size_t live_count = 0;
  const auto check_active_block = [&](const Block* block) {
    active_bytes += block->size;
    if (block->state != BlockState::kLive) return;
    ++live_count;
    check_invariant(*live_blocks.find(block->address) == block,
                    "a live block is not in the address table");
  };
  pools.for_each_pool([&](Pool& pool) {
    check_pool(pool);
    pool.for_each_block([&](const Block* block) {
      if (is_active(block)) check_active_block(block);
      if (const Block* remapped_block = find_remapped_block(block))
        check_active_block(remapped_block);
    });
  });
  live_blocks.for_each([&](const Block*) { --live_count; });
  check_invariant(live_count == 0, "the address table lists a block that is not live");
  check_invariant(active_bytes == counters.get_active_bytes(), "the active bytes are miscounted");
  const MemoryUsage usage = sum_block_sizes(pools);
  check_invariant(usage.requested_bytes + usage.rounding_bytes + usage.pending_free_bytes +
                          usage.private_pool_bytes + usage.fragmented_bytes + usage.idle_bytes ==
                      counters.get_reserved_bytes(),
                  "the memory usage does not add up to the reserved bytes");
}

}  // namespace snugfit

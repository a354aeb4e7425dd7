#include "allocator/pool/split_units.h"

#include <algorithm>
#include <vector>

#include "allocator/placement/record_guard.h"

namespace snugfit {
namespace {

struct SplitRun {
  Block* first;
  Extent units;  // The whole units within a run of adjacent free blocks.
};

bool has_multiple_nonempty_caches(Pool& pool) {
  int cache_count = 0;
  pool.for_each_cache([&](StreamCache& cache) {
    pool.coalesce_free_blocks(cache);
    cache_count += cache.get_free_bytes() > 0 ? 1 : 0;
  });
  return cache_count > 1;
}

std::vector<SplitRun> find_split_runs(Pool& pool,
                                      const std::function<bool(const Block*)>& is_eligible) {
  std::vector<SplitRun> runs;
  if (!has_multiple_nonempty_caches(pool)) return runs;
  const auto is_in_run = [&](const Block* block) {
    return block->state == BlockState::kFree && is_eligible(block);
  };
  pool.for_each_block([&](Block* first) {
    if (!is_in_run(first) || is_in_run(first->prev) || !is_in_run(first->next)) return;
    const Block* last = first;
    while (is_in_run(last->next)) last = last->next;
    const Extent units = pool.find_whole_units(first, last);
    if (!units.empty()) runs.push_back({first, units});
  });
  return runs;
}

void merge_run(BlockRecordPool& records, const SplitRun& run) {
  FreeList& target = *run.first->owner;
  Block* block = run.first;
  for (Address next = run.units.begin; next < run.units.end; next = block->end()) {
    while (block->end() <= next) block = block->next;
    if (block->owner == &target) continue;
    const RecordGuard guard(records);
    block = target.transfer_range(block, {next, std::min(block->end(), run.units.end)});
  }
}

}  // namespace

bool has_split_units(Pool& pool) {
  return !pool.is_retained() && !find_split_runs(pool, [](const Block*) { return true; }).empty();
}

void merge_split_units(Pool& pool, BlockRecordPool& records,
                       const std::function<bool(const Block*)>& is_eligible) {
  // A slab that the first pass empties may complete a page in the second.
  for (int pass = 0; pass < 2; ++pass) {
    for (const SplitRun& run : find_split_runs(pool, is_eligible)) merge_run(records, run);
  }
}

}  // namespace snugfit

#include "allocator/remap/remapper.h"

#include <algorithm>
#include <chrono>

#include "allocator/driver/try_allocation.h"
#include "allocator/placement/record_guard.h"
#include "allocator/pool/remap_events.h"
#include "allocator/remap/page_growth_transaction.h"

namespace snugfit {

Remapper::Remapper(const Options& options, BlockRecordPool& records, HeapAccounting& accounting,
                   AliasCache& aliases, const FenceTracker& fences,
                   const GraphReferences& references, GrowthRounding& growth_rounding,
                   ReleaseQueue& releases)
    : options_(options),
      records_(records),
      accounting_(accounting),
      aliases_(aliases),
      fences_(fences),
      references_(references),
      growth_rounding_(growth_rounding),
      releases_(releases) {}

Block* Remapper::allocate(StreamCache& cache, std::size_t size, GrowthMode mode) {
  PagePool& pool = *cache.pool.as_page_pool();
  if (options_.remap_mode == RemapMode::kOff) return pool.try_grow(cache, size, mode);
  const PageBacking& backing = pool.get_backing();
  const Counters& counters = accounting_.get_counters();
  const bool is_forced = mode == GrowthMode::kForce;

  // Rounding spends memory to save driver time, which a nearly full device cannot afford.
  const std::size_t demand =
      std::max(counters.get_peak_active_bytes(), counters.get_active_bytes() + size);
  const bool has_headroom =
      !is_forced &&
      pool.get_reserved_bytes() + backing.get_cached_available_bytes() >= demand + demand / 64;
  if (!has_headroom) growth_rounding_.reset();
  const bool is_growing_size = has_headroom && growth_rounding_.on_miss(size);
  size = growth_rounding_.round_size(size);

  const std::size_t growth_bytes = backing.get_growth_bytes(cache.large, size);
  const RemapBudget::Request request{
      .demand_bytes = demand,
      .reserved_bytes_after_growth = pool.get_reserved_bytes() + growth_bytes,
      .allocation_count = counters.get_allocation_count(),
      .page_count = counters.lifetime.device_allocation_count,
      .is_growing_size = is_growing_size};

  if (Block* free_block = collect_candidates(cache, size, mode)) {
    return allocate_prefix(free_block, size);
  }
  if (Block* block = try_reuse_alias(size)) return block;
  const bool prefers_growth =
      !is_forced && (budget_.is_growth_waste_negligible(request) || aliases_.is_full());
  if (prefers_growth) {
    if (Block* block = pool.try_grow(cache, size, mode)) return block;
  }
  const std::size_t missing_bytes = round_up(update_plan(size), backing.get_kind().granularity);
  if (missing_bytes >= growth_bytes) {
    return prefers_growth ? nullptr : pool.try_grow(cache, size, mode);
  }
  if (!is_forced && !prefers_growth) {
    const auto saved_page_count =
        static_cast<std::ptrdiff_t>(backing.get_size_policy().get_page_count(growth_bytes) -
                                    backing.get_size_policy().get_page_count(missing_bytes));
    if (!budget_.is_within_budget(request, count_planned_mappings(), saved_page_count)) {
      if (Block* block = pool.try_grow(cache, size, mode)) return block;
    }
  }
  if (Block* block = try_grow_and_remap(cache, size, missing_bytes, mode)) return block;
  // The driver may be out of mappings or addresses, and not of memory.
  return missing_bytes == 0 || is_forced ? pool.try_grow(cache, size, mode) : nullptr;
}

// Lists the free blocks of `cache` that may be remapped. Returns one that fits `size` by itself, if
// there is one.
Block* Remapper::collect_candidates(StreamCache& cache, std::size_t size, GrowthMode mode) {
  const bool needs_fence = options_.remap_mode == RemapMode::kFenced;
  const bool is_forced = mode == GrowthMode::kForce;
  // A cache may have very many free blocks, and the small ones contribute little.
  constexpr std::size_t kMaxVisitedBlocks = 128;
  Block* best_fit = nullptr;
  std::size_t visited_count = 0;
  std::size_t candidate_bytes = 0;
  candidates_.clear();
  cache.large.get_index().for_each_descending(is_forced ? 0 : kMiB, [&](Block* free_block) {
    if (free_block->size >= size && (best_fit == nullptr || free_block->size < best_fit->size)) {
      best_fit = free_block;
    }
    // PyTorch would not serve a larger request from a block that a graph references.
    const bool is_protected = !is_forced && references_.overlaps(free_block->extent());
    if (!is_protected && (!needs_fence || fences_.is_complete(free_block->free_epoch))) {
      candidates_.push_back({free_block, free_block->extent(), {}});
      candidate_bytes += free_block->size;
    }
    return is_forced || ++visited_count < kMaxVisitedBlocks || candidate_bytes < 4 * size;
  });
  return best_fit;
}

// Host pages all have one size, so exactly `bytes` of them become candidates.
void Remapper::add_host_candidates(StreamCache& host_cache, std::size_t bytes) {
  host_cache.large.get_index().for_each(0, [&](Block* free_block) {
    Extent pages = get_page_backing(free_block).get_whole_pages(free_block->extent());
    if (bytes == 0 || pages.empty()) return;
    pages.end = std::min(pages.end, pages.begin + bytes);
    bytes -= pages.size();
    candidates_.push_back({free_block, pages, {}});
  });
}

// Returns the bytes that the candidates lack. Page boundaries are looked up only here, since a loop
// in steady state only reuses aliases.
std::size_t Remapper::update_plan(std::size_t size) {
  for (RemapCandidate& candidate : candidates_) {
    candidate.whole_pages = get_page_backing(candidate.block).get_whole_pages(candidate.extent);
  }
  return plan_remap(candidates_, size, slices_);
}

std::size_t Remapper::count_planned_mappings() const {
  std::size_t count = 0;
  for (const RemapSlice& slice : slices_)
    count += get_page_backing(slice.free_block).get_pages(slice.extent).size();
  return count;
}

Block* Remapper::try_reuse_alias(std::size_t size) {
  if (candidates_.size() < 2 || aliases_.get_index().empty()) return nullptr;
  std::ranges::sort(candidates_, {},
                    [](const RemapCandidate& candidate) { return candidate.extent.begin; });
  const std::optional<Address> address = aliases_.get_index().find(candidates_, size, slices_);
  if (!address) return nullptr;
  const RecordGuard guard(records_, 2 * slices_.size() + 1);
  return build_remapped_block(*address, size);
}

Block* Remapper::try_grow_and_remap(StreamCache& cache, std::size_t size, std::size_t missing_bytes,
                                    GrowthMode mode) {
  PageGrowthTransaction growth(cache, releases_);
  if (missing_bytes > 0) {
    if (!growth.try_add_pages(missing_bytes, mode)) return nullptr;
    if (Block* free_block = collect_candidates(cache, size, mode)) {
      return growth.commit(allocate_prefix(free_block, size));
    }
    if (update_plan(size) > 0) return nullptr;
  }
  return growth.commit(try_create_alias(size));
}

Block* Remapper::allocate_with_host_pages(StreamCache& cache, StreamCache& host_cache,
                                          std::size_t size) {
  PagePool& host_pool = *host_cache.pool.as_page_pool();
  PageGrowthTransaction device_growth(cache, releases_);
  device_growth.add_pages_up_to(
      std::min(cache.pool.as_page_pool()->get_backing().get_available_bytes(), size));
  if (Block* free_block = collect_candidates(cache, size, GrowthMode::kForce)) {
    return device_growth.commit(allocate_prefix(free_block, size));
  }
  const std::size_t missing_bytes = update_plan(size);
  const std::size_t host_bytes =
      round_up(missing_bytes, host_pool.get_backing().get_kind().granularity);
  std::size_t idle_host_bytes = 0;
  host_cache.large.get_index().for_each(0, [&](const Block* free_block) {
    idle_host_bytes += host_pool.find_releasable_range(free_block, free_block->extent()).size();
  });
  // Blocks that lie wholly on the host share its pages, and need no alias.
  if (missing_bytes == size || size <= kMaxSmallSize) {
    if (Block* block = host_pool.try_allocate(host_cache, size)) return block;
    if (idle_host_bytes == 0) return host_pool.try_grow(host_cache, size, GrowthMode::kForce);
  }
  PageGrowthTransaction host_growth(host_cache, releases_);
  if (host_bytes > idle_host_bytes &&
      !host_growth.try_add_pages(host_bytes - idle_host_bytes, GrowthMode::kForce)) {
    return nullptr;
  }
  add_host_candidates(host_cache, host_bytes);
  Block* block = try_reuse_alias(size);
  if (block == nullptr && update_plan(size) == 0) block = try_create_alias(size);
  return host_growth.commit(device_growth.commit(block));
}

Block* Remapper::try_create_alias(std::size_t size) {
  std::vector<const Page*> pages;
  std::vector<Extent> runs;
  pages.reserve(count_planned_mappings());
  runs.reserve(slices_.size());
  for (const RemapSlice& slice : slices_) {
    const std::span<Page> slice_pages = get_page_backing(slice.free_block).get_pages(slice.extent);
    for (const Page& page : slice_pages) pages.push_back(&page);
    runs.push_back({slice_pages.front().extent().begin, slice_pages.back().extent().end});
  }
  const std::size_t offset = slices_.front().extent.begin - runs.front().begin;
  const RecordGuard guard(records_, 2 * slices_.size() + 1);
  const std::chrono::nanoseconds start_time = options_.read_clock();
  const auto alias =
      driver::try_allocation([&] { return aliases_.create(pages, std::move(runs)); });
  if (!alias) return nullptr;
  const std::chrono::duration<double, std::micro> elapsed = options_.read_clock() - start_time;
  accounting_.get_counters().lifetime.alias_mapping_count += pages.size();
  budget_.record_remap_cost(pages.size(), elapsed.count());
  return build_remapped_block(*alias + offset, size);
}

// Uses two records for each slice, and one more.
Block* Remapper::build_remapped_block(Address address, std::size_t size) {
  Block* block = records_.allocate();
  *block = Block{};
  block->address = address;
  block->size = size;
  block->state = BlockState::kLive;
  // A split leaves the free block as the upper part, so two slices of one go in address order.
  std::ranges::sort(slices_, {}, [](const RemapSlice& slice) { return slice.extent.begin; });
  for (const RemapSlice& slice : slices_) {
    Block* source = slice.free_block->owner->allocate_range(slice.free_block, slice.extent);
    source->state = BlockState::kRemapSource;
    source->parent = block;
    source->list_next = std::exchange(block->first_source(), source);
  }
  aliases_.acquire(address);
  ++accounting_.get_counters().lifetime.remap_count;
  emit_remap_events(accounting_, block, /*is_created=*/true);
  return block;
}

Block* Remapper::allocate_prefix(Block* free_block, std::size_t size) {
  const RecordGuard guard(records_, 1);
  return free_block->owner->allocate_prefix(free_block, size);
}

}  // namespace snugfit

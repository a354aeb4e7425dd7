#include "allocator/release/idle_page_releaser.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "allocator/common/driver_costs.h"
#include "allocator/placement/record_guard.h"

namespace snugfit {
namespace {

using namespace std::chrono_literals;

// Host pages are pinned memory, and slow down every block that is placed on them.
constexpr auto kHostDelay = 1000ms;
constexpr auto kMinPeriod = 5ms;
constexpr auto kMaxPeriod = 1000ms;
constexpr auto kFencePollPeriod = 50ms;

}  // namespace

IdlePageReleaser::IdlePageReleaser(const Dependencies& dependencies)
    : options_(dependencies.options),
      device_(dependencies.device),
      records_(dependencies.records),
      counters_(dependencies.counters),
      fences_(dependencies.fences),
      references_(dependencies.references),
      pools_(dependencies.pools),
      recycler_(dependencies.recycler),
      quarantine_(dependencies.quarantine),
      releases_(dependencies.releases) {}

IdlePageReleaser::Duration IdlePageReleaser::get_period() const {
  return options_.idle_release
             ? std::clamp<Duration>(*options_.idle_release / 8, kMinPeriod, kMaxPeriod)
             : kMaxPeriod;
}

bool IdlePageReleaser::sample_usage(Duration now) {
  const PagePool* page_pool = pools_.get_default_page_pool();
  const std::size_t page_bytes = page_pool != nullptr ? page_pool->get_reserved_bytes() : 0;
  recent_peak_bytes_ = counters_.take_recent_peak_bytes();
  idle_tracker_.add_sample(now, saturating_sub(page_bytes, recent_peak_bytes_),
                           device_.get_total_bytes(), counters_.lifetime);

  // From the cost model: timing the calls would include the kernels that they wait for.
  const std::uint64_t device_us =
      counters_.lifetime.device_allocation_count * driver_cost::kPageCycleUs +
      counters_.lifetime.alias_mapping_count * driver_cost::kMappingCycleUs;
  device_backoff_.add_sample(now, counters_.get_reserved_bytes(),
                             std::chrono::microseconds(device_us));
  const Stat& host_bytes = counters_.statistics.host_bytes;
  const std::uint64_t host_us =
      static_cast<std::size_t>(host_bytes.total_added) / kMiB * driver_cost::kHostCycleUsPerMiB;
  host_backoff_.add_sample(now, static_cast<std::size_t>(host_bytes.current),
                           std::chrono::microseconds(host_us));
  return options_.idle_release || host_bytes.current > 0 || releases_.has_pending_pages();
}

IdlePageReleaser::Duration IdlePageReleaser::run_scan(HeapLock& lock, Duration now) {
  const std::optional<Duration>& delay = options_.idle_release;
  // A fence might invalidate a capture that an untracked caller has not reported.
  const bool can_fence = !recycler_.has_untracked_callers();
  fences_.poll(device_);
  if (recycler_.has_deferred_blocks()) recycler_.process_completed(/*is_capturing=*/false);
  references_.clear_if_expired(fences_);
  ++scan_number_;
  const std::uint64_t allocation_count = counters_.get_allocation_count();
  is_program_idle_ = std::exchange(last_allocation_count_, allocation_count) == allocation_count;

  needs_fence_ = false;
  pools_.for_each_pool([&](Pool& pool) {
    PagePool* page_pool = pool.as_page_pool();
    if (page_pool == nullptr || pool.is_retained()) return;
    if (pool.get_role() == PoolRole::kHost) {
      scan_pool(*page_pool, now, std::min(kHostDelay, delay.value_or(kHostDelay)));
    } else if (delay) {
      scan_pool(*page_pool, now, *delay);
    }
  });
  if (PagePool* pool = pools_.get_default_page_pool(); delay && pool != nullptr) {
    demand_tracker_.add_sample(now, *delay, recent_peak_bytes_, pool->get_reserved_bytes());
    // Idle pages go first, and may account for all the excess.
    const bool has_other_work =
        needs_fence_ || releases_.has_pending_pages() || !quarantine_.empty();
    if (!has_other_work && can_fence && !device_backoff_.is_paused(now)) {
      quarantine_excess_pages(*pool);
    }
    release_quarantined_pages();
  }
  if (needs_fence_ && can_fence) fences_.record_fence(device_);
  if (releases_.has_pending_pages()) {
    releases_.enqueue_aliases(AliasSelection::kStale);
    releases_.drain_pages_unlocked(lock);
    counters_.reset_peak_demand();
  }
  const bool awaits_fence = needs_fence_ && fences_.has_pending_fence();
  return awaits_fence ? std::min<Duration>(get_period(), kFencePollPeriod) : get_period();
}

void IdlePageReleaser::scan_pool(PagePool& pool, Duration now, Duration delay) {
  // Coalescing changes where later blocks are placed, which would disturb a loop in steady state.
  constexpr std::size_t kMinFreeSlabBytes = 16 * kMiB;
  const bool should_coalesce = counters_.get_free_slab_bytes() > kMinFreeSlabBytes;
  pool.for_each_cache([&](StreamCache& cache) {
    if (should_coalesce)
      is_program_idle_ ? pool.coalesce_free_blocks(cache) : pool.coalesce_for_reuse(cache);
    for (Block* free_block : cache.large.get_free_blocks(kMiB))
      scan_free_block(pool, free_block, now, delay);
  });
}

void IdlePageReleaser::scan_free_block(PagePool& pool, Block* free_block, Duration now,
                                       Duration delay) {
  const Address first_unused =
      std::exchange(free_block->unused_since_scan_address, free_block->address);
  const Extent whole_pages = pool.find_releasable_range(free_block, free_block->extent());
  if (whole_pages.empty()) return;

  ReleaseBackoff& backoff = pool.get_role() == PoolRole::kHost ? host_backoff_ : device_backoff_;
  std::vector<Extent> runs;
  for (Page& page : pool.get_backing().get_pages(whole_pages)) {
    const Extent extent = page.extent();
    if (std::exchange(page.last_idle_scan, scan_number_) != scan_number_ - 1 ||
        extent.begin < first_unused) {
      page.idle_since_ms = now.count();
      page.idle_since_epoch = fences_.get_current_epoch();
    }
    if (now - Duration(page.idle_since_ms) < delay || backoff.is_paused(now)) continue;
    if (references_.overlaps(extent)) {
      needs_fence_ = needs_fence_ || references_.is_expiring();
    } else if (!fences_.is_complete(std::max(page.idle_since_epoch, pool.usage.release_epoch))) {
      needs_fence_ = true;
    } else if (!runs.empty() && runs.back().end == extent.begin) {
      runs.back().end = extent.end;
    } else {
      runs.push_back(extent);
    }
  }
  // A split leaves `free_block` as the upper part, so the runs go in address order.
  for (const Extent run : runs) {
    releases_.enqueue_range(free_block, run);
    backoff.record_release(run.size());
  }
}

// The highest addresses go first, since a loop's aliases map the older, lower pages.
void IdlePageReleaser::quarantine_excess_pages(PagePool& pool) {
  const std::optional<std::size_t> target_bytes = demand_tracker_.take_trim_target_bytes();
  if (!target_bytes || options_.remap_mode == RemapMode::kOff || !fences_.is_supported()) return;
  std::size_t excess_bytes = saturating_sub(pool.get_reserved_bytes(), *target_bytes);
  std::vector<Block*> free_blocks;
  pool.for_each_cache([&](const StreamCache& cache) {
    free_blocks.append_range(cache.large.get_free_blocks(kMiB));
  });
  std::ranges::sort(free_blocks, std::greater(), &Block::address);
  quarantine_.prepare(free_blocks.size(), fences_.get_current_epoch(), *target_bytes);
  for (Block* free_block : free_blocks) {
    Extent run = pool.find_releasable_range(free_block, free_block->extent());
    if (excess_bytes == 0 || run.empty() || references_.overlaps(run)) continue;
    run.begin = run.end - std::min(run.size(), excess_bytes);
    run.begin = pool.get_backing().get_pages(run).front().extent().begin;
    excess_bytes = saturating_sub(excess_bytes, run.size());
    const RecordGuard guard(records_);
    quarantine_.add(free_block, run);
  }
}

void IdlePageReleaser::release_quarantined_pages() {
  if (!quarantine_.empty() && !fences_.is_complete(quarantine_.get_epoch())) {
    needs_fence_ = true;
    return;
  }
  while (!quarantine_.empty()) {
    const auto [free_block, run] = quarantine_.restore_last();
    releases_.enqueue_range(free_block, run);
    device_backoff_.record_release(run.size());
  }
}

}  // namespace snugfit

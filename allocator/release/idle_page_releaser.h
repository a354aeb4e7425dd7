// Releases the pages that no block has used for Options::idle_release, and idle host pages.
#pragma once

#include <chrono>
#include <cstdint>

#include "allocator/policy/peak_demand_tracker.h"
#include "allocator/policy/release_backoff.h"
#include "allocator/pool/block_recycler.h"
#include "allocator/pool/pool_registry.h"
#include "allocator/release/page_quarantine.h"
#include "allocator/release/release_queue.h"
#include "allocator/stats/idle_tracker.h"

namespace snugfit {

// The fast path reads no clock. Each scan marks every free block as unused, allocations shrink the
// marked range, and the next scan finds the pages that are still within it.
class IdlePageReleaser {
 public:
  using Duration = std::chrono::milliseconds;

  struct Dependencies {
    const Options& options;
    const driver::Device& device;
    BlockRecordPool& records;
    Counters& counters;
    FenceTracker& fences;
    GraphReferences& references;
    PoolRegistry& pools;
    BlockRecycler& recycler;
    PageQuarantine& quarantine;
    ReleaseQueue& releases;
  };

  explicit IdlePageReleaser(const Dependencies& dependencies);

  // Until the next call of sample_usage().
  Duration get_period() const;
  // Makes no driver call. Returns whether run_scan() should follow.
  bool sample_usage(Duration now);
  // Returns the time until the next call of sample_usage(). Never waits for the device.
  Duration run_scan(HeapLock& lock, Duration now);

 private:
  void scan_pool(PagePool& pool, Duration now, Duration delay);
  void scan_free_block(PagePool& pool, Block* free_block, Duration now, Duration delay);
  void quarantine_excess_pages(PagePool& pool);
  void release_quarantined_pages();

  const Options& options_;
  const driver::Device& device_;
  BlockRecordPool& records_;
  Counters& counters_;
  FenceTracker& fences_;
  GraphReferences& references_;
  PoolRegistry& pools_;
  BlockRecycler& recycler_;
  PageQuarantine& quarantine_;
  ReleaseQueue& releases_;

  std::uint64_t scan_number_ = 1;
  std::size_t recent_peak_bytes_ = 0;  // Active, between the last two samples.
  std::uint64_t last_allocation_count_ = 0;
  bool is_program_idle_ = false;  // Nothing was allocated between the last two scans.
  bool needs_fence_ = false;
  ReleaseBackoff device_backoff_;
  ReleaseBackoff host_backoff_;
  IdleTracker idle_tracker_;
  PeakDemandTracker demand_tracker_;
};

}  // namespace snugfit

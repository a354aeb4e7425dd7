// Construction, options, statistics and the release of memory.
#include "allocator/heap/heap_impl.h"

#include <algorithm>

#include "allocator/common/limit.h"
#include "allocator/common/log.h"
#include "allocator/heap/consistency_check.h"
#include "allocator/heap/snapshot.h"

namespace snugfit {

std::unique_ptr<Heap> Heap::create(int device, Options options,
                                   FreeMemoryCallback free_memory_callback) {
  return std::make_unique<HeapImpl>(device, std::move(options), std::move(free_memory_callback),
                                    std::make_shared<CaptureTracker>());
}

HeapImpl::HeapImpl(int device, Options options, FreeMemoryCallback free_memory_callback,
                   std::shared_ptr<CaptureTracker> captures)
    : device_index_(device),
      captures_(std::move(captures)),
      options_(std::move(options)),
      free_memory_callback_(std::move(free_memory_callback)),
      device_(device),
      capture_state_(*captures_, device_),
      pool_factory_(options_, device_, records_, accounting_),
      pools_(pool_factory_, *captures_, fences_),
      references_(pool_factory_.get_aliases()),
      recycler_(options_, device_, records_, accounting_, pool_factory_.get_aliases(), fences_,
                capture_state_),
      cross_stream_reuse_(options_, device_, records_, accounting_.get_counters(), fences_,
                          capture_state_, references_),
      releases_(device_, pool_factory_.get_aliases(), fences_, capture_state_, references_),
      reclaimer_({options_, device_, records_, accounting_, pool_factory_.get_aliases(), fences_,
                  capture_state_, references_, pools_, recycler_, quarantine_, releases_}),
      idle_releaser_({options_, device_, records_, accounting_.get_counters(), fences_, references_,
                      pools_, recycler_, quarantine_, releases_}),
      external_cache_(capture_state_),
      remapper_(options_, records_, accounting_, pool_factory_.get_aliases(), fences_, references_,
                growth_rounding_, releases_),
      spiller_(options_, device, accounting_, pools_, cross_stream_reuse_, remapper_),
      context_monitor_({device_, records_, live_blocks_, fences_, pools_, recycler_, releases_}),
      slow_path_dependencies_{options_,       free_memory_callback_, device_,
                              records_,       accounting_,           fences_,
                              capture_state_, references_,           pools_,
                              recycler_,      cross_stream_reuse_,   quarantine_,
                              reclaimer_,     external_cache_,       remapper_,
                              spiller_} {
  captures_->add_listener(*this);
}

HeapImpl::~HeapImpl() { captures_->remove_listener(*this); }

void HeapImpl::retain_context() {
  if (device_.is_open()) return;
  device_.open();
  apply_limit();
}

void HeapImpl::initialize() {
  retain_context();
  pool_factory_.probe_virtual_memory();
}

void HeapImpl::refresh_contexts() {
  retain_context();
  if (options_.has_hooks) return;
  context_monitor_.poll_reset();
  update_slow_frees();
  retain_context();
  context_monitor_.poll_current_context();
}

void HeapImpl::apply_limit() {
  Limit limit = options_.limit;
  // A fraction of 1 is no limit, and any other applies once the device's capacity is known.
  if (!device_.is_open() || limit.device_fraction >= 1) limit.device_fraction.reset();
  accounting_.set_limit(get_limit_bytes(limit, device_.get_total_bytes()));
}

void HeapImpl::release_idle_memory(HeapLock& lock, std::optional<PoolId> only_pool) {
  if (accounting_.get_counters().get_reserved_bytes() > 0 || pools_.get_host_pool() != nullptr) {
    refresh_contexts();
  }
  reclaimer_.empty_cache(lock, only_pool);
}

void HeapImpl::empty_cache() {
  HeapLock lock(mutex_);
  external_cache_.release_all(lock);
  release_idle_memory(lock, std::nullopt);
}

void HeapImpl::empty_pool(PoolId id) {
  HeapLock lock(mutex_);
  try {
    if (pools_.find_private_pool(id) != nullptr) release_idle_memory(lock, id);
  } catch (const DriverError& error) {
    log(LogLevel::kDebug, error.what());  // A MemPool's destructor calls this, even at exit.
  }
}

bool HeapImpl::try_synchronize() {
  HeapLock lock(mutex_);
  if (may_be_capturing()) return false;
  refresh_contexts();
  reclaimer_.synchronize_device(lock, WaitMode::kUnlocked);
  return true;
}

std::chrono::milliseconds HeapImpl::release_idle(std::chrono::milliseconds now) {
  HeapLock lock(mutex_);
  external_cache_.release_idle(lock, now);
  if (!pool_factory_.is_probed() || !device_.is_open() || may_be_capturing() ||
      releases_.is_draining_unlocked() || !idle_releaser_.sample_usage(now)) {
    return idle_releaser_.get_period();
  }
  refresh_contexts();
  return idle_releaser_.run_scan(lock, now);
}

void HeapImpl::grant_peer_access(int peer) {
  const HeapLock lock(mutex_);
  std::vector<int>& devices = pool_factory_.get_accessing_devices();
  if (std::ranges::contains(devices, peer)) return;
  devices.reserve(devices.size() + 1);
  if (pool_factory_.is_probed()) {
    retain_context();
    const driver::ContextGuard scope(device_);
    pools_.for_each_pool([&](Pool& pool) {
      if (PagePool* page_pool = pool.as_page_pool())
        page_pool->get_backing().grant_peer_access(peer);
    });
    pool_factory_.get_aliases().grant_peer_access(peer);
  }
  devices.push_back(peer);
}

double HeapImpl::get_memory_fraction() {
  const HeapReadLock lock(mutex_);
  const auto capacity = static_cast<double>(
      device_.is_open() ? device_.get_total_bytes() : driver::get_total_bytes(device_index_));
  const Limit& limit = options_.limit;
  return std::min(limit.device_fraction.value_or(1),
                  static_cast<double>(limit.bytes.value_or(SIZE_MAX)) / capacity);
}

void HeapImpl::set_limit(Limit limit) {
  const HeapLock lock(mutex_);
  options_.limit = limit;
  apply_limit();
}

void HeapImpl::set_backing(bool expandable_segments, const SegmentOptions& segments) {
  const HeapLock lock(mutex_);
  options_.segments = segments;
  options_.expandable_segments = expandable_segments;
  pools_.apply_backing_options(segments);
}

void HeapImpl::update_options(const std::function<void(Options&)>& update) {
  const HeapLock lock(mutex_);
  update(options_);
  pools_.disable_fast_path();
}

bool HeapImpl::uses_pages() {
  const HeapReadLock lock(mutex_);
  return pool_factory_.uses_pages();
}

void HeapImpl::set_free_memory_callback(FreeMemoryCallback callback) {
  const HeapLock lock(mutex_);
  free_memory_callback_ = std::move(callback);
}

void HeapImpl::set_observer(EventObserver observer) {
  const HeapLock lock(mutex_);
  accounting_.swap_observer(observer);
  update_slow_frees();
  pools_.disable_fast_path();
}

bool HeapImpl::is_initialized() {
  const HeapReadLock lock(mutex_);
  return device_.is_open();
}

Statistics HeapImpl::get_statistics() {
  const HeapReadLock lock(mutex_);
  Statistics statistics = accounting_.get_counters().read_statistics();
  if (const auto limit = options_.segments.max_split_bytes; limit && !pool_factory_.uses_pages()) {
    statistics.max_split_bytes = static_cast<std::int64_t>(*limit);
  }
  return statistics;
}

LifetimeStats HeapImpl::get_lifetime_stats() {
  const HeapReadLock lock(mutex_);
  return accounting_.get_counters().read_lifetime_stats();
}

void HeapImpl::reset_peak_stats() {
  const HeapReadLock lock(mutex_);
  accounting_.get_counters().reset_peak_stats();
  for (auto& [id, stats] : pools_.get_pool_reserved_bytes()) {
    for (Stat& stat : stats) stat.peak = stat.current;
  }
}

void HeapImpl::reset_accumulated_stats() {
  const HeapReadLock lock(mutex_);
  accounting_.get_counters().reset_accumulated_stats();
  for (auto& [id, stats] : pools_.get_pool_reserved_bytes()) {
    for (Stat& stat : stats) stat.total_added = stat.total_removed = 0;
  }
}

std::size_t HeapImpl::get_largest_available_size() {
  const HeapLock lock(mutex_);
  initialize();
  std::size_t largest = std::min(accounting_.get_remaining_limit(), device_.get_free_bytes());
  pools_.select_default_pool().for_each_cache([&](const StreamCache& cache) {
    cache.large.get_index().for_each(
        largest, [&](const Block* free_block) { largest = std::max(largest, free_block->size); });
  });
  return largest;
}

MemoryUsage HeapImpl::compute_memory_usage() const {
  const PagePool* host_pool = pools_.get_host_pool();
  const std::optional<driver::PageKind>& page_kind = pool_factory_.get_page_kind();
  MemoryUsage usage = sum_block_sizes(pools_);
  usage.reserved_bytes = accounting_.get_counters().get_reserved_bytes();
  usage.limit = accounting_.get_limit();
  usage.shared_limit = accounting_.get_shared_limit();
  usage.external_bytes = accounting_.get_external_bytes();
  usage.is_paged = pool_factory_.uses_pages();
  usage.is_capturing = may_be_capturing();
  usage.is_pool_open = pools_.has_scopes();
  usage.host_reserved_bytes = host_pool != nullptr ? host_pool->get_reserved_bytes() : 0;
  usage.spill_limit = options_.spill_bytes;
  if (page_kind) usage.granularity = page_kind->granularity;
  usage.is_vmm_unsupported = pool_factory_.is_probed() && !page_kind;
  usage.is_host_vmm_unsupported =
      pool_factory_.is_probed() && usage.spill_limit > 0 && host_pool == nullptr;
  return usage;
}

MemoryUsage HeapImpl::get_memory_usage() {
  const HeapReadLock lock(mutex_);
  return compute_memory_usage();
}

std::vector<SegmentInfo> HeapImpl::get_segments() {
  const HeapReadLock lock(mutex_);
  return collect_segments(pools_);
}

void HeapImpl::check_consistency() {
  const HeapLock lock(mutex_);
  check_heap_consistency(pools_, live_blocks_, accounting_.get_counters());
}

}  // namespace snugfit

// The external libraries' memory on one device: usage, cached blocks and out-of-memory retries.
#pragma once

#include <atomic>
#include <deque>
#include <functional>

#include "env/preload/service/allocation_table.h"
#include "env/preload/service/capture_lock.h"

namespace snugfit::preload {

class DeviceCache final : public ExternalCache {
 public:
  // `limit` is SIZE_MAX for no limit. If `idle_release` is empty, cached blocks never expire.
  DeviceCache(Heap& heap, CaptureLock& capture_lock, std::size_t capacity_bytes, std::size_t limit,
              std::optional<Time> idle_release);

  int get_device() const { return device_; }
  ExternalMemoryClient& get_heap() { return heap_; }
  UsageTracker& get_usage_tracker() { return usage_tracker_; }
  AllocationTable& get_allocations() { return allocations_; }

  // Only the primary context's blocks are cached. Compares with the result of the last refresh.
  bool is_known_primary(CUctx_st* context) const { return context == primary_context_; }
  void refresh_primary_context();
  // Drops the allocations of a destroyed context. Requires CaptureLock::lock_exclusive().
  void remove_context(CUctx_st* context);

  // Calls `attempt` if `bytes` is within the limit, and again after each release of idle memory,
  // until it returns true. Returns null if it never does.
  std::unique_ptr<UsageTracker::ScopedUsage> allocate_with_retry(
      std::size_t bytes, std::string_view library_name, const std::function<bool()>& attempt);
  // For an `attempt` that has failed once: repeats it after each release of idle memory, until it
  // returns true. `bytes` is a lower bound on the request.
  bool release_and_retry(std::size_t bytes, const std::function<bool()>& attempt);
  // Logs an OOM report, unless `library_name` also failed within kReportInterval.
  void report_failure(std::size_t bytes, std::string_view library_name) noexcept;

  // Synchronizes the device, as cudaFree would, and moves `block` into the cache. Returns false,
  // leaving `block` unchanged, during a capture or on an error.
  bool try_cache_block(DriverAllocation& block);
  void free_in_driver(std::vector<DriverAllocation> blocks);

  // Frees the cached blocks unless cuMemFree would wait for the device. True if it freed any.
  bool release_cache_if_idle() noexcept;
  // Clamps the results of cuMemGetInfo to the limit.
  void adjust_memory_info(std::size_t* free, std::size_t* total);

  bool release_all() noexcept override;
  void release_idle(Time now) noexcept override;

 private:
  bool evict(Time cutoff_time, std::optional<std::chrono::microseconds> timeout) noexcept;
  bool would_cache_suffice(std::size_t bytes);

  int device_;
  CaptureLock& capture_lock_;
  std::size_t capacity_bytes_;
  std::size_t limit_bytes_;
  std::optional<Time> idle_release_;
  std::atomic<CUctx_st*> primary_context_ = nullptr;
  AllocationTable allocations_;
  std::mutex failures_mutex_;
  std::map<std::string_view, Time> last_failure_times_;
  ExternalMemoryClient& heap_;  // After the other state: once constructed, the heap may call back.
  UsageTracker usage_tracker_{heap_};
};

// Indexed by device.
using DeviceCaches = std::deque<DeviceCache>;

// Null if there is no such device.
inline DeviceCache* find_cache(DeviceCaches& caches, int device) {
  const auto index = static_cast<std::size_t>(device);
  return index < caches.size() ? &caches[index] : nullptr;
}

}  // namespace snugfit::preload

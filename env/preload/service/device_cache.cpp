#include "env/preload/service/device_cache.h"

#include <algorithm>
#include <format>

#include "allocator/common/log.h"
#include "allocator/driver/external_context.h"
#include "env/api/oom_reporter.h"

namespace snugfit::preload {
namespace {

using namespace std::chrono_literals;
namespace guest = driver::external;

constexpr std::string_view kCacheName = "cached by snugfit";
// Bounds a failing call's wait for the device, whose work may depend on the calling thread.
constexpr auto kFenceTimeout = 100ms;
// Long enough for a fence to complete on an idle device.
constexpr auto kIdleDeviceTimeout = 2ms;
// Failures within this interval of each other are reported once: libraries probe for the largest
// size that fits.
constexpr auto kReportInterval = 10s;

Time get_current_time() {
  return std::chrono::floor<Time>(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

DeviceCache::DeviceCache(Heap& heap, CaptureLock& capture_lock, std::size_t capacity_bytes,
                         std::size_t limit, std::optional<Time> idle_release)
    : device_(heap.get_device()),
      capture_lock_(capture_lock),
      capacity_bytes_(capacity_bytes),
      limit_bytes_(limit),
      idle_release_(idle_release),
      heap_(heap.attach_external_cache(*this, limit)) {}

void DeviceCache::refresh_primary_context() {
  const auto lock = capture_lock_.lock_shared();
  primary_context_ = guest::get_primary_context(device_);
}

void DeviceCache::remove_context(CUctx_st* context) {
  allocations_.remove_all_in(context);
  primary_context_.compare_exchange_strong(context, nullptr);
}

std::unique_ptr<UsageTracker::ScopedUsage> DeviceCache::allocate_with_retry(
    std::size_t bytes, std::string_view library_name, const std::function<bool()>& attempt) {
  std::unique_ptr<UsageTracker::ScopedUsage> usage;
  const auto try_allocate = [&] {
    usage = usage_tracker_.try_add_usage(bytes, library_name);
    if (usage && !attempt()) usage.reset();
    return usage != nullptr;
  };
  if (bytes <= limit_bytes_ && bytes <= capacity_bytes_ && !try_allocate()) {
    release_and_retry(bytes, try_allocate);
  }
  return usage;
}

bool DeviceCache::release_and_retry(std::size_t bytes, const std::function<bool()>& attempt) {
  if (bytes > capacity_bytes_) return false;
  if (release_cache_if_idle() && attempt()) return true;
  heap_.release_fenced_memory(kFenceTimeout);
  if (attempt()) return true;
  // The call would have succeeded without the cache, so cuMemFree's synchronization is justified.
  return would_cache_suffice(bytes) && release_all() && attempt();
}

bool DeviceCache::would_cache_suffice(std::size_t bytes) {
  const auto lock = capture_lock_.lock_shared_unless_capturing();
  const std::size_t cached_bytes = allocations_.get_cached_bytes();
  return lock && cached_bytes > 0 &&
         cached_bytes + std::min(heap_.get_remaining_limit(), guest::get_free_bytes(device_)) >=
             bytes;
}

void DeviceCache::report_failure(std::size_t bytes, std::string_view library_name) noexcept try {
  {
    const Time now = get_current_time();
    const std::lock_guard guard(failures_mutex_);
    const auto [last_failure, is_first] = last_failure_times_.emplace(library_name, now);
    if (!is_first && now - std::exchange(last_failure->second, now) < kReportInterval) return;
  }
  const std::string report =
      heap_.is_lock_contended(kFenceTimeout) ? "" : "\n" + report_external_oom(device_, bytes);
  log(LogLevel::kWarning,
      std::format("{} failed to allocate device memory.{}", library_name, report));
} catch (const std::exception& error) {
  log(LogLevel::kDebug, error.what());
}

bool DeviceCache::try_cache_block(DriverAllocation& block) {
  const auto lock = capture_lock_.lock_shared_unless_capturing();
  if (!lock || !guest::synchronize()) return false;
  block.usage->set_owner(kCacheName);
  block.cached_at = get_current_time();
  allocations_.add(std::move(block));
  // The device has just been synchronized, so cuMemFree does not wait.
  free_in_driver(allocations_.evict(kMaxCacheBytes));
  return true;
}

void DeviceCache::free_in_driver(std::vector<DriverAllocation> blocks) {
  if (blocks.empty()) return;
  std::vector<Address> addresses(blocks.size());
  std::ranges::transform(blocks, addresses.begin(), &DriverAllocation::address);
  guest::free_segments(device_, addresses);
  blocks.clear();
}

// cuMemFree synchronizes the device. With a `timeout`, this frees only if the device becomes idle
// within it.
bool DeviceCache::evict(Time cutoff_time,
                        std::optional<std::chrono::microseconds> timeout) noexcept {
  try {
    const auto lock = capture_lock_.lock_shared_unless_capturing();
    const std::optional<Time> oldest = allocations_.get_oldest_cache_time();
    if (!lock || !oldest || *oldest > cutoff_time) return false;
    if (timeout && !guest::wait_until_idle(device_, *timeout)) return false;
    free_in_driver(allocations_.evict(SIZE_MAX, cutoff_time));
    return true;
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, error.what());  // The program's next call returns a sticky error.
    return false;
  }
}

bool DeviceCache::release_all() noexcept { return evict(Time::max(), std::nullopt); }

void DeviceCache::release_idle(Time now) noexcept {
  if (idle_release_) evict(now - *idle_release_, kIdleDeviceTimeout);
}

bool DeviceCache::release_cache_if_idle() noexcept {
  return evict(Time::max(), kIdleDeviceTimeout);
}

void DeviceCache::adjust_memory_info(std::size_t* free, std::size_t* total) {
  if (total != nullptr) *total = std::min(*total, limit_bytes_);
  if (free == nullptr) return;
  *free = std::min(*free, heap_.get_remaining_limit());
  // A request for `*free` bytes must stay within the limit after rounding up.
  if (limit_bytes_ != SIZE_MAX) *free = round_down(*free, 2 * kMiB);
}

}  // namespace snugfit::preload

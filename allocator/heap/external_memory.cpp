// HeapImpl's side of ExternalMemoryClient.
#include <mutex>

#include "allocator/common/log.h"
#include "allocator/heap/heap_impl.h"

namespace snugfit {

ExternalMemoryClient& HeapImpl::attach_external_cache(ExternalCache& cache,
                                                      std::size_t shared_limit) {
  const HeapLock lock(mutex_);
  external_cache_.set_cache(cache);
  accounting_.set_shared_limit(shared_limit);
  return *this;
}

// The lock keeps the heap from growing into the same bytes. The timeout avoids a deadlock when the
// caller is the heap's own observer.
bool HeapImpl::try_reserve_bytes(std::size_t bytes) {
  std::unique_lock lock(mutex_, std::defer_lock);
  if (accounting_.get_shared_limit() != SIZE_MAX) {
    (void)lock.try_lock_for(std::chrono::milliseconds(10));
  }
  return accounting_.try_add_external_bytes(bytes);
}

bool HeapImpl::is_lock_contended(std::chrono::milliseconds timeout) {
  if (!mutex_.try_lock_for(timeout)) return true;
  mutex_.unlock();
  return false;
}

void HeapImpl::release_fenced_memory(std::chrono::milliseconds timeout) {
  if (!mutex_.try_lock_for(timeout)) return;
  HeapLock lock(mutex_, std::adopt_lock);
  if (device_.is_open()) reclaimer_.release_fenced_memory(lock, timeout);
}

void HeapImpl::prepare_for_reset() {
  HeapLock lock(mutex_);
  if (!device_.is_open()) return;
  try {
    release_idle_memory(lock, std::nullopt);
  } catch (const DriverError& error) {
    log(LogLevel::kDebug, error.what());  // Programs reset the device to clear a sticky error.
  }
  capture_state_.set_is_resetting(true);
}

void HeapImpl::finish_reset(bool has_succeeded) {
  const HeapLock lock(mutex_);
  capture_state_.set_is_resetting(false);
  if (!has_succeeded || !device_.is_open()) return;
  context_monitor_.recover_from_reset();
  update_slow_frees();
}

void HeapImpl::add_context(CUctx_st* context) {
  const HeapLock lock(mutex_);
  fences_.add_context(driver::Context::identify(context));
}

void HeapImpl::remove_context(CUctx_st* context) {
  const HeapLock lock(mutex_);
  fences_.remove_context(context);
}

}  // namespace snugfit

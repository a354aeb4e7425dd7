#include "env/preload/service/context_hooks.h"

#include "allocator/driver/external_context.h"

namespace snugfit::preload {

int ContextHooks::begin_capture(Call& call) {
  Stream stream = CaptureLock::normalize_stream(call.get_argument<Stream>(0));
  capture_lock_.add_capture(stream);
  if (!caches_.empty()) caches_.front().get_heap().begin_external_capture();
  if (call.forward() != kSuccess) {
    remove_capture(stream);
  } else if (const auto context = driver::external::get_current_context()) {
    capture_lock_.set_capture_context(stream, context->handle);
  }
  return call.get_or_forward_status();
}

// A failed call may or may not have ended the capture.
int ContextHooks::end_capture(Call& call) {
  Stream stream = CaptureLock::normalize_stream(call.get_argument<Stream>(0));
  if (call.forward() == kSuccess || !driver::external::is_capturing(stream)) remove_capture(stream);
  return call.get_or_forward_status();
}

int ContextHooks::destroy_stream(Call& call) {
  if (call.forward() == kSuccess) remove_capture(call.get_argument<Stream>(0));
  return call.get_or_forward_status();
}

void ContextHooks::remove_capture(Stream stream) {
  if (!capture_lock_.remove_capture(stream)) return;
  if (!caches_.empty()) caches_.front().get_heap().end_external_capture();
}

// Every version of cuCtxCreate makes the new context current.
int ContextHooks::create_context(Call& call) {
  if (call.forward() != kSuccess) return call.get_or_forward_status();
  const auto context = driver::external::get_current_context();
  if (!context) return kSuccess;
  DeviceCache* cache = find_cache(caches_, context->device);
  if (cache == nullptr) return kSuccess;
  cache->get_heap().add_context(context->handle);
  const std::lock_guard guard(mutex_);
  created_contexts_.insert_or_assign(context->handle, CreatedContext{cache});
  return kSuccess;
}

int ContextHooks::attach_context(Call& call) {
  if (call.forward() != kSuccess) return call.get_or_forward_status();
  const std::lock_guard guard(mutex_);
  const auto created = created_contexts_.find(*call.get_argument<CUctx_st**>(0));
  if (created != created_contexts_.end()) ++created->second.usage_count;
  return kSuccess;
}

// PyCUDA destroys its contexts this way.
int ContextHooks::detach_context(Call& call) {
  std::unique_lock guard(mutex_);
  const auto created = created_contexts_.find(call.get_argument<CUctx_st*>(0));
  if (created == created_contexts_.end()) return call.forward();
  if (created->second.usage_count == 1) {
    guard.unlock();
    return destroy_context(call);
  }
  if (call.forward() == kSuccess) --created->second.usage_count;
  return call.get_or_forward_status();
}

int ContextHooks::destroy_context(Call& call) {
  auto* context = call.get_argument<CUctx_st*>(0);
  // The entry is removed first, because another thread's cuCtxCreate may reuse the handle at once.
  std::unique_lock guard(mutex_);
  auto created = created_contexts_.extract(context);
  guard.unlock();
  if (created) created.mapped().cache->get_heap().remove_context(context);
  if (forward_destruction(call, context) == kSuccess) {
    ipc_.close_imports_in(context);
  } else if (created) {
    created.mapped().cache->get_heap().add_context(context);
    guard.lock();
    created_contexts_.insert(std::move(created));
  }
  return call.get_or_forward_status();
}

int ContextHooks::reset_current_device(Call& call) {
  int device = 0;
  if (call.call_runtime("cudaGetDevice", &device) != kSuccess) return call.forward();
  return reset_device(call, device);
}

int ContextHooks::reset_device(Call& call, int device) {
  DeviceCache* cache = find_cache(caches_, device);
  if (cache == nullptr) return call.forward();
  CUctx_st* context = driver::external::get_primary_context(device);
  cache->get_heap().prepare_for_reset();
  const bool has_succeeded = forward_destruction(call, context) == kSuccess;
  cache->get_heap().finish_reset(has_succeeded);
  if (has_succeeded) ipc_.close_imports_in(context);
  return call.get_or_forward_status();
}

// The last release destroys the primary context. An initialized heap, or an import, holds a
// reference.
int ContextHooks::release_primary_context(Call& call) {
  const auto device = call.get_argument<int>(0);
  if (find_cache(caches_, device) == nullptr) return call.forward();
  return forward_destruction(call, driver::external::get_primary_context(device), [&] {
    return driver::external::get_primary_context(device) == nullptr;
  });
}

int ContextHooks::forward_destruction(Call& call, CUctx_st* context,
                                      const std::function<bool()>& is_destroyed) {
  auto exclusive_lock = capture_lock_.lock_exclusive();
  if (call.forward() != kSuccess || context == nullptr || !is_destroyed()) {
    return call.get_or_forward_status();
  }
  // The context's allocations and open captures were destroyed with it.
  for (DeviceCache& cache : caches_) cache.remove_context(context);
  const std::size_t capture_count = capture_lock_.remove_captures_in(context);
  exclusive_lock.unlock();  // A thread that holds a heap's lock may be waiting for this lock.
  for (std::size_t index = 0; index < capture_count && !caches_.empty(); ++index) {
    caches_.front().get_heap().end_external_capture();
  }
  return kSuccess;
}

}  // namespace snugfit::preload

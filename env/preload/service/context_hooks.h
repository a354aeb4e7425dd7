// Reports captures, and the creation and destruction of contexts, to the heaps and the cache.
#pragma once

#include <map>
#include <mutex>

#include "env/preload/service/device_cache.h"
#include "env/preload/service/legacy_ipc.h"

namespace snugfit::preload {

// Each method forwards `call`, and returns its status.
class ContextHooks {
 public:
  ContextHooks(CaptureLock& capture_lock, DeviceCaches& caches, LegacyIpc& ipc)
      : capture_lock_(capture_lock), caches_(caches), ipc_(ipc) {}

  int begin_capture(Call& call);
  int end_capture(Call& call);
  int destroy_stream(Call& call);

  int create_context(Call& call);
  int attach_context(Call& call);
  int detach_context(Call& call);
  int destroy_context(Call& call);

  int reset_current_device(Call& call);
  int reset_device(Call& call, int device);
  int release_primary_context(Call& call);

 private:
  // A context from cuCtxCreate.
  struct CreatedContext {
    DeviceCache* cache;
    int usage_count = 1;  // cuCtxDetach destroys the context when this reaches 0.
  };

  void remove_capture(Stream stream);
  // Forwards a call that destroys `context` if `is_destroyed` then returns true.
  int forward_destruction(
      Call& call, CUctx_st* context,
      const std::function<bool()>& is_destroyed = [] { return true; });

  CaptureLock& capture_lock_;
  DeviceCaches& caches_;
  LegacyIpc& ipc_;
  std::mutex mutex_;  // Guards `created_contexts_`.
  std::map<CUctx_st*, CreatedContext> created_contexts_;
};

}  // namespace snugfit::preload

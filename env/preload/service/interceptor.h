// Handles the intercepted CUDA calls of the external libraries in the process.
#pragma once

#include "allocator/allocator.h"
#include "allocator/driver/external_context.h"
#include "env/preload/service/context_hooks.h"
#include "env/preload/service/device_cache.h"
#include "env/preload/service/paged_block_finder.h"
#include "env/preload/service/vmm_handle_table.h"

namespace snugfit::preload {

class Interceptor {
 public:
  // Initializes the driver, but creates no context. Must outlive the allocator.
  Interceptor(Allocator& allocator, const Limit& limit, bool is_caching);

  int dispatch_call(Call& call);
  std::vector<report::LibraryUsage> get_library_usage(int device);

 private:
  using Context = driver::external::Context;

  DeviceCache* find_device_cache(int device) { return find_cache(caches_, device); }
  std::optional<Context> get_allocation_context(const Call& call);
  // Returns the call's status and, on success, its usage. Counts `bytes` toward the limit, and
  // passes `requested_bytes` to CUDA.
  std::pair<int, std::unique_ptr<UsageTracker::ScopedUsage>> allocate_with_retry(
      Call& call, DeviceCache& cache, std::size_t bytes, std::size_t requested_bytes);

  int allocate(Call& call);
  int allocate_uncounted(Call& call, std::optional<int> device);
  int free(Call& call);
  int create_pages(Call& call);
  int get_memory_info(Call& call);
  int export_handle(Call& call);
  int open_handle(Call& call);
  int enable_peer_access(Call& call);

  Allocator& allocator_;
  bool is_caching_;
  // With peer access, cudaFree also synchronizes the peers, so frees are forwarded.
  std::atomic<bool> has_peers_ = false;
  CaptureLock capture_lock_;
  DeviceCaches caches_;
  VmmHandleTable vmm_handles_;
  LegacyIpc ipc_;
  PagedBlockFinder finder_{allocator_, caches_, ipc_};
  ContextHooks contexts_{capture_lock_, caches_, ipc_};
};

}  // namespace snugfit::preload

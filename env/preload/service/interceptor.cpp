#include "env/preload/service/interceptor.h"

#include <cuda.h>

#include <algorithm>
#include <format>

#include "allocator/common/errors.h"
#include "allocator/common/limit.h"
#include "allocator/common/log.h"
#include "env/preload/service/pointer_queries.h"
#include "env/preload/service/scoped_context.h"

namespace snugfit::preload {
namespace {

int get_current_device() {
  return driver::external::get_current_context().value_or(driver::external::Context{}).device;
}

// A lower bound on the size of an allocation that is retried but not counted.
std::size_t get_minimum_bytes(const Call& call) {
  switch (call.get_hook().kind) {
    case HookKind::kAllocateOnStream:
    case HookKind::kCreatePages:
      return call.get_argument<std::size_t>(1);
    case HookKind::kAllocatePitched:
      return call.get_argument<std::size_t>(2) * call.get_argument<std::size_t>(3);
    case HookKind::kAllocate3D:
      return std::ranges::fold_left(*call.get_argument<const Extent3D*>(1), 1UZ, std::multiplies());
    default:
      return 0;  // The layout of an array is opaque.
  }
}

// The runtime records each failure for cudaGetLastError. A retry that succeeds must leave none.
class LastErrorRestorer {
 public:
  explicit LastErrorRestorer(const Call& call)
      : call_(call),
        had_no_error_(!call.get_hook().is_driver_api() &&
                      call.call_runtime("cudaPeekAtLastError") == kSuccess) {}

  void clear_new_error() const {
    if (had_no_error_) call_.call_runtime("cudaGetLastError");
  }

 private:
  const Call& call_;
  bool had_no_error_;
};

// A block that PyTorch's allocator frees, or snugfit's with caching off, must reach the driver.
bool is_caching_allocator(std::string_view library) {
  return library == "libc10_cuda.so" || library == "libsnugfit_torch.so";
}

}  // namespace

Interceptor::Interceptor(Allocator& allocator, const Limit& limit, bool is_caching)
    : allocator_(allocator), is_caching_(is_caching) {
  // Everything that can throw comes first, because a heap stores a pointer to its DeviceCache.
  std::vector<std::pair<Heap*, std::size_t>> devices;
  for (int device = 0; device < std::min(driver::get_device_count(), Allocator::kMaxDevices);
       ++device) {
    devices.emplace_back(&allocator.get_heap(device), driver::get_total_bytes(device));
  }
  const auto idle_release = allocator.get_options().idle_release;
  for (const auto& [heap, bytes] : devices) {
    caches_.emplace_back(*heap, capture_lock_, bytes, get_limit_bytes(limit, bytes), idle_release);
  }
}

int Interceptor::dispatch_call(Call& call) {
  switch (call.get_hook().kind) {
    case HookKind::kAllocate:
      return allocate(call);
    case HookKind::kAllocateOnStream:
    case HookKind::kAllocatePitched:
    case HookKind::kAllocate3D:
    case HookKind::kAllocateArray:
    case HookKind::kAllocate3DArray:
      return allocate_uncounted(call, std::nullopt);
    case HookKind::kFree:
    case HookKind::kFreeOnStream:
      return free(call);
    case HookKind::kExport:
      return export_handle(call);
    case HookKind::kImport:
      return open_handle(call);
    case HookKind::kCloseImport:
      return ipc_.close_handle(call);
    case HookKind::kGetAddressRange:
      return get_address_range(call, finder_);
    case HookKind::kGetAttribute:
      return get_pointer_attribute(call, finder_);
    case HookKind::kGetAttributes:
      return get_pointer_attributes(call, finder_);
    case HookKind::kSetAttribute:
      return set_pointer_attribute(call, finder_);
    case HookKind::kGetMemoryInfo:
      return get_memory_info(call);
    case HookKind::kCreatePages:
      return create_pages(call);
    case HookKind::kRetainPages:
      // Libraries choose between legacy IPC and page handles by this call, which fails for
      // cudaMalloc.
      return finder_.find_block(call.get_argument<Address>(1)) ? kInvalidValue
                                                               : vmm_handles_.retain(call);
    case HookKind::kReleasePages:
      return vmm_handles_.release(call);
    case HookKind::kMap:
      return vmm_handles_.map(call);
    case HookKind::kUnmap:
      return vmm_handles_.unmap(call);
    case HookKind::kEnablePeerDevice:
    case HookKind::kEnablePeerContext:
      return enable_peer_access(call);
    case HookKind::kBeginCapture:
      return contexts_.begin_capture(call);
    case HookKind::kEndCapture:
      return contexts_.end_capture(call);
    case HookKind::kDestroyStream:
      return contexts_.destroy_stream(call);
    case HookKind::kResetCurrent:
      return contexts_.reset_current_device(call);
    case HookKind::kResetDevice:
      return contexts_.reset_device(call, call.get_argument<int>(0));
    case HookKind::kReleaseDevice:
      return contexts_.release_primary_context(call);
    case HookKind::kCreateContext:
      return contexts_.create_context(call);
    case HookKind::kAttachContext:
      return contexts_.attach_context(call);
    case HookKind::kDetachContext:
      return contexts_.detach_context(call);
    case HookKind::kDestroyContext:
      return contexts_.destroy_context(call);
    default:
      return call.forward();
  }
}

std::vector<report::LibraryUsage> Interceptor::get_library_usage(int device) {
  DeviceCache* cache = find_device_cache(device);
  return cache != nullptr ? cache->get_usage_tracker().get_library_usage()
                          : std::vector<report::LibraryUsage>();
}

// The context in which the call will allocate.
std::optional<Interceptor::Context> Interceptor::get_allocation_context(const Call& call) {
  std::optional<Context> context = driver::external::get_current_context();
  DeviceCache* cache = context ? find_device_cache(context->device) : nullptr;
  if (context && cache != nullptr && cache->is_known_primary(context->handle)) return context;
  if (!call.get_hook().is_driver_api()) {
    // The runtime binds its context on first use, on each thread and after each reset.
    if (call.call_runtime("cudaFree") != kSuccess) return std::nullopt;
    context = driver::external::get_current_context();
    cache = context ? find_device_cache(context->device) : nullptr;
  }
  if (cache == nullptr) return std::nullopt;
  cache->refresh_primary_context();
  return context;
}

std::pair<int, std::unique_ptr<UsageTracker::ScopedUsage>> Interceptor::allocate_with_retry(
    Call& call, DeviceCache& cache, std::size_t bytes, std::size_t requested_bytes) {
  const LastErrorRestorer last_error(call);
  int status = kOutOfMemory;
  auto usage = cache.allocate_with_retry(bytes, call.get_target().caller, [&] {
    return (status = call.forward_with_argument(1, requested_bytes)) != kOutOfMemory;
  });
  if (status == kSuccess) {
    last_error.clear_new_error();
    return {status, std::move(usage)};
  }
  if (status != kOutOfMemory) return {status, nullptr};
  // If the limit rejected the request, force a failure so that the runtime records the error.
  if (!call.get_hook().is_driver_api()) status = call.forward_with_argument(1, kMaxRequestSize);
  cache.report_failure(call.get_argument<std::size_t>(1), call.get_target().caller);
  return {status, nullptr};
}

int Interceptor::allocate(Call& call) {
  auto* result = call.get_argument<Address*>(0);
  const auto requested_bytes = call.get_argument<std::size_t>(1);
  const std::optional<Context> context =
      result != nullptr && requested_bytes > 0 ? get_allocation_context(call) : std::nullopt;
  if (!context) return call.forward();

  DeviceCache& cache = *find_device_cache(context->device);
  const std::string_view caller = call.get_target().caller;
  const std::size_t bytes = round_to_size_class(requested_bytes);
  // Another interposer, such as torch_memory_saver, must see every allocation and every free.
  const bool can_cache = is_caching_ && bytes <= kMaxCachedBlockBytes &&
                         !call.get_target().is_interposer && !capture_lock_.is_capturing() &&
                         !is_caching_allocator(caller) && cache.is_known_primary(context->handle);
  if (const auto cached =
          can_cache ? cache.get_allocations().try_reuse(bytes, caller) : std::nullopt) {
    *result = *cached;
    return kSuccess;
  }
  auto [status, usage] =
      allocate_with_retry(call, cache, bytes, can_cache ? bytes : requested_bytes);
  if (usage)
    cache.get_allocations().add({*result, context->handle, std::move(usage), can_cache, {}});
  return status;
}

// `device` is empty for the current device.
int Interceptor::allocate_uncounted(Call& call, std::optional<int> device) {
  const LastErrorRestorer last_error(call);
  const auto attempt = [&] { return call.forward() != kOutOfMemory; };
  if (attempt()) return call.get_or_forward_status();

  DeviceCache* cache = find_device_cache(device ? *device : get_current_device());
  if (cache == nullptr) return call.get_or_forward_status();
  const std::size_t bytes = get_minimum_bytes(call);
  bool is_done = cache->release_and_retry(bytes, attempt);
  if (call.get_hook().kind == HookKind::kAllocateOnStream) {
    // The stream or the pool may belong to another device.
    for (DeviceCache& other : caches_) {
      if (!is_done && &other != cache) is_done = other.release_and_retry(bytes, attempt);
    }
  }
  if (call.get_or_forward_status() == kSuccess) last_error.clear_new_error();
  if (!is_done && bytes > 0) cache->report_failure(bytes, call.get_target().caller);
  return call.get_or_forward_status();
}

int Interceptor::free(Call& call) {
  for (DeviceCache& cache : caches_) {
    std::optional<DriverAllocation> block =
        cache.get_allocations().remove(call.get_argument<Address>(0));
    if (!block) continue;
    if (block->cached_at) {
      // A double free: free the cached block, so that the forwarded call returns CUDA's error.
      std::vector<DriverAllocation> cached_blocks;
      cached_blocks.push_back(*std::move(block));
      cache.free_in_driver(std::move(cached_blocks));
      break;
    }
    const bool can_cache =
        block->is_cacheable && call.get_hook().kind == HookKind::kFree && !has_peers_ &&
        driver::external::get_current_context().value_or(Context{}).handle == block->context;
    if (can_cache && cache.try_cache_block(*block)) return kSuccess;
    if (call.forward() != kSuccess) cache.get_allocations().add(*std::move(block));
    break;
  }
  return call.get_or_forward_status();
}

int Interceptor::create_pages(Call& call) {
  auto* result = call.get_argument<CUmemGenericAllocationHandle*>(0);
  const auto bytes = call.get_argument<std::size_t>(1);
  const auto* properties = call.get_argument<const CUmemAllocationProp*>(2);
  const bool is_on_device = result != nullptr && properties != nullptr &&
                            properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  DeviceCache* cache = is_on_device ? find_device_cache(properties->location.id) : nullptr;
  if (cache == nullptr) return call.forward();
  // torch_memory_saver's resume() creates the pages of segments that the heap already counts.
  if (std::string_view(call.get_target().caller).starts_with("torch_memory_saver")) {
    return allocate_uncounted(call, properties->location.id);
  }
  auto [status, usage] = allocate_with_retry(call, *cache, bytes, bytes);
  if (usage) vmm_handles_.add(*result, std::move(usage));
  return status;
}

int Interceptor::get_memory_info(Call& call) {
  if (call.forward() != kSuccess) return call.get_or_forward_status();
  const std::optional<Context> context = driver::external::get_current_context();
  if (DeviceCache* cache = context ? find_device_cache(context->device) : nullptr) {
    // The caller has freed the cached blocks, so it expects them in the free bytes.
    if (cache->release_cache_if_idle() && call.forward() != kSuccess) {
      return call.get_or_forward_status();
    }
    cache->adjust_memory_info(call.get_argument<std::size_t*>(0),
                              call.get_argument<std::size_t*>(1));
  }
  return kSuccess;
}

int Interceptor::export_handle(Call& call) {
  const auto address = call.get_argument<Address>(1);
  if (const auto block = finder_.find_block(address)) return LegacyIpc::export_block(call, *block);
  // Another process may still have it open after its owner has freed it.
  for (DeviceCache& cache : caches_) cache.get_allocations().disable_caching(address);
  return call.forward();
}

int Interceptor::open_handle(Call& call) {
  const std::optional<Context> context =
      LegacyIpc::has_snugfit_handle(call) ? get_allocation_context(call) : std::nullopt;
  if (!context) return call.forward();
  return ipc_.open_handle(call, allocator_.get_heap(context->device), context->handle);
}

// The current device gains access to the memory of the device or context in the first argument.
int Interceptor::enable_peer_access(Call& call) {
  has_peers_ = true;
  const int status = call.forward();
  if (status != kSuccess && status != kPeerAccessAlreadyEnabled) return status;
  const int accessing_device = get_current_device();
  int owning_device = call.get_argument<int>(0);
  if (call.get_hook().kind == HookKind::kEnablePeerContext) {
    const ScopedContext scope(call.get_argument<CUctx_st*>(0));
    owning_device = get_current_device();
  }
  try {
    allocator_.get_heap(owning_device).grant_peer_access(accessing_device);
    ipc_.grant_access(owning_device, accessing_device);
  } catch (const DriverError& error) {
    log(LogLevel::kError, std::format("cannot give device {} access to the pages of device {}: {}",
                                      accessing_device, owning_device, error.what()));
    return error.get_code();
  }
  return status;
}

}  // namespace snugfit::preload

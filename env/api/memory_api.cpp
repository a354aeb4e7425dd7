// The C interface to the process's allocator.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <mutex>
#include <string>

#include "allocator/common/errors.h"
#include "allocator/driver/device.h"
#include "env/api/global_allocator.h"
#include "env/api/oom_reporter.h"
#include "env/api/snugfit.h"

namespace snugfit {
namespace {

// cudaStreamLegacy is an alias of the null stream. cudaStreamPerThread denotes a different stream
// on each thread, so it cannot order a block's reuse.
Stream normalize_stream(Stream stream) {
  return stream == reinterpret_cast<Stream>(1) ? nullptr : stream;
}
bool is_per_thread_stream(Stream stream) { return stream == reinterpret_cast<Stream>(2); }

std::string& get_last_error() {
  thread_local std::string message;
  return message;
}

SnugfitStatus translate_current_exception() noexcept {
  try {
    try {
      throw;
    } catch (const OutOfMemoryError& failure) {
      get_last_error() = report_oom(failure);
      return kSnugfitOutOfMemory;
    } catch (const UsageError& usage_error) {
      get_last_error() = usage_error.what();
      return kSnugfitMisuse;
    } catch (const std::exception& error) {
      get_last_error() = error.what();
    }
  } catch (const std::bad_alloc&) {
    get_last_error().clear();
  }
  return kSnugfitError;
}

template <typename Action>
SnugfitStatus translate_exceptions(const Action& action) noexcept {
  try {
    action();
    return kSnugfitOk;
  } catch (...) {
    return translate_current_exception();
  }
}

// If so, snugfit_malloc's caller is a MemPool, which treats null as out of memory, releases its
// cache and retries. Otherwise PyTorch would use null as a tensor's address.
bool is_native_allocator_active() {
  void* library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  // c10::cuda::CUDACachingAllocator::allocator. The native one's vtable is in the same library.
  auto* current =
      static_cast<void***>(dlsym(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE"));
  Dl_info variable{};
  Dl_info vtable{};
  const bool is_native = current != nullptr && *current != nullptr &&
                         dladdr(static_cast<const void*>(current), &variable) != 0 &&
                         dladdr(**current, &vtable) != 0 && variable.dli_fbase == vtable.dli_fbase;
  dlclose(library);
  return is_native;
}

// cudaDeviceEnablePeerAccess is invisible here and does not apply to pages, so this grants access
// between all devices that have allocated through this API. A MemPool's peers do not allocate
// through it, so under a MemPool every device is granted access.
Heap& get_heap_with_peer_access(int device) {
  static std::array<std::atomic<bool>, Allocator::kMaxDevices> device_used_flags{};
  static std::mutex mutex;
  const auto is_used = [](int ordinal) -> auto& {
    return device_used_flags[static_cast<size_t>(ordinal)];
  };
  Allocator& allocator = get_global_allocator();
  Heap& heap = allocator.get_heap(device);
  if (is_used(device)) return heap;
  throw_if_forked();  // A forked child may have inherited a locked mutex.
  const std::lock_guard guard(mutex);
  const bool is_serving_mem_pool = is_native_allocator_active();
  for (int peer = 0; peer < std::min(driver::get_device_count(), Allocator::kMaxDevices); ++peer) {
    if (peer == device || !(is_used(peer) || is_serving_mem_pool)) continue;
    if (driver::can_access_peer(peer, device)) heap.grant_peer_access(peer);
    if (is_used(peer) && driver::can_access_peer(device, peer))
      allocator.get_heap(peer).grant_peer_access(device);
  }
  is_used(device) = true;
  return heap;
}

void check_output_pointer(const void* output) {
  if (output == nullptr) throw UsageError("snugfit: the output pointer is null");
}

}  // namespace
}  // namespace snugfit

using snugfit::get_global_allocator;
using snugfit::Heap;

const char* snugfit_last_error() { return snugfit::get_last_error().c_str(); }

SnugfitStatus snugfit_allocate(void** pointer, size_t bytes, int device, CUstream_st* stream) {
  return snugfit::translate_exceptions([&] {
    snugfit::check_output_pointer(static_cast<const void*>(pointer));
    *pointer = nullptr;
    Heap& heap = snugfit::get_heap_with_peer_access(device);
    *pointer = snugfit::is_per_thread_stream(stream)
                   ? heap.allocate_untracked(bytes, stream)
                   : heap.allocate(bytes, snugfit::normalize_stream(stream));
  });
}

SnugfitStatus snugfit_deallocate(void* pointer) {
  return snugfit::translate_exceptions([&] { get_global_allocator().free(pointer); });
}

SnugfitStatus snugfit_record_stream(void* pointer, int device, CUstream_st* stream) {
  return snugfit::translate_exceptions([&] {
    if (snugfit::is_per_thread_stream(stream)) {
      throw snugfit::UsageError(
          "snugfit: cudaStreamPerThread cannot be recorded; pass an explicit stream");
    }
    if (pointer == nullptr) return;
    const int validated_device = get_global_allocator().get_heap(device).get_device();
    get_global_allocator().record_stream(pointer, validated_device,
                                         snugfit::normalize_stream(stream));
  });
}

SnugfitStatus snugfit_empty_cache() {
  return snugfit::translate_exceptions(
      [] { get_global_allocator().for_each_heap([](Heap& heap) { heap.empty_cache(); }); });
}

SnugfitStatus snugfit_usage(int device, SnugfitUsage* usage) {
  return snugfit::translate_exceptions([&] {
    snugfit::check_output_pointer(usage);
    const snugfit::Statistics statistics = get_global_allocator().get_heap(device).get_statistics();
    const snugfit::Stat& allocated = statistics.allocated.bytes[snugfit::kAll];
    const snugfit::Stat& reserved = statistics.reserved.bytes[snugfit::kAll];
    *usage = {static_cast<size_t>(allocated.current), static_cast<size_t>(reserved.current),
              static_cast<size_t>(allocated.peak), static_cast<size_t>(reserved.peak)};
  });
}

void* snugfit_malloc(size_t bytes, int device, CUstream_st* stream) {
  try {
    return snugfit::get_heap_with_peer_access(device).allocate_untracked(bytes, stream);
  } catch (const snugfit::OutOfMemoryError& failure) {
    if (snugfit::is_native_allocator_active()) return nullptr;
    throw std::runtime_error(snugfit::report_oom(failure));
  }
}

void snugfit_free(void* pointer, size_t /*bytes*/, int /*device*/, CUstream_st* stream) {
  if (pointer == nullptr) return;
  try {
    get_global_allocator().free_untracked(pointer, stream);
  } catch (const snugfit::UseAfterForkError&) {
    return;  // The parent process owns the memory.
  }
}

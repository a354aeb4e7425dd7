#include "torch_plugin/replay/allocators.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/PeerToPeerAccess.h>
#include <dlfcn.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "env/simulator/control.h"

// libc10_cuda exports this for libtorch_cuda, and no header declares it.
namespace c10::cuda::_internal {
// NOLINTNEXTLINE(readability-identifier-naming)
void setHasPrimaryContext(bool (*has_context)(DeviceIndex));
}  // namespace c10::cuda::_internal

namespace snugfit::replay {
namespace {

// Searches the adapter and libsnugfit.so, which it links.
template <typename Function>
Function* find_snugfit_function(const char* name) {
  void* adapter = dlopen("libsnugfit_torch.so", RTLD_LAZY);
  void* function = adapter ? dlsym(adapter, name) : nullptr;
  if (!function) throw std::runtime_error(std::string("cannot load snugfit: ") + dlerror());
  return reinterpret_cast<Function*>(function);
}

auto find_snugfit_install() {
  return find_snugfit_function<const char*()>("snugfit_torch_install");
}

}  // namespace

AllocatorKind parse_allocator(std::string_view name) {
  const auto* found = std::ranges::find(kAllocatorNames, name);
  if (found == kAllocatorNames.end()) {
    throw std::invalid_argument("unknown allocator '" + std::string(name) + "'");
  }
  return static_cast<AllocatorKind>(found - kAllocatorNames.begin());
}

void load_snugfit() { find_snugfit_install(); }

void install_allocator(AllocatorKind kind, int device_count, bool is_plugin_mode) {
  namespace caching = c10::cuda::CUDACachingAllocator;
  c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
  if (const std::string backend = caching::name(); backend != "native") {
    throw std::runtime_error("backend:" + backend +
                             " cannot be replayed; remove it from PYTORCH_CUDA_ALLOC_CONF");
  }
  if (kind == AllocatorKind::kSnugfit) {
    if (const char* error = find_snugfit_install()()) throw std::runtime_error(error);
    find_snugfit_function<void(uint64_t (*)())>("snugfit_set_clock")(
        [] { return snugfit_sim_counters().modelled_memory_us; });
    if (!is_plugin_mode) find_snugfit_function<void()>("snugfit_assume_hooks")();
  } else if (kind == AllocatorKind::kTorchExpandable) {
    // This also resets the max_split_size_mb, rounding and GC settings from the environment.
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
  }
  caching::init(device_count);
  c10::cuda::detail::init_p2p_access_cache(device_count);  // Read by expandable segments.
}

}  // namespace snugfit::replay

// Exposes to the Python tests the parts of PyTorch's allocator interface that have no binding.
#include <c10/cuda/CUDACachingAllocator.h>

#include <map>

namespace c10 {
namespace {

namespace caching = cuda::CUDACachingAllocator;

bool (*free_memory_callback)() = nullptr;
std::map<caching::TraceEntry::Action, int64_t> bytes_by_action;

struct ProbeCallback : FreeMemoryCallback {
  bool Execute() override { return free_memory_callback != nullptr && free_memory_callback(); }
};

}  // namespace

// NOLINTNEXTLINE(misc-use-anonymous-namespace): PyTorch's macro.
REGISTER_FREE_MEMORY_CALLBACK(snugfit_probe, ProbeCallback)

#pragma GCC visibility push(default)
extern "C" {

size_t get_largest_free_block() {
  size_t largest_bytes = 0;
  caching::cacheInfo(0, &largest_bytes);
  return largest_bytes;
}

size_t get_expandable_bytes() {
  size_t total_bytes = 0;
  for (const auto& segment : caching::getExpandableSegmentSizes(0))
    total_bytes += segment.total_size;
  return total_bytes;
}

void get_base_allocation(void* pointer, void** base, size_t* size) {
  *base = caching::getBaseAllocation(pointer, size);
}

void set_free_memory_callback(bool (*callback)()) { free_memory_callback = callback; }

void start_tracking() {
  caching::attachAllocatorTraceTracker([](const caching::TraceEntry& entry) {
    bytes_by_action[entry.action_] += static_cast<int64_t>(entry.size_);
  });
}

int64_t get_tracked_bytes(const char* action) {
  return bytes_by_action[CachingDeviceAllocator::parseTraceEntryAction(action)];
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace c10

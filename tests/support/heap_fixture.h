// One heap on a small simulated device, with every allocation checked against a ShadowMemory.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "allocator/heap.h"
#include "tests/support/shadow_memory.h"

namespace snugfit::test {

inline constexpr std::size_t kDeviceCapacity = 512 * kMiB;

// Resets the simulator. Every method throws InvariantViolation when an invariant is violated.
class HeapFixture {
 public:
  using Action = std::function<void()>;

  explicit HeapFixture(const Options& options = {},
                       const SnugfitSimConfig& config = make_two_device_config(kDeviceCapacity),
                       FreeMemoryCallback callback = {});

  // Allocates, and submits a write to the block. The write stays pending until the test completes
  // it or the heap synchronizes.
  void* allocate(std::size_t bytes, Stream stream = nullptr);
  // Returns null if out of memory.
  void* try_allocate(std::size_t bytes, Stream stream = nullptr);
  void free(void* block);
  // Submits a read of `block` to `reader`, ordered after the work on `writer`.
  void read(void* block, Stream writer, Stream reader);
  // Fills the device with blocks of `bytes`, and frees every second one.
  void fragment_heap(std::size_t bytes);
  // Captures `work` on `stream` into the pool, as PyTorch does.
  cudaGraphExec_t capture(PoolId pool, Stream stream, const Action& work);

  // True at first, as under the preload library.
  void set_has_hooks(bool has_hooks) {
    heap_->update_options([=](Options& options) { options.has_hooks = has_hooks; });
  }

  Heap& heap() { return *heap_; }
  std::size_t get_reserved_bytes() const { return snugfit_sim_held_bytes(0); }

  void check_invariants();
  // Frees every block, empties the cache, and checks that no driver resource remains.
  void free_all_and_check_leaks();

  // Wraps each call that the fixture makes to the heap. Tests replace it to inject faults.
  std::function<void(const Action&)> call_heap = [](const Action& action) { action(); };
  Stream side_stream = nullptr;
  Stream third_stream = nullptr;

 private:
  ShadowMemory shadow_{false};
  std::map<void*, ShadowMemory::Allocation> live_blocks_;
  std::unique_ptr<Heap> heap_;
};

inline bool matches_any_stream(Stream /*unused*/) { return true; }

inline Options make_backing_options(bool uses_pages) {
  Options options;
  options.expandable_segments = uses_pages;
  options.segments.is_expandable_explicit = uses_pages;  // So that private pools use pages too.
  return options;
}

}  // namespace snugfit::test

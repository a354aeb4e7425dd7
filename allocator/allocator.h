// The heaps of all the devices of a process. Any thread may call any method.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "allocator/heap.h"

namespace snugfit {

class SNUGFIT_EXPORT Allocator {
 public:
  static constexpr int kMaxDevices = 128;

  struct FreedBlock {
    Heap* heap = nullptr;
    std::size_t size = 0;
  };

  // Makes no driver call until a heap is needed. `on_thread_start` runs when the release thread
  // starts, which is after the driver has been initialized.
  static std::unique_ptr<Allocator> create(Options options,
                                           std::function<void()> on_thread_start = {});
  virtual ~Allocator() = default;

  // Throws UsageError if there is no such device.
  virtual Heap& get_heap(int device) = 0;
  // Null if the device has not been used.
  virtual Heap* find_heap(int device) const = 0;
  template <typename Visitor>
  void for_each_heap(Visitor&& visit) const {
    for (int device = 0; device < kMaxDevices; ++device) {
      if (Heap* found = find_heap(device)) visit(*found);
    }
  }

  // These call the Heap method of the same name, on the heap of `device` or the one that owns
  // `pointer`. They throw UsageError if `pointer` is not a live block, except that free() accepts
  // null.
  virtual void* allocate(int device, std::size_t bytes, Stream stream) = 0;
  virtual FreedBlock free(void* pointer) = 0;
  virtual void free_untracked(void* pointer, Stream stream) = 0;
  virtual void record_stream(void* pointer, int stream_device, Stream stream) = 0;
  virtual std::pair<Heap*, Heap::AllocationInfo> find_allocation(void* pointer) = 0;

  virtual Options get_options() = 0;
  // These four apply to present and future heaps.
  virtual void set_backing(bool expandable_segments, const SegmentOptions& segments) = 0;
  // Only for the options that describe the process.
  virtual void update_options(const std::function<void(Options&)>& update) = 0;
  void set_has_hooks(bool has_hooks) {
    update_options([=](Options& options) { options.has_hooks = has_hooks; });
  }
  // Before the first allocation only.
  virtual void set_free_memory_callback(FreeMemoryCallback callback) = 0;

  // Stops the release thread, which must happen before the driver shuts down. Waits for a few
  // seconds at most.
  virtual void stop_release_thread() = 0;
  // For a forked child: from now on the heaps throw UseAfterForkError.
  virtual void disable_after_fork() = 0;
};

}  // namespace snugfit

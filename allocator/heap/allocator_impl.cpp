// Creates a heap for each device on first use, and finds the heap that owns a pointer.
#include <array>
#include <atomic>
#include <format>

#include "allocator/allocator.h"
#include "allocator/common/log.h"
#include "allocator/heap/heap_impl.h"
#include "allocator/heap/release_thread.h"

namespace snugfit {
namespace {

class AllocatorImpl final : public Allocator {
 public:
  AllocatorImpl(Options options, std::function<void()> on_thread_start)
      : options_(std::move(options)), on_thread_start_(std::move(on_thread_start)) {}
  ~AllocatorImpl() override {
    release_thread_.reset();
    for (auto& heap : heaps_) delete heap.load();
  }

  HeapImpl& get_heap(int device) override {
    HeapImpl* found = find_heap(device);
    return found != nullptr ? *found : create_heap(device);
  }
  HeapImpl* find_heap(int device) const override {
    return static_cast<unsigned>(device) < kMaxDevices
               ? heaps_[static_cast<std::size_t>(device)].load(std::memory_order_acquire)
               : nullptr;
  }

  [[gnu::flatten]] void* allocate(int device, std::size_t bytes, Stream stream) override {
    return get_heap(device).allocate(bytes, stream);
  }
  [[gnu::flatten]] FreedBlock free(void* pointer) override {
    HeapImpl* last_owner = last_owner_.load(std::memory_order_acquire);
    if (last_owner != nullptr) [[likely]] {
      if (const std::size_t size = last_owner->free(pointer)) [[likely]]
        return {last_owner, size};
    }
    return free_in_any_heap(pointer);
  }
  void free_untracked(void* pointer, Stream stream) override {
    find_owner(pointer, [&](Heap& heap) { return heap.free_untracked(pointer, stream) > 0; });
  }
  void record_stream(void* pointer, int stream_device, Stream stream) override {
    find_owner(pointer,
               [&](Heap& heap) { return heap.record_stream(pointer, stream_device, stream); });
  }
  std::pair<Heap*, Heap::AllocationInfo> find_allocation(void* pointer) override {
    Heap::AllocationInfo info{};
    Heap& owner = find_owner(pointer, [&](Heap& heap) {
      const std::optional<Heap::AllocationInfo> found = heap.find_allocation(pointer);
      if (found) info = *found;
      return found.has_value();
    });
    return {&owner, info};
  }

  Options get_options() override {
    if (!is_readable_after_fork_) throw_if_disabled();
    const MutexLock lock(mutex_);
    return options_;
  }
  void set_backing(bool expandable_segments, const SegmentOptions& segments) override {
    throw_if_disabled();
    const MutexLock lock(mutex_);
    options_.expandable_segments = expandable_segments;
    options_.segments = segments;
    for_each_heap([&](Heap& heap) { heap.set_backing(expandable_segments, segments); });
  }
  void update_options(const std::function<void(Options&)>& update) override {
    throw_if_disabled();
    const MutexLock lock(mutex_);
    update(options_);
    for_each_heap([&](Heap& heap) { heap.update_options(update); });
  }
  void set_free_memory_callback(FreeMemoryCallback callback) override {
    throw_if_disabled();
    const MutexLock lock(mutex_);
    for_each_heap(
        [&](Heap& heap) { static_cast<HeapImpl&>(heap).set_free_memory_callback(callback); });
    free_memory_callback_ = std::move(callback);
  }

  void stop_release_thread() override {
    if (!is_disabled_) release_thread_->stop();  // The thread does not survive a fork.
  }
  // A child that was forked before any device was used may still initialize CUDA, unless a thread
  // of the parent was changing the options.
  void disable_after_fork() override {
    const std::unique_lock<std::mutex> lock(mutex_, std::try_to_lock);
    is_readable_after_fork_ = lock.owns_lock();
    if (has_initialized_driver_ || !lock.owns_lock()) is_disabled_ = true;
    for_each_heap([](Heap& heap) { static_cast<HeapImpl&>(heap).disable_after_fork(); });
  }

 private:
  void throw_if_disabled() const {
    if (is_disabled_) throw UseAfterForkError();
  }

  [[gnu::noinline]] HeapImpl& create_heap(int device) {
    throw_if_disabled();
    has_initialized_driver_ = true;
    const int device_count = std::min(driver::get_device_count(), kMaxDevices);
    if (device < 0 || device >= device_count) {
      throw UsageError(
          std::format("snugfit: there is no GPU {}; this process sees {}", device, device_count));
    }
    const MutexLock lock(mutex_);
    if (HeapImpl* existing = find_heap(device)) return *existing;
    if (release_thread_->try_start() && on_thread_start_) on_thread_start_();
    auto* heap = new HeapImpl(device, options_, free_memory_callback_, captures_);
    heaps_[static_cast<std::size_t>(device)].store(heap, std::memory_order_release);
    return *heap;
  }

  // Calls `try_heap` on each heap, the last owner first, until it returns true.
  template <typename Function>
  Heap& find_owner(void* pointer, const Function& try_heap) {
    HeapImpl* last_owner = last_owner_.load(std::memory_order_acquire);
    if (last_owner != nullptr && try_heap(*last_owner)) return *last_owner;
    for (int device = 0; device < kMaxDevices; ++device) {
      HeapImpl* other = find_heap(device);
      if (other == nullptr || other == last_owner || !try_heap(*other)) continue;
      last_owner_.store(other, std::memory_order_release);
      return *other;
    }
    throw UsageError(std::format(
        "snugfit: invalid device pointer {}: it is not the start of a live allocation, so it was "
        "freed already, points inside a block, or came from another allocator",
        pointer));
  }

  [[gnu::noinline]] FreedBlock free_in_any_heap(void* pointer) {
    if (pointer == nullptr) return {};
    std::size_t size = 0;
    Heap& owner = find_owner(pointer, [&](Heap& heap) { return (size = heap.free(pointer)) > 0; });
    return {&owner, size};
  }

  std::chrono::milliseconds scan_heaps(std::chrono::milliseconds now) const {
    std::chrono::milliseconds delay(1000);
    for_each_heap([&](Heap& heap) {
      try {
        delay = std::min(delay, heap.release_idle(now));
      } catch (const std::exception& error) {
        // The program sees a sticky error itself, at its next CUDA call.
        log(LogLevel::kDebug, error.what());
      }
    });
    return delay;
  }

  std::atomic<HeapImpl*> last_owner_ = nullptr;
  std::array<std::atomic<HeapImpl*>, kMaxDevices> heaps_{};
  std::atomic<bool> has_initialized_driver_ = false;
  std::atomic<bool> is_disabled_ = false;
  std::atomic<bool> is_readable_after_fork_ = false;
  const std::shared_ptr<CaptureTracker> captures_ = std::make_shared<CaptureTracker>();
  std::unique_ptr<ReleaseThread> release_thread_ = std::make_unique<ReleaseThread>(
      [this](std::chrono::milliseconds now) { return scan_heaps(now); });

  Mutex mutex_;
  Options options_ SNUGFIT_GUARDED_BY(mutex_);
  FreeMemoryCallback free_memory_callback_ SNUGFIT_GUARDED_BY(mutex_);
  std::function<void()> on_thread_start_ SNUGFIT_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Allocator> Allocator::create(Options options,
                                             std::function<void()> on_thread_start) {
  return std::make_unique<AllocatorImpl>(std::move(options), std::move(on_thread_start));
}

}  // namespace snugfit

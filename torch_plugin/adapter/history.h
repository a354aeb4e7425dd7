// Forwards heap events to PyTorch's memory history and trace trackers. No overhead until enabled.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "allocator/allocator.h"
#include "torch_plugin/torch_compat.h"

namespace snugfit::adapter {

namespace caching = c10::cuda::CUDACachingAllocator;

using Context = std::shared_ptr<c10::GatheredContext>;

class History {
 public:
  struct Settings {
    bool is_enabled = false;
    caching::CreateContextFn gather_context = nullptr;
    caching::RecordContext when = caching::RecordContext::NEVER;
    std::size_t max_entries = 1;
    std::vector<caching::TraceEntry::Action> skipped_actions;
  };

  // Attaches the calling thread's stack trace to the events that it causes within this scope. The
  // constructor may acquire the GIL, so the thread must not hold a lock.
  class ScopedStackCapture {
   public:
    ScopedStackCapture(History& history, caching::RecordContext level);
    ~ScopedStackCapture();
    ScopedStackCapture(const ScopedStackCapture&) = delete;
    ScopedStackCapture& operator=(const ScopedStackCapture&) = delete;

   private:
    Context stack_;
    const Context* outer_stack_;
  };

  // Metadata attached to the calling thread's trace entries.
  struct ThreadMetadata {
    std::vector<std::string> compile_contexts;
    std::string metadata;
  };
  static ThreadMetadata& get_thread_metadata();

  explicit History(snugfit::Allocator& core) : core_(core) {}

  void configure(Settings settings, bool clear);
  void add_tracker(caching::AllocatorTraceTracker tracker);
  void recover_in_forked_child();
  bool is_enabled() const { return is_enabled_; }

  // Records an event that does not originate in a heap.
  void record_event(caching::TraceEntry::Action action, int device, Address address,
                    std::size_t size, Stream stream = nullptr, PoolId pool = {});
  void annotate(int device, const std::vector<std::pair<std::string, std::string>>& entries);

  std::vector<caching::TraceEntry> get_trace(int device);
  std::vector<c10::CachingDeviceAllocator::AnnotationEntry> get_annotations();
  // Both return null if no stack trace was recorded.
  Context find_block_context(Address address);
  Context find_segment_context(Address address);
  // Returns the "file:line" that allocated each block, or "". Empty if no stack traces are
  // recorded. Acquires the GIL.
  std::vector<std::string> find_source_lines(std::span<const Address> blocks);

 private:
  void update_observers();
  void observe(int device, const HeapEvent& event) noexcept;
  void add_trace_entry(caching::TraceEntry::Action action, int device, const HeapEvent& event,
                       Context context);

  snugfit::Allocator& core_;
  std::atomic<bool> is_enabled_ = false;
  std::mutex observers_mutex_;  // Acquired before a heap's lock.

  std::mutex mutex_;  // Acquired after a heap's lock. Guards the members below.
  Settings settings_;
  std::shared_ptr<const std::vector<caching::AllocatorTraceTracker>> trackers_;
  std::map<int, std::deque<caching::TraceEntry>> traces_;
  std::deque<c10::CachingDeviceAllocator::AnnotationEntry> annotations_;
  std::unordered_map<Address, Context> block_contexts_;
  std::map<Address, std::pair<Address, Context>> segment_contexts_;  // begin -> (end, context)
};

}  // namespace snugfit::adapter

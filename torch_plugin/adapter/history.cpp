#include "torch_plugin/adapter/history.h"

#include <c10/cuda/CUDAFunctions.h>
#include <torch/csrc/profiler/combined_traceback.h>

#include <algorithm>

#include "allocator/common/log.h"
#include "torch_plugin/adapter/fork.h"

namespace snugfit::adapter {
namespace {

using caching::RecordContext;
using caching::TraceEntry;

// Tensors may be freed after thread-local destructors have run, so the destructor leaves `value`
// empty but valid.
union ThreadMetadataStorage {
  ThreadMetadataStorage() noexcept : value() {}
  ~ThreadMetadataStorage() { History::ThreadMetadata released = std::move(value); }

  History::ThreadMetadata value;
};
thread_local ThreadMetadataStorage thread_storage;
thread_local const Context* current_stack = nullptr;

Context get_current_stack() { return current_stack != nullptr ? *current_stack : nullptr; }

c10::approx_time_t get_time_us() { return c10::getTimeSinceEpoch() / 1000; }

TraceEntry::Action to_trace_action(HeapEvent::Kind kind) {
  switch (kind) {
    case HeapEvent::kAllocate:
      return TraceEntry::ALLOC;
    case HeapEvent::kFreeRequested:
      return TraceEntry::FREE_REQUESTED;
    case HeapEvent::kFreeCompleted:
      return TraceEntry::FREE_COMPLETED;
    case HeapEvent::kSegmentAllocated:
      return TraceEntry::SEGMENT_ALLOC;
    case HeapEvent::kSegmentFreed:
      return TraceEntry::SEGMENT_FREE;
    case HeapEvent::kPageMapped:
      return TraceEntry::SEGMENT_MAP;
    case HeapEvent::kPageUnmapped:
      break;
  }
  return TraceEntry::SEGMENT_UNMAP;
}

bool is_user_python_file(std::string_view file) {
  const bool is_python = file.ends_with(".py") || file.starts_with('<');
  return is_python && file.find("-packages/torch/") == std::string_view::npos;
}

template <typename Entry>
void trim_to_newest(std::deque<Entry>& entries, std::size_t count) {
  while (entries.size() > count) entries.pop_front();
}

}  // namespace

History::ScopedStackCapture::ScopedStackCapture(History& history, RecordContext level) {
  caching::CreateContextFn gather_context = nullptr;
  if (history.is_enabled()) {
    const std::lock_guard guard(history.mutex_);
    if (history.settings_.when >= level) gather_context = history.settings_.gather_context;
  }
  if (gather_context != nullptr) stack_ = gather_context();
  outer_stack_ = std::exchange(current_stack, &stack_);
}

History::ScopedStackCapture::~ScopedStackCapture() { current_stack = outer_stack_; }

History::ThreadMetadata& History::get_thread_metadata() { return thread_storage.value; }

void History::configure(Settings settings, bool clear) {
  {
    const std::lock_guard guard(mutex_);
    if (!settings.is_enabled) {
      settings = {};
      // The free events that would erase these entries are no longer observed.
      block_contexts_.clear();
      segment_contexts_.clear();
    }
    if (clear || !settings.is_enabled) {
      traces_.clear();
      annotations_.clear();
    }
    settings_ = std::move(settings);
    is_enabled_ = settings_.is_enabled;
  }
  ignore_after_fork([&] { update_observers(); });
}

void History::add_tracker(caching::AllocatorTraceTracker tracker) {
  {
    const std::lock_guard guard(mutex_);
    std::vector<caching::AllocatorTraceTracker> trackers;
    if (trackers_) trackers = *trackers_;
    trackers.push_back(std::move(tracker));
    trackers_ = std::make_shared<const decltype(trackers)>(std::move(trackers));
  }
  ignore_after_fork([&] { update_observers(); });
}

void History::recover_in_forked_child() {
  reset_if_locked(observers_mutex_);
  reset_if_locked(mutex_, settings_, trackers_, traces_, annotations_, block_contexts_,
                  segment_contexts_);
  is_enabled_ = settings_.is_enabled;
}

// Also covers devices that are not yet in use: creating a heap creates no context.
void History::update_observers() {
  const std::lock_guard observers_guard(observers_mutex_);
  std::unique_lock guard(mutex_);
  const bool has_listeners = settings_.is_enabled || trackers_;
  guard.unlock();
  if (!has_listeners) return core_.for_each_heap([](Heap& heap) { heap.set_observer({}); });
  for (int device = 0; device < c10::cuda::device_count(); ++device) {
    core_.get_heap(device).set_observer(
        [this, device](const HeapEvent& event) { observe(device, event); });
  }
}

void History::observe(int device, const HeapEvent& event) noexcept {
  try {
    Context context = get_current_stack();
    {
      const std::lock_guard guard(mutex_);
      const bool should_store = context && settings_.is_enabled;
      if (event.kind == HeapEvent::kAllocate) {
        if (should_store) block_contexts_[event.address] = context;
      } else if (event.kind == HeapEvent::kFreeRequested ||
                 event.kind == HeapEvent::kFreeCompleted) {
        if (const auto entry = block_contexts_.find(event.address);
            entry != block_contexts_.end()) {
          if (!context) context = entry->second;
          if (event.kind == HeapEvent::kFreeCompleted) block_contexts_.erase(entry);
        }
      } else if (event.kind == HeapEvent::kSegmentAllocated ||
                 event.kind == HeapEvent::kPageMapped) {
        if (should_store) segment_contexts_[event.address] = {event.address + event.size, context};
      } else {
        segment_contexts_.erase(segment_contexts_.lower_bound(event.address),
                                segment_contexts_.lower_bound(event.address + event.size));
      }
    }
    add_trace_entry(to_trace_action(event.kind), device, event, std::move(context));
  } catch (const std::exception& error) {
    log(LogLevel::kError, error.what());  // From a tracker. A heap observer must not throw.
  }
}

void History::add_trace_entry(TraceEntry::Action action, int device, const HeapEvent& event,
                              Context context) {
  std::unique_lock guard(mutex_);
  if (!settings_.is_enabled && !trackers_) return;
  const ThreadMetadata& thread_metadata = get_thread_metadata();
  const TraceEntry entry(
      action, static_cast<c10::DeviceIndex>(device), event.address, event.size, event.stream,
      event.pool, get_time_us(),
      settings_.when >= RecordContext::ALLOC ? std::move(context) : nullptr,
      thread_metadata.compile_contexts.empty() ? "N/A" : thread_metadata.compile_contexts.back(),
      thread_metadata.metadata);
  if (settings_.is_enabled && std::ranges::count(settings_.skipped_actions, action) == 0) {
    traces_[device].push_back(entry);
    trim_to_newest(traces_[device], settings_.max_entries);
  }
  const auto trackers = trackers_;
  guard.unlock();
  if (!trackers) return;
  for (const caching::AllocatorTraceTracker& tracker : *trackers) tracker(entry);
}

void History::record_event(TraceEntry::Action action, int device, Address address, std::size_t size,
                           Stream stream, PoolId pool) {
  add_trace_entry(action, device, {{}, address, size, stream, pool}, get_current_stack());
}

void History::annotate(int device,
                       const std::vector<std::pair<std::string, std::string>>& entries) {
  const std::lock_guard guard(mutex_);
  auto& annotation =
      annotations_.emplace_back(static_cast<c10::DeviceIndex>(device), get_time_us());
  for (const auto& [name, value] : entries) annotation.recordUserMetadata(name, value);
  trim_to_newest(annotations_, settings_.max_entries);
}

std::vector<TraceEntry> History::get_trace(int device) {
  const std::lock_guard guard(mutex_);
  return {traces_[device].begin(), traces_[device].end()};
}

std::vector<c10::CachingDeviceAllocator::AnnotationEntry> History::get_annotations() {
  const std::lock_guard guard(mutex_);
  return {annotations_.begin(), annotations_.end()};
}

Context History::find_block_context(Address address) {
  const std::lock_guard guard(mutex_);
  const auto entry = block_contexts_.find(address);
  return entry != block_contexts_.end() ? entry->second : nullptr;
}

std::vector<std::string> History::find_source_lines(std::span<const Address> blocks) {
  if (!is_enabled()) return {};
  std::vector<Context> contexts;
  std::vector<torch::CapturedTraceback*> stacks;
  std::vector<std::size_t> block_indices;
  for (std::size_t block_index = 0; block_index < blocks.size(); ++block_index) {
    Context context = find_block_context(blocks[block_index]);
    auto* stack = dynamic_cast<torch::CapturedTraceback*>(context.get());
    if (stack == nullptr) continue;
    contexts.push_back(std::move(context));
    stacks.push_back(stack);
    block_indices.push_back(block_index);
  }
  if (stacks.empty()) return {};
  const torch::SymbolizedTracebacks symbolized = torch::symbolize(stacks);
  std::vector<std::string> lines(blocks.size());
  for (std::size_t index = 0; index < stacks.size(); ++index) {
    for (const std::uint64_t frame_index : symbolized.tracebacks[index]) {
      const torch::unwind::Frame& frame = symbolized.all_frames[frame_index];
      if (!is_user_python_file(frame.filename)) continue;
      lines[block_indices[index]] = frame.filename + ":" + std::to_string(frame.lineno);
      break;
    }
  }
  return lines;
}

Context History::find_segment_context(Address address) {
  const std::lock_guard guard(mutex_);
  const auto after = segment_contexts_.upper_bound(address);
  if (after == segment_contexts_.begin()) return nullptr;
  const auto& [end, context] = std::prev(after)->second;
  return address < end ? context : nullptr;
}

}  // namespace snugfit::adapter

// Snapshots, and the controls of the memory history.
#include <c10/cuda/CUDAFunctions.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "torch_plugin/adapter/torch_allocator.h"

namespace snugfit::adapter {
namespace {

using caching::TraceEntry;

// PyTorch's viewer replays a trace backward from the final segments, and fails on a mapping that
// spans two segments. That is common here, since streams and slabs share pages. This class performs
// the same replay, and splits each mapping at segment boundaries.
class MappingSplitter {
 public:
  explicit MappingSplitter(const std::vector<SegmentInfo>& segments) {
    for (const SegmentInfo& segment : segments) {
      if (segment.is_paged) runs_[segment.extent.begin] = {segment.extent.end, segment.stream};
    }
  }

  std::vector<TraceEntry> split_mappings(const std::vector<TraceEntry>& trace) {
    std::vector<TraceEntry> reversed;
    for (auto entry = trace.rbegin(); entry != trace.rend(); ++entry) {
      const Extent extent{entry->addr_, entry->addr_ + entry->size_};
      if (entry->action_ != TraceEntry::SEGMENT_MAP) {
        if (entry->action_ == TraceEntry::SEGMENT_UNMAP) insert(extent, entry->stream_);
        reversed.push_back(*entry);
        continue;
      }
      for (const Extent part : remove(extent)) {
        TraceEntry& split_entry = reversed.emplace_back(*entry);
        split_entry.addr_ = part.begin;
        split_entry.size_ = part.size();
      }
    }
    return {reversed.rbegin(), reversed.rend()};
  }

 private:
  struct Run {
    Address end;
    void* stream;
  };

  void insert(Extent extent, void* stream) {
    auto next = runs_.lower_bound(extent.end);
    if (next != runs_.end() && next->first == extent.end && next->second.stream == stream) {
      extent.end = next->second.end;
      next = runs_.erase(next);
    }
    if (next != runs_.begin()) {
      const auto& [begin, before] = *std::prev(next);
      if (before.end == extent.begin && before.stream == stream) extent.begin = begin;
    }
    runs_[extent.begin] = {extent.end, stream};
  }

  // Returns the intersection of `extent` with each run, in descending address order.
  std::vector<Extent> remove(Extent extent) {
    std::vector<Extent> parts;
    for (;;) {
      const auto after = runs_.lower_bound(extent.end);
      if (after == runs_.begin() || std::prev(after)->second.end <= extent.begin) return parts;
      const auto [begin, run] = *std::prev(after);
      runs_.erase(begin);
      parts.push_back({std::max(begin, extent.begin), std::min(run.end, extent.end)});
      if (begin < extent.begin) runs_[begin] = {extent.begin, run.stream};
      if (run.end > extent.end) runs_[extent.end] = run;
    }
  }

  std::map<Address, Run> runs_;
};

// In PyTorch's snapshot, a free block keeps the size that was last requested at its address.
using RequestedSizes = std::unordered_map<Address, std::size_t>;

RequestedSizes find_last_requested_sizes(const std::vector<TraceEntry>& trace) {
  RequestedSizes sizes;
  for (const TraceEntry& entry : trace) {
    if (entry.action_ == TraceEntry::ALLOC) sizes[entry.addr_] = entry.size_;
  }
  return sizes;
}

caching::SegmentInfo make_segment_info(int device, const SegmentInfo& record, History& history,
                                       const RequestedSizes& last_requested_sizes) {
  caching::SegmentInfo segment;
  segment.device = static_cast<c10::DeviceIndex>(device);
  segment.address = record.extent.begin;
  segment.total_size = record.extent.size();
  segment.stream = record.stream;
  segment.is_large = !record.is_small;
  segment.is_expandable = record.is_paged;
  if (record.is_paged)
    torch_compat::set_address_range(segment, record.range.begin, record.range.size());
  segment.owner_private_pool_id = record.pool;
  // A small segment serves unrelated requests, and PyTorch shows no stack for it.
  if (!record.is_small)
    segment.context_when_allocated = history.find_segment_context(record.extent.begin);
  for (const BlockInfo& block : record.blocks) {
    const bool is_active = block.state != BlockInfo::kFree;
    const bool is_allocated = block.state == BlockInfo::kAllocated;
    const auto last_request = last_requested_sizes.find(block.address);
    const std::size_t requested = is_active || last_request == last_requested_sizes.end()
                                      ? block.requested_size
                                      : std::min(last_request->second, block.size);
    segment.blocks.push_back({block.size, requested, 0, is_allocated, is_active,
                              is_active ? history.find_block_context(block.address) : nullptr});
    segment.allocated_size += is_allocated ? block.size : 0;
    segment.active_size += is_active ? block.size : 0;
    segment.requested_size += block.requested_size;
  }
  return segment;
}

caching::AllocatorConfigInfo get_current_settings() {
  using TorchConfig = c10::CachingAllocator::AcceleratorAllocatorConfig;
  using TorchCudaConfig = caching::CUDAAllocatorConfig;
  caching::AllocatorConfigInfo settings{};
  settings.garbage_collection_threshold = TorchConfig::garbage_collection_threshold();
  settings.max_split_size = TorchConfig::max_split_size();
  settings.pinned_num_register_threads = TorchCudaConfig::pinned_num_register_threads();
  settings.expandable_segments = TorchConfig::use_expandable_segments();
  settings.release_lock_on_malloc = TorchCudaConfig::release_lock_on_cudamalloc();
  settings.pinned_use_host_register = TorchCudaConfig::pinned_use_cuda_host_register();
  settings.graph_capture_record_stream_reuse = TorchCudaConfig::graph_capture_record_stream_reuse();
  settings.last_allocator_settings = TorchConfig::last_allocator_settings();
  settings.roundup_power2_divisions = TorchConfig::roundup_power2_divisions();
  torch_compat::add_newer_settings(settings);
  return settings;
}

}  // namespace

caching::SnapshotInfo TorchAllocator::snapshot(c10::MempoolId_t pool, bool include_traces) {
  caching::SnapshotInfo result;
  result.config_metadata = get_current_settings();
  if (include_traces) result.external_annotations = history_.get_annotations();
  for (int device = 0; device < c10::cuda::device_count(); ++device) {
    Heap* heap = core_.find_heap(device);
    const auto records = heap != nullptr ? heap->get_segments() : std::vector<SegmentInfo>{};
    const auto trace = include_traces ? history_.get_trace(device) : std::vector<TraceEntry>{};
    if (include_traces)
      result.device_traces.push_back(MappingSplitter(records).split_mappings(trace));
    const RequestedSizes last_requested_sizes = find_last_requested_sizes(trace);
    std::size_t active_bytes = 0;
    for (const SegmentInfo& record : records) {
      if (pool != c10::MempoolId_t{} && record.pool != PoolId(pool)) continue;
      caching::SegmentInfo& segment = result.segments.emplace_back(
          make_segment_info(device, record, history_, last_requested_sizes));
      segment.registration_counter = custom_segment_order_.get_index(record.extent.begin);
      active_bytes += segment.active_size;
    }
    history_.record_event(TraceEntry::SNAPSHOT, device, 0, active_bytes, nullptr, pool);
  }
  return result;
}

std::vector<caching::StreamSegmentSize> TorchAllocator::getExpandableSegmentSizes(
    c10::DeviceIndex device) {
  std::map<std::pair<Stream, bool>, std::size_t> totals;
  for (const SegmentInfo& segment : core_.get_heap(device).get_segments()) {
    if (segment.is_paged) totals[{segment.stream, segment.is_small}] += segment.extent.size();
  }
  std::vector<caching::StreamSegmentSize> sizes;
  sizes.reserve(totals.size());
  for (const auto& [kind, bytes] : totals) sizes.emplace_back(kind.first, kind.second, bytes);
  return sizes;
}

void TorchAllocator::recordHistory(bool enabled, caching::CreateContextFn gather_context,
                                   size_t max_entries, caching::RecordContext when, bool clear,
                                   const std::vector<std::string>& skipped_actions) {
  TORCH_CHECK(when == caching::RecordContext::NEVER || gather_context != nullptr,
              "snugfit: context_recorder must not be null unless `when` is NEVER");
  History::Settings settings{enabled, gather_context, when, std::max<size_t>(max_entries, 1), {}};
  for (const std::string& action : skipped_actions) {
    settings.skipped_actions.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(action));
  }
  history_.configure(std::move(settings), clear);
  set_slow_path_flag(kRecording, enabled);
}

void TorchAllocator::recordAnnotation(
    const std::vector<std::pair<std::string, std::string>>& entries) {
  if (history_.is_enabled()) history_.annotate(c10::cuda::current_device(), entries);
}

void TorchAllocator::pushCompileContext(std::string& context) {
  if (history_.is_enabled()) History::get_thread_metadata().compile_contexts.push_back(context);
}

void TorchAllocator::popCompileContext() {
  std::vector<std::string>& contexts = History::get_thread_metadata().compile_contexts;
  if (!contexts.empty()) contexts.pop_back();
}

bool TorchAllocator::supportsUserMetadata() { return true; }

Context TorchAllocator::getContextForPointer(const void* pointer) {
  const auto address = reinterpret_cast<Address>(pointer);
  Context context = history_.find_block_context(address);
  if (context || !history_.is_enabled()) return context;
  core_.for_each_heap([&](Heap& heap) {
    for (const SegmentInfo& segment : heap.get_segments()) {
      if (!segment.extent.contains({address, address + 1})) continue;
      const auto after = std::ranges::upper_bound(segment.blocks, address, {}, &BlockInfo::address);
      context = history_.find_block_context(std::prev(after)->address);
    }
  });
  return context;
}

void TorchAllocator::annotateMemory(const void* pointer, const std::string& metadata) {
  void* const address = const_cast<void*>(pointer);
  bool is_live = false;
  core_.for_each_heap([&](Heap& heap) { is_live |= heap.get_allocation_size(address) > 0; });
  TORCH_CHECK(is_live, "snugfit: cannot annotate ", pointer, ": no live allocation starts there");
  const auto [heap, block] = locate(address);
  if (const auto action = torch_compat::get_annotate_action()) {
    const History::ScopedStackCapture stack_capture(history_, caching::RecordContext::ALLOC);
    std::string previous_metadata =
        std::exchange(History::get_thread_metadata().metadata, metadata);
    history_.record_event(*action, heap->get_device(), block.extent.begin, block.requested_size,
                          block.stream, block.pool);
    History::get_thread_metadata().metadata = std::move(previous_metadata);
  }
}

}  // namespace snugfit::adapter

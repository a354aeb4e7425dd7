// Settings, statistics, limits and peer access.
#include <algorithm>
#include <optional>

#include "env/api/global_allocator.h"
#include "torch_plugin/adapter/failed_captures.h"
#include "torch_plugin/adapter/torch_allocator.h"

namespace snugfit::adapter {
namespace {

c10::CachingAllocator::Stat to_torch_stat(const Stat& stat) {
  return {stat.current, stat.peak, stat.total_added, stat.total_removed};
}

c10::CachingAllocator::StatArray to_torch_stat(const StatArray& stats) {
  return {to_torch_stat(stats[kAll]), to_torch_stat(stats[kSmall]), to_torch_stat(stats[kLarge])};
}

}  // namespace

void TorchAllocator::init(int device_count) {
  if (initialized()) return;
  const auto variable = read_settings_variable();
  if (variable && variable != variable_at_install_) {
    c10::CachingAllocator::setAllocatorSettings(*variable);
  }
  // As in PyTorch, per_process_memory_fraction is read only now.
  limits_.initialize(read_options().limit, parse_options("").limit);
  CUDAPluggableAllocator::init(device_count);
  limits_.set_rejection_fraction(torch_compat::get_rejection_fraction());
}

std::string TorchAllocator::name() {
  if (!initialized()) record_requested_backend(read_settings_variable().value_or(""));
  return is_native_backend_requested_ ? "native" : "snugfit";
}

void TorchAllocator::record_requested_backend(const std::string& text) {
  if (requests_native_backend(text)) is_native_backend_requested_ = true;
}

void TorchAllocator::apply_settings_at_install() {
  const std::string text = c10::CachingAllocator::getAllocatorSettings();
  record_requested_backend(text);
  publish_expandable_segments(read_options().expandable_segments);
  apply_settings(text);
}

void TorchAllocator::apply_settings(const std::string& text) {
  if (const auto is_explicit = find_explicit_expandable_segments(text)) {
    is_expandable_explicit_ = *is_explicit;
  }
  // PyTorch's value overrides SNUGFIT_CONF here, so that a library can disable virtual memory.
  const bool is_expandable =
      c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments();
  SegmentOptions segments = read_options().segments;
  segments.is_expandable_explicit =
      is_expandable &&
      (is_expandable_explicit_ || parse_options("").segments.is_expandable_explicit);
  segments.reuse_recorded_blocks_in_capture =
      caching::CUDAAllocatorConfig::graph_capture_record_stream_reuse();
  ignore_after_fork([&] {
    core_.set_backing(is_expandable, segments);
    if (initialized()) limits_.set_rejection_fraction(torch_compat::get_rejection_fraction());
  });
}

void TorchAllocator::recover_in_forked_child() {
  history_.recover_in_forked_child();
  limits_.recover_in_forked_child();
  custom_segment_order_.recover_in_forked_child();
  reset_if_locked(oom_mutex_, oom_observers_, rejection_observers_);
}

void TorchAllocator::emptyCache(c10::MempoolId_t pool) {
  const History::ScopedStackCapture stack_capture(history_, caching::RecordContext::ALL);
  ignore_after_fork([&] {
    release_failed_captures(core_);
    core_.for_each_heap([&](Heap& heap) {
      pool == c10::MempoolId_t{} ? heap.empty_cache() : heap.empty_pool(pool);
    });
    importer_.unmap_released_imports();
  });
}

double TorchAllocator::getMemoryFraction(c10::DeviceIndex device) {
  return core_.get_heap(device).get_memory_fraction();
}

void TorchAllocator::setMemoryFraction(double fraction, c10::DeviceIndex device) {
  TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction,
              ". Please set within [0, 1].");
  limits_.set_fraction(device, fraction);
}

void TorchAllocator::cacheInfo(c10::DeviceIndex device, size_t* largest_block) {
  *largest_block = std::max(*largest_block, core_.get_heap(device).get_largest_available_size());
}

caching::DeviceStats TorchAllocator::getDeviceStats(c10::DeviceIndex device) {
  // A forked child cannot create the heap of a device that its parent did not use.
  Heap* heap = nullptr;
  ignore_after_fork([&] { heap = &core_.get_heap(device); });
  const Statistics heap_stats = heap != nullptr ? heap->get_statistics() : Statistics{};
  caching::DeviceStats stats;
  stats.allocation = to_torch_stat(heap_stats.allocated.count);
  stats.allocated_bytes = to_torch_stat(heap_stats.allocated.bytes);
  stats.active = to_torch_stat(heap_stats.active.count);
  stats.active_bytes = to_torch_stat(heap_stats.active.bytes);
  stats.segment = to_torch_stat(heap_stats.reserved.count);
  stats.reserved_bytes = to_torch_stat(heap_stats.reserved.bytes);
  stats.inactive_split = to_torch_stat(heap_stats.inactive_split.count);
  stats.inactive_split_bytes = to_torch_stat(heap_stats.inactive_split.bytes);
  stats.requested_bytes = to_torch_stat(heap_stats.requested);
  stats.oversize_allocations = to_torch_stat(heap_stats.oversize_blocks);
  stats.oversize_segments = to_torch_stat(heap_stats.oversize_segments);
  stats.num_alloc_retries = heap_stats.retry_count;
  const std::int64_t rejection_count = limits_.get_rejection_count(device);
  torch_compat::set_rejection_count(stats, rejection_count);
  stats.num_ooms = std::max<std::int64_t>(heap_stats.oom_count - rejection_count, 0);
  stats.num_sync_all_streams = heap_stats.synchronize_count;
  stats.num_device_alloc = heap_stats.device_allocation_count;
  stats.num_device_free = heap_stats.device_free_count;
  stats.max_split_size = heap_stats.max_split_bytes;
  if (heap == nullptr) return stats;
  for (const auto& [pool, bytes] : heap->get_pool_reserved_bytes()) {
    torch_compat::set_pool_bytes(stats, pool, to_torch_stat(bytes));
  }
  return stats;
}

void TorchAllocator::resetAccumulatedStats(c10::DeviceIndex device) {
  ignore_after_fork([&] { core_.get_heap(device).reset_accumulated_stats(); });
  limits_.reset_rejection_count(device);
}

void TorchAllocator::resetPeakStats(c10::DeviceIndex device) {
  ignore_after_fork([&] { core_.get_heap(device).reset_peak_stats(); });
}

void TorchAllocator::enablePeerAccess(c10::DeviceIndex device, c10::DeviceIndex device_to_access) {
  CUDAPluggableAllocator::enablePeerAccess(device, device_to_access);  // For segments.
  core_.get_heap(device_to_access).grant_peer_access(device);
  importer_.grant_access(device_to_access, device);
}

cudaError_t TorchAllocator::memcpyAsync(void* destination, int destination_device,
                                        const void* source, int source_device, size_t bytes,
                                        cudaStream_t stream, bool has_peer_access) {
  // Without peer access, only cudaMemcpyPeerAsync can copy between pages of two devices.
  if (has_peer_access || destination_device == source_device) {
    return cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToDevice, stream);
  }
  return cudaMemcpyPeerAsync(destination, destination_device, source, source_device, bytes, stream);
}

}  // namespace snugfit::adapter

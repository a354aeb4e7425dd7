// The private pools of CUDA graphs and of torch.cuda.MemPool.
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>

#include "env/api/snugfit.h"
#include "torch_plugin/adapter/failed_captures.h"
#include "torch_plugin/adapter/torch_allocator.h"

namespace snugfit::adapter {
namespace {

struct PoolCheckpoint final : caching::AllocatorState {
  explicit PoolCheckpoint(Checkpoint saved) : checkpoint(std::move(saved)) {}

  Checkpoint checkpoint;
};

void* to_pointer(Address address) { return reinterpret_cast<void*>(address); }

CustomSegmentAllocator wrap_custom_allocator(const std::shared_ptr<caching::CUDAAllocator>& source,
                                             c10::DeviceIndex device, SegmentOrder& order) {
  const auto allocate = [source, device, &order](std::size_t bytes) {
    const c10::cuda::CUDAGuard guard(device);
    // Most custom allocators call cudaMalloc, which a capture permits only in relaxed mode.
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    void* segment = source->raw_alloc(bytes);
    segment != nullptr ? order.add(segment) : (void)cudaGetLastError();
    return segment;
  };
  const auto free = [source, &order](void* segment) {
    order.remove(segment);
    source->raw_delete(segment);
  };
  return {allocate, free};
}

}  // namespace

void SegmentOrder::add(void* segment) {
  const std::lock_guard guard(mutex_);
  indices_[reinterpret_cast<Address>(segment)] = ++last_index_;
}

void SegmentOrder::remove(void* segment) {
  const std::lock_guard guard(mutex_);
  indices_.erase(reinterpret_cast<Address>(segment));
}

std::int32_t SegmentOrder::get_index(Address segment) {
  const std::lock_guard guard(mutex_);
  const auto entry = indices_.find(segment);
  return entry != indices_.end() ? entry->second : 0;
}

void TorchAllocator::beginAllocateToPool(c10::DeviceIndex device, c10::MempoolId_t pool,
                                         std::function<bool(cudaStream_t)> filter) {
  // A capture's filter accepts only its own streams, and never the default stream. The filters of
  // MemPool and of Inductor's warm-up accept every stream of a thread, and may stay open for the
  // whole program.
  release_failed_captures(core_);
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device);
  const bool may_capture = is_capturing(stream) || !filter(stream) || !filter(nullptr);
  const bool starts_graph = !is_capturing(stream) && !filter(stream);
  core_.get_heap(device).begin_pool(pool, std::move(filter), may_capture);
  if (starts_graph) add_open_capture(device, pool, stream);
}

void TorchAllocator::markCaptureBegin(c10::DeviceIndex device) {
  core_.get_heap(device).begin_capture();
}

void TorchAllocator::markCaptureEnd(c10::DeviceIndex device) {
  core_.get_heap(device).end_capture();
}

bool TorchAllocator::isCaptureContext(c10::DeviceIndex device) {
  return is_capturing(c10::cuda::getCurrentCUDAStream(device));
}

// is_small and page_bytes are unused: all size classes share one address range, and the heap
// chooses the page size.
void TorchAllocator::restoreExpandableSegment(c10::DeviceIndex device, cudaStream_t stream,
                                              c10::MempoolId_t pool, bool /*is_small*/,
                                              size_t address, size_t range_bytes,
                                              size_t /*page_bytes*/,
                                              caching::Expandable_Segments_Handle_Type handles,
                                              const torch_compat::MappedRanges& runs) {
  TORCH_CHECK(handles != caching::Expandable_Segments_Handle_Type::FABRIC_HANDLE,
              "snugfit: cannot restore a segment saved with fabric handles, which its pages do not "
              "support");
  std::vector<Extent> extents;
  extents.reserve(runs.size());
  for (const auto& [offset, bytes] : runs) {
    extents.push_back({address + offset, address + offset + bytes});
  }
  const History::ScopedStackCapture stack_capture(history_, caching::RecordContext::STATE);
  try {
    core_.get_heap(device).restore_range(pool, stream, {address, address + range_bytes}, extents);
  } catch (const OutOfMemoryError& failure) {
    report_oom(failure, stream);
  } catch (const UsageError& usage_error) {
    TORCH_CHECK(false, usage_error.what());
  }
}

void TorchAllocator::endAllocateToPool(c10::DeviceIndex device, c10::MempoolId_t pool) {
  ignore_after_fork([&] {
    remove_open_capture(device, pool);
    core_.get_heap(device).end_pool(pool);
  });
}

void TorchAllocator::releasePool(c10::DeviceIndex device, c10::MempoolId_t pool) {
  ignore_after_fork([&] { core_.get_heap(device).release_pool(pool); });
}

int TorchAllocator::getPoolUseCount(c10::DeviceIndex device, c10::MempoolId_t pool) {
  return core_.get_heap(device).get_pool_use_count(pool);
}

bool TorchAllocator::is_snugfit_allocator(const caching::CUDAAllocator& source) {
  const auto* pluggable = dynamic_cast<const CUDAPluggableAllocator*>(&source);
  if (pluggable == nullptr) return false;
  const auto& allocate = pluggable->*&TorchAllocator::alloc_fn_;
  const auto* function = allocate.target<decltype(&snugfit_malloc)>();
  return function != nullptr ? *function == &snugfit_malloc
                             : dynamic_cast<const TorchAllocator*>(pluggable) != nullptr;
}

void TorchAllocator::createOrIncrefPool(c10::DeviceIndex device, c10::MempoolId_t pool,
                                        std::shared_ptr<caching::CUDAAllocator> source) {
  std::optional<CustomSegmentAllocator> custom_allocator;
  // Segments from snugfit's own heap would be counted twice, so that allocator is ignored.
  if (source && !is_snugfit_allocator(*source))
    custom_allocator = wrap_custom_allocator(source, device, custom_segment_order_);
  core_.get_heap(device).retain_pool(pool, std::move(custom_allocator));
}

void TorchAllocator::setUseOnOOM(c10::DeviceIndex device, c10::MempoolId_t pool, bool use_on_oom) {
  ignore_after_fork([&] { core_.get_heap(device).set_use_on_oom(pool, use_on_oom); });
}

void TorchAllocator::setNoSplit(c10::DeviceIndex device, c10::MempoolId_t pool) {
  core_.get_heap(device).set_no_split(pool);
}

bool TorchAllocator::checkPoolLiveAllocations(c10::DeviceIndex device, c10::MempoolId_t pool,
                                              const std::unordered_set<void*>& expected) {
  const auto live = core_.get_heap(device).save_checkpoint(pool).blocks;
  return live.size() == expected.size() && std::ranges::all_of(live, [&](const auto& block) {
           return expected.contains(to_pointer(block.extent.begin));
         });
}

std::shared_ptr<caching::AllocatorState> TorchAllocator::getCheckpointState(c10::DeviceIndex device,
                                                                            c10::MempoolId_t pool) {
  return std::make_shared<PoolCheckpoint>(core_.get_heap(device).save_checkpoint(pool));
}

caching::CheckpointDelta TorchAllocator::setCheckpointPoolState(
    c10::DeviceIndex device, std::shared_ptr<caching::AllocatorState> state) {
  const auto* saved = dynamic_cast<const PoolCheckpoint*>(state.get());
  TORCH_CHECK(saved != nullptr, "snugfit: the checkpoint state was created by another allocator");
  const History::ScopedStackCapture stack_capture(history_, caching::RecordContext::STATE);
  caching::CheckpointDelta delta;
  for (const Address freed : core_.get_heap(device).restore_checkpoint(saved->checkpoint)) {
    delta.ptrs_freed.push_back(to_pointer(freed));
  }
  for (const Checkpoint::SavedBlock& block : saved->checkpoint.blocks) {
    delta.dataptrs_allocd.push_back(make_data_ptr(to_pointer(block.extent.begin), device));
  }
  return delta;
}

}  // namespace snugfit::adapter

// PyTorch's allocator interface, translated to snugfit's. Each group of methods has its own file.
#pragma once

#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "allocator/allocator.h"
#include "allocator/ipc/importer.h"
#include "torch_plugin/adapter/fork.h"
#include "torch_plugin/adapter/history.h"
#include "torch_plugin/adapter/limits.h"
#include "torch_plugin/adapter/settings.h"
#include "torch_plugin/torch_compat.h"

namespace snugfit::adapter {

// The order in which custom allocators returned their segments. NCCL registers them in that order,
// which unlike their addresses is the same on every rank.
class SegmentOrder {
 public:
  void add(void* segment);
  void remove(void* segment);
  // Starts at 1. Returns 0 for a segment that is not from a custom allocator.
  std::int32_t get_index(Address segment);
  void recover_in_forked_child() { reset_if_locked(mutex_, indices_); }

 private:
  std::mutex mutex_;
  std::map<Address, std::int32_t> indices_;
  std::int32_t last_index_ = 0;
};

class TorchAllocator final : public torch::cuda::CUDAPluggableAllocator::CUDAPluggableAllocator {
 public:
  // allocation.cpp
  // `native_allocator` is PyTorch's own allocator.
  TorchAllocator(snugfit::Allocator& core, caching::CUDAAllocator& native_allocator);
  c10::DataPtr allocate(size_t bytes) override;
  c10::DeleterFnPtr raw_deleter() const override;
  void* raw_alloc(size_t bytes) override;
  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override;
  void raw_delete(void* pointer) override;
  void recordStream(const c10::DataPtr& pointer, c10::cuda::CUDAStream stream) override;
  void enable(bool value) override { set_slow_path_flag(kUncached, !value); }
  bool isEnabled() const override;
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override;
  // NOLINTNEXTLINE(readability-identifier-naming): PyTorch's name, from 2.13.
  c10::DataPtr allocateWithAddress(size_t bytes, void* address) SNUGFIT_SINCE_2_13(override);

  // stats_and_settings.cpp
  void init(int device_count) override;
  // "native" if the program has set backend:native, and otherwise "snugfit".
  std::string name() override;
  // `text` is a settings string in PyTorch's syntax.
  void record_requested_backend(const std::string& text);
  // Both read the values that PyTorch has parsed.
  void apply_settings_at_install();
  void apply_settings(const std::string& text);
  // Reinitializes any of the adapter's mutexes that was locked at the fork.
  void recover_in_forked_child();
  void emptyCache(c10::MempoolId_t pool) override;
  double getMemoryFraction(c10::DeviceIndex device) override;
  void setMemoryFraction(double fraction, c10::DeviceIndex device) override;
  void cacheInfo(c10::DeviceIndex device, size_t* largest_block) override;
  caching::DeviceStats getDeviceStats(c10::DeviceIndex device) override;
  void resetAccumulatedStats(c10::DeviceIndex device) override;
  void resetPeakStats(c10::DeviceIndex device) override;
  void enablePeerAccess(c10::DeviceIndex device, c10::DeviceIndex device_to_access) override;
  cudaError_t memcpyAsync(void* destination, int destination_device, const void* source,
                          int source_device, size_t bytes, cudaStream_t stream,
                          bool has_peer_access) override;

  // pools.cpp
  void beginAllocateToPool(c10::DeviceIndex device, c10::MempoolId_t pool,
                           std::function<bool(cudaStream_t)> filter) override;
  void endAllocateToPool(c10::DeviceIndex device, c10::MempoolId_t pool) override;
  void releasePool(c10::DeviceIndex device, c10::MempoolId_t pool) override;
  int getPoolUseCount(c10::DeviceIndex device, c10::MempoolId_t pool) override;
  void createOrIncrefPool(c10::DeviceIndex device, c10::MempoolId_t pool,
                          std::shared_ptr<caching::CUDAAllocator> source) override;
  void setUseOnOOM(c10::DeviceIndex device, c10::MempoolId_t pool, bool use_on_oom) override;
  void setNoSplit(c10::DeviceIndex device, c10::MempoolId_t pool) override;
  bool checkPoolLiveAllocations(c10::DeviceIndex device, c10::MempoolId_t pool,
                                const std::unordered_set<void*>& expected) override;
  std::shared_ptr<caching::AllocatorState> getCheckpointState(c10::DeviceIndex device,
                                                              c10::MempoolId_t pool) override;
  caching::CheckpointDelta setCheckpointPoolState(
      c10::DeviceIndex device, std::shared_ptr<caching::AllocatorState> state) override;

  // snapshot.cpp
  caching::SnapshotInfo snapshot(c10::MempoolId_t pool, bool include_traces) override;
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(
      c10::DeviceIndex device) override;
  bool isHistoryEnabled() override { return history_.is_enabled(); }
  void recordHistory(bool enabled, caching::CreateContextFn gather_context, size_t max_entries,
                     caching::RecordContext when, bool clear,
                     const std::vector<std::string>& skipped_actions) override;
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& entries) override;
  void pushCompileContext(std::string& context) override;
  void popCompileContext() override;
  void setUserMetadata(const std::string& text) override {
    History::get_thread_metadata().metadata = text;
  }
  std::string getUserMetadata() override { return History::get_thread_metadata().metadata; }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    history_.add_tracker(std::move(tracker));
  }

  // ipc.cpp
  void* getBaseAllocation(void* pointer, size_t* size) override;
  caching::ShareableHandle shareIpcHandle(void* pointer) override;
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override;

  // Each is defined in the file of its group.
  // NOLINTNEXTLINE(bugprone-macro-parentheses): declares a method.
#define SNUGFIT_DECLARE(since, result, name, parameters, _) result name parameters since(override);
  SNUGFIT_NEWER_METHODS(SNUGFIT_DECLARE)
#undef SNUGFIT_DECLARE

 private:
  // Reasons to take the slow path, as bits so that the fast path needs one comparison.
  enum SlowPathFlag : std::uint8_t { kUncached = 1, kRecording = 2 };
  static void set_slow_path_flag(SlowPathFlag flag, bool is_set);

  static void free_cached(void* pointer);
  cudaStream_t get_current_stream(c10::DeviceIndex device, size_t bytes);
  void* allocate_block(c10::DeviceIndex device, size_t bytes, cudaStream_t stream);
  c10::DataPtr allocate_slow(c10::DeviceIndex device, size_t bytes, cudaStream_t stream);
  [[noreturn]] void report_oom(const OutOfMemoryError& failure, cudaStream_t stream);
  static c10::DataPtr make_data_ptr(void* pointer, c10::DeviceIndex device);
  std::pair<Heap*, Heap::AllocationInfo> locate(void* pointer);
  static bool is_snugfit_allocator(const caching::CUDAAllocator& source);

  snugfit::Allocator& core_;
  caching::CUDAAllocator& native_allocator_;
  // PyTorch's allocator reads the variable when CUDA starts, so scripts set it after the import.
  const std::optional<std::string> variable_at_install_ = read_settings_variable();
  std::atomic<bool> is_native_backend_requested_ = false;
  std::atomic<bool> is_expandable_explicit_ = false;
  std::once_flag native_allocator_init_flag_;
  History history_;
  Limits limits_;
  ipc::Importer importer_;
  SegmentOrder custom_segment_order_;

  std::mutex oom_mutex_;  // Guards the members below.
  std::vector<caching::OutOfMemoryObserver> oom_observers_;
  std::vector<caching::OutOfMemoryObserver> rejection_observers_;
};

}  // namespace snugfit::adapter

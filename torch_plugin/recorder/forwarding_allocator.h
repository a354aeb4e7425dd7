#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "torch_plugin/torch_compat.h"

namespace snugfit::recorder {

namespace caching = c10::cuda::CUDACachingAllocator;

// Forwards to another allocator every call that the trace does not record.
class ForwardingAllocator : public caching::CUDAAllocator {
 public:
  using Device = c10::DeviceIndex;

  explicit ForwardingAllocator(caching::CUDAAllocator& inner) : inner_(inner) {}

  std::string name() override { return inner_.name(); }
  void init(int device_count) override { inner_.init(device_count); }
  bool initialized() override { return inner_.initialized(); }
  void enable(bool value) override { inner_.enable(value); }
  bool isEnabled() const override { return inner_.isEnabled(); }
  bool is_simple_data_ptr(const c10::DataPtr& block) const override {
    return inner_.is_simple_data_ptr(block);
  }
  void copy_data(void* destination, const void* source, size_t bytes) const override {
    inner_.copy_data(destination, source, bytes);
  }

  double getMemoryFraction(Device device) override { return inner_.getMemoryFraction(device); }
  void setMemoryFraction(double fraction, Device device) override {
    inner_.setMemoryFraction(fraction, device);
  }
  std::pair<size_t, size_t> getMemoryInfo(Device device) override {
    return inner_.getMemoryInfo(device);
  }
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(Device device) override {
    return inner_.getExpandableSegmentSizes(device);
  }
  void cacheInfo(Device device, size_t* largest_block_bytes) override {
    inner_.cacheInfo(device, largest_block_bytes);
  }
  void* getBaseAllocation(void* address, size_t* bytes) override {
    return inner_.getBaseAllocation(address, bytes);
  }
  caching::DeviceStats getDeviceStats(Device device) override {
    return inner_.getDeviceStats(device);
  }
  void resetAccumulatedStats(Device device) override { inner_.resetAccumulatedStats(device); }
  void resetPeakStats(Device device) override { inner_.resetPeakStats(device); }

  int getPoolUseCount(Device device, c10::MempoolId_t pool) override {
    return inner_.getPoolUseCount(device, pool);
  }
  void setUseOnOOM(Device device, c10::MempoolId_t pool, bool use_on_oom) override {
    inner_.setUseOnOOM(device, pool, use_on_oom);
  }
  void setNoSplit(Device device, c10::MempoolId_t pool) override {
    inner_.setNoSplit(device, pool);
  }
  bool checkPoolLiveAllocations(Device device, c10::MempoolId_t pool,
                                const std::unordered_set<void*>& expected) override {
    return inner_.checkPoolLiveAllocations(device, pool, expected);
  }

  caching::SnapshotInfo snapshot(c10::MempoolId_t pool, bool include_traces) override {
    return inner_.snapshot(pool, include_traces);
  }
  bool isHistoryEnabled() override { return inner_.isHistoryEnabled(); }
  void recordHistory(bool enabled, caching::CreateContextFn gather, size_t max_entries,
                     caching::RecordContext when, bool clear,
                     const std::vector<std::string>& skip_actions) override {
    inner_.recordHistory(enabled, gather, max_entries, when, clear, skip_actions);
  }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& entries) override {
    inner_.recordAnnotation(entries);
  }
  void pushCompileContext(std::string& context) override { inner_.pushCompileContext(context); }
  void popCompileContext() override { inner_.popCompileContext(); }
  void setUserMetadata(const std::string& metadata) override { inner_.setUserMetadata(metadata); }
  std::string getUserMetadata() override { return inner_.getUserMetadata(); }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    inner_.attachOutOfMemoryObserver(std::move(observer));
  }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    inner_.attachAllocatorTraceTracker(std::move(tracker));
  }

  caching::ShareableHandle shareIpcHandle(void* address) override {
    return inner_.shareIpcHandle(address);
  }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    return inner_.getIpcDevPtr(std::move(handle));
  }
  void enablePeerAccess(Device device, Device peer) override {
    inner_.enablePeerAccess(device, peer);
  }
  cudaError_t memcpyAsync(void* destination, int destination_device, const void* source,
                          int source_device, size_t bytes, cudaStream_t stream,
                          bool peer_access) override {
    return inner_.memcpyAsync(destination, destination_device, source, source_device, bytes, stream,
                              peer_access);
  }

  // NOLINTBEGIN(bugprone-macro-parentheses): defines a method.
#define SNUGFIT_FORWARD(since, result, name, parameters, arguments) \
  since(result name parameters override { return inner_.name arguments; })
  // NOLINTEND(bugprone-macro-parentheses)
  SNUGFIT_NEWER_METHODS(SNUGFIT_FORWARD)
#undef SNUGFIT_FORWARD

 protected:
  caching::CUDAAllocator& inner() const { return inner_; }

 private:
  caching::CUDAAllocator& inner_;
};

}  // namespace snugfit::recorder

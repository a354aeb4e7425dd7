#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <cstdint>
#include <vector>

#include "torch_plugin/replay/cost_timer.h"
#include "torch_plugin/trace/trace_reader.h"

namespace snugfit::replay {

// Emulates everything the traced program does except allocating and freeing: it manages the
// streams, pools and captures, and submits device work.
class WorkloadEmulator {
 public:
  WorkloadEmulator(const trace::Trace& trace, CostTimer& timer);

  // Makes the target of `alloc`, its stream and pool, current. Returns true if the target changed.
  bool select_target(const trace::Event& alloc) {
    if (get_target_key(alloc) == target_key_) [[likely]]
      return false;
    switch_target(alloc);
    return true;
  }
  // Submits work on the stream of `alloc`, as a real program does after an allocation.
  void submit_pending_work(const trace::Event& alloc) {
    submit_pending_work(streams_[alloc.stream]);
  }

  // Submits work that writes the block that `alloc` allocated.
  void submit_write(const trace::Event& alloc, const c10::DataPtr& block);
  // Submits work on `stream` that reads the block, ordered after the write.
  void submit_read(const trace::Event& alloc, const c10::DataPtr& block, uint16_t stream);

  void record_stream(const c10::DataPtr& block, uint16_t stream);

  // Applies a step, empty_cache, pool or capture event.
  void apply_control_event(const trace::Event& event);

 private:
  static constexpr uint64_t kNoTarget = UINT64_MAX;

  struct Stream {
    c10::cuda::CUDAStream torch_stream;
    cudaStream_t handle;
    uint64_t last_submit_step = 0;
  };

  static uint64_t get_target_key(const trace::Event& alloc) {
    return (static_cast<uint32_t>(alloc.pool) << 16) | alloc.stream;
  }

  void switch_target(const trace::Event& alloc);
  void set_device(c10::DeviceIndex device);
  void submit_pending_work(Stream& stream);
  void add_stream_dependency(uint16_t signaling_stream, uint16_t waiting_stream);
  void begin_capture(uint16_t pool, uint16_t stream);
  void end_capture(uint16_t pool);

  const trace::Trace& trace_;
  CostTimer& timer_;
  std::vector<Stream> streams_;
  // Indexed by pool: the streams of its open capture, starting with the origin stream.
  std::vector<std::vector<uint16_t>> captures_;
  int open_capture_count_ = 0;
  uint64_t target_key_ = kNoTarget;
  uint64_t step_ = 1;
  uint16_t pool_ = 0;
  c10::DeviceIndex device_ = -1;
};

}  // namespace snugfit::replay

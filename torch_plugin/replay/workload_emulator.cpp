#include "torch_plugin/replay/workload_emulator.h"

#include <algorithm>

#include "env/simulator/control.h"

namespace snugfit::replay {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;
using trace::Op;

// The size of PyTorch's per-device stream pool. Later requests reuse the same streams.
constexpr int kStreamPoolSize = 32;

c10::cuda::CUDAStream make_stream(const trace::Stream& stream, int& side_stream_count) {
  const auto device = static_cast<c10::DeviceIndex>(stream.device);
  if (stream.is_default) return c10::cuda::getDefaultCUDAStream(device);
  if (++side_stream_count <= kStreamPoolSize) return c10::cuda::getStreamFromPool(false, device);
  cudaStream_t handle = nullptr;
  C10_CUDA_CHECK(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking));
  return c10::cuda::getStreamFromExternal(handle, device);
}

uint64_t to_address(const c10::DataPtr& block) { return reinterpret_cast<uint64_t>(block.get()); }

}  // namespace

WorkloadEmulator::WorkloadEmulator(const trace::Trace& trace, CostTimer& timer)
    : trace_(trace), timer_(timer), captures_(trace.pool_devices.size()) {
  std::vector<int> side_stream_counts(trace.device_count());
  for (const trace::Stream& stream : trace.streams) {
    set_device(static_cast<c10::DeviceIndex>(stream.device));
    const c10::cuda::CUDAStream torch_stream =
        make_stream(stream, side_stream_counts[stream.device]);
    streams_.push_back({torch_stream, torch_stream.stream()});
  }
}

void WorkloadEmulator::set_device(c10::DeviceIndex device) {
  if (device == device_) return;
  C10_CUDA_CHECK(cudaSetDevice(device));
  device_ = device;
  target_key_ = kNoTarget;
}

void WorkloadEmulator::submit_pending_work(Stream& stream) {
  if (stream.last_submit_step == step_) return;
  stream.last_submit_step = step_;
  timer_.exclude([&] {
    set_device(stream.torch_stream.device_index());
    snugfit_sim_submit(stream.handle);
  });
}

void WorkloadEmulator::switch_target(const trace::Event& alloc) {
  std::vector<uint16_t>& capture = captures_[alloc.pool];
  if (!capture.empty() && std::ranges::count(capture, alloc.stream) == 0) {
    add_stream_dependency(capture.front(), alloc.stream);
    capture.push_back(alloc.stream);
  }
  Stream& stream = streams_[alloc.stream];
  set_device(stream.torch_stream.device_index());
  c10::cuda::setCurrentCUDAStream(stream.torch_stream);
  pool_ = alloc.pool;
  target_key_ = get_target_key(alloc);
}

void WorkloadEmulator::add_stream_dependency(uint16_t signaling_stream, uint16_t waiting_stream) {
  timer_.exclude([&] {
    cudaEvent_t event = nullptr;
    set_device(streams_[signaling_stream].torch_stream.device_index());
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    C10_CUDA_CHECK(cudaEventRecord(event, streams_[signaling_stream].handle));
    set_device(streams_[waiting_stream].torch_stream.device_index());
    C10_CUDA_CHECK(cudaStreamWaitEvent(streams_[waiting_stream].handle, event, 0));
    C10_CUDA_CHECK(cudaEventDestroy(event));
  });
}

void WorkloadEmulator::submit_write(const trace::Event& alloc, const c10::DataPtr& block) {
  if (alloc.bytes == 0) return;
  snugfit_sim_touch(streams_[alloc.stream].handle, to_address(block), alloc.bytes);
}

void WorkloadEmulator::submit_read(const trace::Event& alloc, const c10::DataPtr& block,
                                   uint16_t stream) {
  // An event cannot order work across a capture boundary.
  if (alloc.bytes == 0 || open_capture_count_ > 0) return;
  add_stream_dependency(alloc.stream, stream);
  if (streams_[stream].torch_stream.device_index() == block.device().index()) {
    snugfit_sim_read(streams_[stream].handle, to_address(block), alloc.bytes);
  } else {
    snugfit_sim_submit(streams_[stream].handle);  // Traces do not record peer access.
  }
}

void WorkloadEmulator::record_stream(const c10::DataPtr& block, uint16_t stream) {
  submit_pending_work(streams_[stream]);
  caching::recordStream(block, streams_[stream].torch_stream);
}

void WorkloadEmulator::begin_capture(uint16_t pool, uint16_t stream) {
  set_device(streams_[stream].torch_stream.device_index());
  C10_CUDA_CHECK(cudaStreamBeginCapture(streams_[stream].handle, cudaStreamCaptureModeGlobal));
  captures_[pool] = {stream};
  ++open_capture_count_;
}

void WorkloadEmulator::end_capture(uint16_t pool) {
  std::vector<uint16_t>& capture = captures_[pool];
  if (capture.empty()) return;
  for (size_t i = 1; i < capture.size(); ++i) add_stream_dependency(capture[i], capture.front());
  cudaGraph_t graph = nullptr;
  C10_CUDA_CHECK(cudaStreamEndCapture(streams_[capture.front()].handle, &graph));
  C10_CUDA_CHECK(cudaGraphDestroy(graph));
  capture.clear();
  --open_capture_count_;
}

void WorkloadEmulator::apply_control_event(const trace::Event& event) {
  const auto device = static_cast<c10::DeviceIndex>(trace_.pool_devices[event.pool]);
  const c10::MempoolId_t pool_id = {0, event.pool};
  target_key_ = kNoTarget;
  switch (event.op) {
    case Op::kStep:
      ++step_;
      return timer_.exclude(snugfit_sim_finish_all);
    case Op::kEmptyCache:
      return caching::emptyCache();
    case Op::kPoolCreate:
      return caching::get()->createOrIncrefPool(device, pool_id);
    case Op::kPoolBegin:
      return caching::beginAllocateToPool(
          device, pool_id, [this, pool = event.pool](cudaStream_t) { return pool_ == pool; });
    case Op::kCaptureBegin:
      return timer_.exclude([&] { begin_capture(event.pool, event.stream); });
    case Op::kPoolEnd:
      timer_.exclude([&] { end_capture(event.pool); });
      return caching::endAllocateToPool(device, pool_id);
    case Op::kPoolRelease:
      return caching::releasePool(device, pool_id);
    case Op::kAlloc:
    case Op::kFree:
    case Op::kRecordStream:
      return;
  }
}

}  // namespace snugfit::replay

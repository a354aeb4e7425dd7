#include "allocator/driver/external_context.h"

#include <thread>

#include "allocator/driver/api.h"
#include "allocator/driver/event.h"
#include "allocator/driver/memory.h"

namespace snugfit::driver::external {
namespace {

// Retains the primary context only for one call, so that its owner's last release still destroys
// it.
struct RetainedDevice : Device {
  explicit RetainedDevice(int ordinal) : Device(ordinal) { open(); }
};

}  // namespace

bool is_driver_initialized() {
  CUcontext current = nullptr;
  return get_api().cuCtxGetCurrent(&current) != CUDA_ERROR_NOT_INITIALIZED;
}

std::optional<Context> get_current_context() {
  Context current;
  const bool exists = get_api().cuCtxGetCurrent(&current.handle) == CUDA_SUCCESS &&
                      current.handle != nullptr &&
                      get_api().cuCtxGetDevice(&current.device) == CUDA_SUCCESS;
  return exists ? std::optional(current) : std::nullopt;
}

CUctx_st* get_primary_context(int device) {
  return has_primary_context(device) ? RetainedDevice(device).get_context() : nullptr;
}

bool synchronize() { return get_api().cuCtxSynchronize() == CUDA_SUCCESS; }

bool is_capturing(Stream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return get_api().cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

std::size_t get_free_bytes(int device) { return RetainedDevice(device).get_free_bytes(); }

bool wait_until_idle(int device, std::chrono::microseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  const RetainedDevice retained_device(device);
  const ContextGuard scope(retained_device);
  Event fence;
  if (!fence.record_context(retained_device)) return true;  // No cuCtxRecordEvent.
  while (!fence.is_complete()) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

void free_segments(int device, std::span<const Address> segments) {
  const RetainedDevice retained_device(device);
  const ContextGuard scope(retained_device);
  for (const Address segment : segments) free_segment(segment);
}

}  // namespace snugfit::driver::external

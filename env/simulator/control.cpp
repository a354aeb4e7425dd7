#include "env/simulator/control.h"

#include "env/simulator/gpu.h"

using namespace snugfit::sim;

namespace {

// Control functions return no error code, so an invalid stream or device aborts.
template <typename Body>
auto run_control_call(const char* function, Body body) {
  try {
    return body(*LockedGpu());
  } catch (const CudaError& failure) {
    abort_with_message(std::string(function) + " failed with CUDA error " +
                       std::to_string(failure.error));
  }
}

void submit_access(const char* function, CUstream stream, const MemoryAccess& access) {
  run_control_call(function, [&](Gpu& gpu) {
    try {
      gpu.streams.submit(stream, access);
    } catch (const CudaError& failure) {
      // An invalid address is already reported as a violation, and an invalidated capture is
      // reported when it ends.
      if (failure.error == CUDA_ERROR_INVALID_HANDLE) throw;
    }
  });
}

}  // namespace

void snugfit_sim_reset(const SnugfitSimConfig* config) {
  LockedGpu().reset(config == nullptr ? snugfit_sim_default_config() : *config);
}

void snugfit_sim_set_card_bytes(int device, uint64_t bytes) {
  run_control_call(__func__,
                   [&](Gpu& gpu) { gpu.accounting.get_device(device).capacity_bytes = bytes; });
}

void snugfit_sim_set_others_bytes(int device, uint64_t bytes) {
  run_control_call(__func__,
                   [&](Gpu& gpu) { gpu.accounting.get_device(device).external_bytes = bytes; });
}

void snugfit_sim_set_progress(int progress) { LockedGpu()->schedule.set_progress(progress); }

void snugfit_sim_touch(CUstream stream, uint64_t address, uint64_t bytes) {
  submit_access(__func__, stream, {{address, bytes}, Access::kWrite});
}

void snugfit_sim_read(CUstream stream, uint64_t address, uint64_t bytes) {
  submit_access(__func__, stream, {{address, bytes}, Access::kRead});
}

void snugfit_sim_submit(CUstream stream) { submit_access(__func__, stream, {}); }

void snugfit_sim_finish_all() {
  const LockedGpu gpu;
  gpu->schedule.finish(gpu->schedule.get_unfinished_work(Schedule::kAllDevices));
}

void snugfit_sim_finish_stream(CUstream stream) {
  run_control_call(__func__, [&](Gpu& gpu) {
    gpu.schedule.finish(gpu.schedule.get_position(gpu.streams.get(stream).timeline));
  });
}

void snugfit_sim_fail(const char* call, uint64_t nth, int error, int sticky) {
  LockedGpu()->faults.add_fault(call == nullptr ? "" : call, nth, error, sticky != 0);
}

void snugfit_sim_clear_faults() { LockedGpu()->faults.clear(); }

SnugfitSimCounters snugfit_sim_counters() { return LockedGpu()->accounting.counters; }

uint64_t snugfit_sim_calls(const char* call) { return LockedGpu()->faults.get_call_count(call); }

uint64_t snugfit_sim_held_bytes(int device) {
  return run_control_call(
      __func__, [&](Gpu& gpu) { return gpu.accounting.get_device(device).allocated_bytes; });
}

uint64_t snugfit_sim_peak_held_bytes(int device) {
  return run_control_call(
      __func__, [&](Gpu& gpu) { return gpu.accounting.get_device(device).peak_allocated_bytes; });
}

void snugfit_sim_reset_peaks() {
  const LockedGpu gpu;
  for (int device = 0; device < gpu->accounting.config.devices; ++device) {
    DeviceMemory& device_memory = gpu->accounting.get_device(device);
    device_memory.peak_allocated_bytes = device_memory.allocated_bytes;
  }
}

uint64_t snugfit_sim_breach_count() { return LockedGpu()->accounting.get_violation_count(); }

const char* snugfit_sim_breach_message(uint64_t index) {
  return LockedGpu()->accounting.get_violation_message(index);
}

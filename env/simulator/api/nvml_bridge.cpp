#include "env/simulator/api/nvml_bridge.h"

#include "env/simulator/api/entry.h"

using namespace snugfit::sim;

int snugfit_sim_nvml_view(const char* function, int device, NvmlState* state) {
  bool is_available = true;
  const int error = run_api_call(function, Precondition::kNone, [&](Gpu& gpu) {
    is_available = gpu.accounting.has_feature(kSimNvml);
    *state = {};
    state->device_count = gpu.accounting.config.devices;
    state->has_peer_access = gpu.accounting.has_feature(kSimPeerAccess);
    if (device < 0 || device >= state->device_count) return;
    const DeviceMemory& device_memory = gpu.accounting.get_device(device);
    state->capacity_bytes = device_memory.capacity_bytes;
    state->free_bytes = device_memory.get_free_bytes();
    state->external_bytes = device_memory.external_bytes;
    state->allocated_bytes = device_memory.context_bytes + device_memory.allocated_bytes;
    state->has_context = gpu.contexts.is_primary_active(device);
  });
  return is_available ? error : kNvmlDriverNotLoaded;
}

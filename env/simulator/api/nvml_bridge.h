#pragma once

// NVML is a separate library, because programs dlopen it by name. It reads the device state through
// this interface.

#include <cstdint>

#include "env/simulator/api/library_handle.h"

namespace snugfit::sim {

struct NvmlState {
  int device_count;
  bool has_peer_access;
  // The remaining fields describe the requested device, if it exists.
  uint64_t capacity_bytes;
  uint64_t free_bytes;
  uint64_t external_bytes;
  uint64_t allocated_bytes;
  bool has_context;
};

inline constexpr int kNvmlDriverNotLoaded = 9;

}  // namespace snugfit::sim

// Counts a call of `function`. Returns an NVML error if NVML is disabled or a fault applies.
SIM_EXPORT int snugfit_sim_nvml_view(const char* function, int device,
                                     snugfit::sim::NvmlState* state);

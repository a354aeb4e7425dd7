#pragma once

#include "env/simulator/gpu.h"

namespace snugfit::sim {

// Synchronous allocation in the current context, subject to the thread's capture mode.
uint64_t allocate_in_context(Gpu& gpu, uint64_t bytes,
                             AllocationKind kind = AllocationKind::kLinear);
void free_in_context(Gpu& gpu, uint64_t address);

}  // namespace snugfit::sim

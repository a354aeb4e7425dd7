#include "env/simulator/api/entry.h"

#include "env/simulator/environment.h"

namespace snugfit::sim {

namespace {
// Not cleared by a reset, because programs call cuInit only once.
bool is_driver_initialized = false;
}  // namespace

void ensure_precondition(Gpu& gpu, Precondition precondition) {
  if (precondition == Precondition::kNone) return;
  if (precondition == Precondition::kRuntime || precondition == Precondition::kRuntimeContext)
    initialize_driver(gpu);
  require(is_driver_initialized, CUDA_ERROR_NOT_INITIALIZED);
  if (get_thread_state().has_context()) {
    // Fails if the context was destroyed.
    if (precondition == Precondition::kContext || precondition == Precondition::kRuntimeContext)
      gpu.contexts.get_current();
    return;
  }
  require(precondition != Precondition::kContext, CUDA_ERROR_INVALID_CONTEXT);
  if (precondition == Precondition::kRuntimeContext) set_runtime_device(gpu, 0);
}

void initialize_driver(Gpu& gpu) {
  print_banner(gpu.accounting.config);
  require(gpu.accounting.config.devices > 0, CUDA_ERROR_NO_DEVICE);
  is_driver_initialized = true;
}

void set_runtime_device(Gpu& gpu, int device) {
  gpu.accounting.require_device(device);
  if ((gpu.runtime_device_mask & get_device_bit(device)) == 0) gpu.contexts.retain_primary(device);
  gpu.runtime_device_mask |= get_device_bit(device);
  get_thread_state().set_context(gpu.contexts.get_primary(device));
}

}  // namespace snugfit::sim

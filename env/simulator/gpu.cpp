#include "env/simulator/gpu.h"

namespace snugfit::sim {

namespace {
constinit std::mutex gpu_mutex;
// Never destroyed: other libraries call CUDA from their own destructors.
constinit Gpu* current_gpu = nullptr;
}  // namespace

void Gpu::destroy_context_resources(const Context& context) {
  schedule.wait_for_context(context.index);
  streams.destroy_all(context.index);
  events.destroy_all(context.index);
  memory.free_all(context);
}

LockedGpu::LockedGpu() : lock_(gpu_mutex) {}

Gpu& LockedGpu::operator*() const {
  if (current_gpu == nullptr) current_gpu = new Gpu(snugfit_sim_default_config());
  return *current_gpu;
}

void LockedGpu::reset(const SnugfitSimConfig& config) const {
  delete current_gpu;
  current_gpu = new Gpu(config);
  ++reset_count;
}

}  // namespace snugfit::sim

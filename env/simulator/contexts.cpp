#include "env/simulator/contexts.h"

#include "env/simulator/thread_state.h"

namespace snugfit::sim {

namespace {
constexpr uint64_t kFirstContextHandle = 0x1000;
constexpr uint64_t kContextHandleStride = 16;
}  // namespace

CUcontext Context::get_handle() const {
  return to_pointer<CUcontext>(kFirstContextHandle + kContextHandleStride * index);
}

Contexts::Contexts(DeviceAccounting& accounting)
    : accounting_(accounting), primary_reference_counts_(accounting.config.devices) {
  for (int device = 0; device < accounting.config.devices; ++device) {
    contexts_.emplace_back(device, device, generate_handle());
  }
}

const Context& Contexts::create(int device) {
  reserve_context_memory(device);
  return contexts_.emplace_back(static_cast<ContextIndex>(contexts_.size()), device,
                                generate_handle());
}

void Contexts::destroy(ContextIndex index) {
  contexts_[index].is_destroyed = true;
  accounting_.get_device(contexts_[index].device).context_bytes -= accounting_.config.context_bytes;
}

const Context& Contexts::get_primary(int device) const {
  accounting_.require_device(device);
  return contexts_[device];
}

const Context& Contexts::get_live(CUcontext handle) const {
  const uint64_t index = (to_address(handle) - kFirstContextHandle) / kContextHandleStride;
  require(index < contexts_.size(), CUDA_ERROR_INVALID_CONTEXT);
  require(!contexts_[index].is_destroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return contexts_[index];
}

const Context& Contexts::get_current() const {
  if (!get_thread_state().has_context()) return get_primary(0);
  const Context& context = contexts_[get_thread_state().get_context_index()];
  require(!context.is_destroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

void Contexts::retain_primary(int device) {
  if (!is_primary_active(device)) reserve_context_memory(device);
  ++primary_reference_counts_[device];
}

void Contexts::release_primary(int device) {
  require(is_primary_active(device), CUDA_ERROR_INVALID_CONTEXT);
  if (--primary_reference_counts_[device] == 0) {
    accounting_.get_device(device).context_bytes -= accounting_.config.context_bytes;
  }
}

bool Contexts::is_primary_active(int device) const {
  accounting_.require_device(device);
  return primary_reference_counts_[device] > 0;
}

void Contexts::reserve_context_memory(int device) {
  DeviceMemory& device_memory = accounting_.get_device(device);
  require(accounting_.config.context_bytes <= device_memory.get_free_bytes(),
          CUDA_ERROR_OUT_OF_MEMORY);
  device_memory.context_bytes += accounting_.config.context_bytes;
}

}  // namespace snugfit::sim

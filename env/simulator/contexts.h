#pragma once

#include <deque>

#include "env/simulator/device_accounting.h"

namespace snugfit::sim {

struct Context {
  ContextIndex index = 0;
  int device = 0;
  uint64_t id = 0;  // What cuCtxGetId returns. A reset assigns a new one.
  bool is_destroyed = false;

  bool is_primary() const { return index == device; }
  CUcontext get_handle() const;
};

// Every context that has existed. The index of a primary context is its device's ordinal.
class Contexts {
 public:
  explicit Contexts(DeviceAccounting& accounting);

  const Context& create(int device);
  // Call these two after destroying the context's resources.
  void destroy(ContextIndex index);
  void renew_id(ContextIndex index) { contexts_[index].id = generate_handle(); }

  const Context& get(ContextIndex index) const { return contexts_[index]; }
  const Context& get_primary(int device) const;
  // Fails with CUDA_ERROR_CONTEXT_IS_DESTROYED if the context was destroyed.
  const Context& get_live(CUcontext handle) const;
  // Without a current context, returns the primary context of device 0.
  const Context& get_current() const;

  void retain_primary(int device);
  void release_primary(int device);
  bool is_primary_active(int device) const;

 private:
  void reserve_context_memory(int device);

  DeviceAccounting& accounting_;
  std::deque<Context> contexts_;
  std::vector<int> primary_reference_counts_;  // By device.
};

}  // namespace snugfit::sim

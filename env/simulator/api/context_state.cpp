// The flags and usage count of a context. The flags have no effect on the simulation.

#include <map>

#include "env/simulator/api/entry.h"

using namespace snugfit::sim;

namespace {

struct ContextState {
  unsigned flags = 0;
  unsigned attach_count = 0;
};

// Keyed by context id, so a reset clears the state. The simulator's lock guards the map.
ContextState& get_current_context_state(const Gpu& gpu) {
  static auto* const states_by_id = new std::map<uint64_t, ContextState>;
  return (*states_by_id)[gpu.contexts.get_current().id];
}

}  // namespace

extern "C" {

CUresult cuCtxGetFlags(unsigned* flags) {
  return SIM_DRIVER_IN_CONTEXT(deref_checked(flags) = get_current_context_state(gpu).flags);
}

CUresult cuCtxSetFlags(unsigned flags) {
  return SIM_DRIVER_IN_CONTEXT(require((flags & ~CU_CTX_FLAGS_MASK) == 0);
                               get_current_context_state(gpu).flags = flags);
}

CUresult cuCtxAttach(CUcontext* context, unsigned flags) {
  return SIM_DRIVER_IN_CONTEXT({
    require(flags == 0);
    deref_checked(context) = gpu.contexts.get_current().get_handle();
    ++get_current_context_state(gpu).attach_count;
  });
}

CUresult cuCtxDetach(CUcontext context) {
  bool is_last_use = false;
  const CUresult result = SIM_DRIVER_IN_CONTEXT({
    require(context == gpu.contexts.get_current().get_handle(), CUDA_ERROR_INVALID_CONTEXT);
    unsigned& attach_count = get_current_context_state(gpu).attach_count;
    is_last_use = attach_count == 0;
    if (!is_last_use) --attach_count;
  });
  return is_last_use ? cuCtxDestroy(context) : result;
}

}  // extern "C"

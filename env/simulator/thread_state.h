#pragma once

#include <array>
#include <atomic>

#include "env/simulator/contexts.h"

namespace snugfit::sim {

// CUDA's per-thread state. Accessing it takes no lock.
struct ThreadState {
  struct StackEntry {
    ContextIndex index = 0;
    int device = 0;
  };

  uint32_t observed_reset_count = 0;
  cudaError_t last_error = cudaSuccess;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  uint32_t context_depth = 0;
  std::array<StackEntry, 32> contexts{};

  bool has_context() const { return context_depth != 0; }
  int get_device() const { return has_context() ? contexts[context_depth - 1].device : 0; }
  ContextIndex get_context_index() const { return contexts[context_depth - 1].index; }

  void push_context(const Context& context) {
    require(context_depth < contexts.size(), CUDA_ERROR_OUT_OF_MEMORY);
    contexts[context_depth++] = {context.index, context.device};
  }

  void set_context(const Context& context) {
    if (has_context()) --context_depth;
    push_context(context);
  }
};

inline std::atomic<uint32_t> reset_count{0};

inline ThreadState& get_thread_state() {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local ThreadState state;
  const uint32_t current_reset_count = reset_count.load(std::memory_order_relaxed);
  if (state.observed_reset_count != current_reset_count)
    state = {.observed_reset_count = current_reset_count};
  return state;
}

}  // namespace snugfit::sim

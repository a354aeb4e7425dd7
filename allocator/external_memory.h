// How the preload library coordinates a heap with the memory that other libraries allocate.
#pragma once

#include <chrono>
#include <cstddef>

struct CUctx_st;

namespace snugfit {

// No method creates a context. A library may allocate from within the heap's event observer, as
// NCCL does, so the methods for that path never block on the heap's lock.
class ExternalMemoryClient {
 public:
  // Counts `bytes` toward the shared limit. False if they would exceed it.
  virtual bool try_reserve_bytes(std::size_t bytes) = 0;
  virtual void release_bytes(std::size_t bytes) = 0;
  virtual std::size_t get_remaining_limit() = 0;
  // Whether the heap's lock stays locked for all of `timeout`.
  virtual bool is_lock_contended(std::chrono::milliseconds timeout) = 0;
  // Releases the heap's idle memory whose fence completes within `timeout`.
  virtual void release_fenced_memory(std::chrono::milliseconds timeout) = 0;

  // Before a capture begins, and after it has ended. One call covers every heap of the Allocator.
  virtual void begin_external_capture() = 0;
  virtual void end_external_capture() = 0;

  // Before and after a reset of the primary context, which destroys events and segments.
  virtual void prepare_for_reset() = 0;
  virtual void finish_reset(bool has_succeeded) = 0;
  // After cuCtxCreate on this device, and before cuCtxDestroy. Fences cover the context meanwhile.
  virtual void add_context(CUctx_st* context) = 0;
  virtual void remove_context(CUctx_st* context) = 0;

 protected:
  ~ExternalMemoryClient() = default;
};

}  // namespace snugfit

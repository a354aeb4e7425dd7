// Helpers for tests on the simulated GPU. They use the runtime API, so that a fault injected into a
// driver call affects only the allocator.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <format>
#include <random>
#include <stdexcept>

#include "allocator/common/units.h"
#include "env/simulator/control.h"

namespace snugfit::test {

class InvariantViolation : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

inline void check_condition(bool condition, const char* message) {
  if (!condition) throw InvariantViolation(message);
}

inline void check_cuda(int result) {
  if (result != 0)
    throw InvariantViolation(std::format("a CUDA call in the test returned {}", result));
}

// Produces the same sequence with every standard library, unlike the std distributions.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::size_t next_below(std::size_t limit) { return engine_() % limit; }
  std::size_t next_between(std::size_t min_value, std::size_t max_value) {
    return min_value + next_below(max_value - min_value + 1);
  }
  bool one_in(std::size_t denominator) { return next_below(denominator) == 0; }
  template <typename Range>
  auto& pick(Range& range) {
    return range[next_below(std::size(range))];
  }

 private:
  std::mt19937_64 engine_;
};

inline Address to_address(const void* pointer) { return reinterpret_cast<Address>(pointer); }
inline void* to_pointer(Address address) { return reinterpret_cast<void*>(address); }

// Two devices that complete work only on request. Violations are collected instead of aborting.
inline SnugfitSimConfig make_two_device_config(std::size_t capacity_bytes) {
  SnugfitSimConfig config = snugfit_sim_default_config();
  config.devices = 2;
  config.card_bytes = capacity_bytes;
  config.others_bytes = 0;
  config.progress = kSimManual;
  config.real_bytes = 0;
  config.collect_breaches = 1;
  return config;
}

// On the current device.
inline Stream create_stream() {
  Stream stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// Makes `later` wait for the work submitted to `earlier`, which is on the current device.
inline void order_streams(Stream earlier, Stream later) {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreate(&event));
  check_cuda(cudaEventRecord(event, earlier));
  check_cuda(cudaStreamWaitEvent(later, event, 0));
  check_cuda(cudaEventDestroy(event));
}

inline void begin_capture(Stream stream) {
  check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

inline cudaGraphExec_t end_capture(Stream stream) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check_condition(cudaStreamEndCapture(stream, &graph) == cudaSuccess, "a capture was invalidated");
  check_cuda(cudaGraphInstantiate(&executable, graph, 0));
  check_cuda(cudaGraphDestroy(graph));
  return executable;
}

inline void check_no_violations() {
  if (snugfit_sim_breach_count() > 0) throw InvariantViolation(snugfit_sim_breach_message(0));
}

inline void check_no_leaks() {
  const SnugfitSimCounters counters = snugfit_sim_counters();
  check_condition(counters.live_handles == 0, "pages leaked");
  check_condition(counters.live_mallocs == 0, "segments leaked");
  check_condition(counters.live_mappings == 0, "mappings leaked");
  check_condition(counters.reserved_address_bytes == 0, "addresses leaked");
}

}  // namespace snugfit::test

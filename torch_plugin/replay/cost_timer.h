#pragma once

#include <chrono>
#include <cstdint>

#include "env/simulator/control.h"
#include "torch_plugin/replay/pass.h"

namespace snugfit::replay {

inline Costs operator-(const Costs& a, const Costs& b) {
  return {a.driver_us - b.driver_us, a.memory_calls - b.memory_calls, a.host_waits - b.host_waits,
          a.simulator_ns - b.simulator_ns};
}

// Measures elapsed time and simulator counters since construction, except inside `exclude`.
class CostTimer {
 public:
  // Runs `work`, which emulates the traced program, without charging it to the allocator.
  template <typename Work>
  void exclude(const Work& work) {
    const int64_t elapsed_ns = get_elapsed_ns();
    const Costs costs = get_costs();
    work();
    start_costs_ = read_simulator_costs() - costs;
    start_ns_ = get_time_ns() - elapsed_ns;
  }

  Costs get_costs() const { return read_simulator_costs() - start_costs_; }
  int64_t get_elapsed_ns() const { return get_time_ns() - start_ns_; }

 private:
  static Costs read_simulator_costs() {
    const SnugfitSimCounters counters = snugfit_sim_counters();
    return {counters.modelled_memory_us + counters.modelled_event_us, counters.memory_calls,
            counters.host_waits, counters.inside_ns};
  }

  static int64_t get_time_ns() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  }

  Costs start_costs_ = read_simulator_costs();
  int64_t start_ns_ = get_time_ns();
};

}  // namespace snugfit::replay

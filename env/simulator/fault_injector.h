#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "env/simulator/device_accounting.h"

namespace snugfit::sim {

// While this is true, lock-free API calls take the lock, so that faults apply to them too.
inline std::atomic<bool> has_pending_fault{false};

// Counts the invocations of each API function, and injects the errors set by snugfit_sim_fail.
class FaultInjector {
 public:
  explicit FaultInjector(DeviceAccounting& accounting) : accounting_(accounting) { clear(); }

  // An empty name means any driver call.
  void add_fault(std::string_view name, uint64_t nth, int error, bool is_sticky);
  void clear();
  // Counts a call, and throws CudaError if a fault applies to it. `function` must be a __func__.
  void record_call(const char* function);
  uint64_t get_call_count(std::string_view name) const;

 private:
  struct Fault {
    std::string name;
    uint64_t remaining_calls;
    int error;
    bool is_sticky;
  };

  DeviceAccounting& accounting_;
  std::vector<Fault> faults_;
  std::unordered_map<const char*, uint64_t> call_counts_;
};

}  // namespace snugfit::sim

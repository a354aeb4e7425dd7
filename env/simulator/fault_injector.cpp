#include "env/simulator/fault_injector.h"

namespace snugfit::sim {

namespace {

std::string_view strip_version_suffix(std::string_view name) {
  return name.substr(0, name.find("_v"));
}

bool is_driver_call(const char* function) {
  return function[0] == 'c' && function[1] == 'u' && function[2] >= 'A' && function[2] <= 'Z';
}

}  // namespace

void FaultInjector::add_fault(std::string_view name, uint64_t nth, int error, bool is_sticky) {
  if (nth == 0 || error == 0)
    abort_with_message("snugfit_sim_fail requires nth >= 1 and error != 0");
  faults_.push_back({std::string(strip_version_suffix(name)), nth, error, is_sticky});
  has_pending_fault = true;
}

void FaultInjector::clear() {
  faults_.clear();
  has_pending_fault = false;
}

void FaultInjector::record_call(const char* function) {
  ++call_counts_[function];
  const bool is_driver_function = is_driver_call(function);
  if (is_driver_function) ++accounting_.counters.driver_calls;

  int error = 0;
  for (Fault& fault : faults_) {
    const bool matches =
        fault.name.empty() ? is_driver_function : fault.name == strip_version_suffix(function);
    if (!matches || fault.remaining_calls == 0) continue;
    if (fault.remaining_calls == 1) error = fault.error;
    if (fault.remaining_calls > 1 || !fault.is_sticky) --fault.remaining_calls;
  }
  if (error == 0) return;
  ++accounting_.counters.faults_injected;
  throw CudaError{static_cast<CUresult>(error)};
}

uint64_t FaultInjector::get_call_count(std::string_view name) const {
  uint64_t total = 0;
  for (const auto& [function, count] : call_counts_) {
    if (strip_version_suffix(function) == strip_version_suffix(name)) total += count;
  }
  return total;
}

}  // namespace snugfit::sim

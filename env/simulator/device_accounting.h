#pragma once

#include <deque>
#include <string>
#include <vector>

#include "allocator/common/driver_costs.h"
#include "env/simulator/control.h"
#include "env/simulator/cuda_names.h"

namespace snugfit::sim {

// The capacity and usage of one device.
struct DeviceMemory {
  uint64_t capacity_bytes = 0;
  uint64_t external_bytes = 0;  // Used by another process.
  uint64_t context_bytes = 0;
  uint64_t allocated_bytes = 0;
  uint64_t peak_allocated_bytes = 0;

  uint64_t get_free_bytes() const;
};

// The simulator's configuration, device memory usage, counters and violations.
class DeviceAccounting {
 public:
  explicit DeviceAccounting(const SnugfitSimConfig& config);

  bool has_feature(SnugfitSimFeature feature) const { return (config.absent & feature) == 0; }
  void require_device(int device) const;
  DeviceMemory& get_device(int device);
  // Adds `bytes` to the device's usage, or fails with CUDA_ERROR_OUT_OF_MEMORY.
  void charge_bytes(int device, uint64_t bytes);
  void count_memory_call(uint64_t SnugfitSimCounters::* counter, uint64_t microseconds);

  void report_violation(const std::string& message);
  uint64_t get_violation_count() const { return violation_count_; }
  const char* get_violation_message(uint64_t index) const;

  const SnugfitSimConfig config;
  SnugfitSimCounters counters{};

 private:
  std::vector<DeviceMemory> devices_;
  uint64_t violation_count_ = 0;
  std::deque<std::string> violation_messages_;
};

// Aborts on an error that cannot be returned as an error code.
[[noreturn]] void abort_with_message(const std::string& message);

}  // namespace snugfit::sim

#include "env/simulator/device_accounting.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace snugfit::sim {

namespace {
constexpr size_t kMaxStoredMessages = 100;
}

uint64_t DeviceMemory::get_free_bytes() const {
  return capacity_bytes -
         std::min(capacity_bytes, external_bytes + context_bytes + allocated_bytes);
}

DeviceAccounting::DeviceAccounting(const SnugfitSimConfig& config) : config(config) {
  if (config.devices < 0 || config.devices > kMaxDevices) {
    abort_with_message("the number of devices must be from 0 to " + std::to_string(kMaxDevices));
  }
  devices_.assign(config.devices,
                  {.capacity_bytes = config.card_bytes, .external_bytes = config.others_bytes});
}

void DeviceAccounting::require_device(int device) const {
  require(device >= 0 && device < config.devices, CUDA_ERROR_INVALID_DEVICE);
}

DeviceMemory& DeviceAccounting::get_device(int device) {
  require_device(device);
  return devices_[device];
}

void DeviceAccounting::charge_bytes(int device, uint64_t bytes) {
  DeviceMemory& memory = get_device(device);
  const uint64_t free_bytes = memory.get_free_bytes();
  require(bytes <= free_bytes - std::min(free_bytes, config.unusable_tail_bytes),
          CUDA_ERROR_OUT_OF_MEMORY);
  memory.allocated_bytes += bytes;
  memory.peak_allocated_bytes = std::max(memory.peak_allocated_bytes, memory.allocated_bytes);
}

void DeviceAccounting::count_memory_call(uint64_t SnugfitSimCounters::* counter,
                                         uint64_t microseconds) {
  ++(counters.*counter);
  ++counters.memory_calls;
  counters.modelled_memory_us += microseconds;
}

void DeviceAccounting::report_violation(const std::string& message) {
  if (config.collect_breaches == 0) abort_with_message("violation: " + message);
  ++violation_count_;
  if (violation_messages_.size() < kMaxStoredMessages) violation_messages_.push_back(message);
}

const char* DeviceAccounting::get_violation_message(uint64_t index) const {
  return index < violation_messages_.size() ? violation_messages_[index].c_str() : "";
}

void abort_with_message(const std::string& message) {
  std::fprintf(stderr, "snugfit simulator: %s\n", message.c_str());
  std::abort();
}

}  // namespace snugfit::sim

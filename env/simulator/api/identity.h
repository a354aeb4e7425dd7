#pragma once

// The name, PCI bus and UUID of a simulated device, shared by CUDA and NVML.

#include <array>
#include <cstdint>
#include <cstdio>

namespace snugfit::sim {

inline constexpr const char* kDeviceName = "snugfit simulated GPU";

inline int get_pci_bus(int device) { return device + 1; }

inline void write_pci_bus_id(int device, char* text, size_t size) {
  std::snprintf(text, size, "0000:%02X:00.0", get_pci_bus(device));
}

inline std::array<char, 16> get_uuid(int device) {
  std::array<char, 16> uuid{"snugfit-sim-gpu"};
  uuid.back() = static_cast<char>(device);
  return uuid;
}

}  // namespace snugfit::sim

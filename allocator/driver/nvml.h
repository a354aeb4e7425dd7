// Device memory usage from NVML, which is loaded at run time and needs no CUDA context.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace snugfit::driver {

struct GpuProcess {
  unsigned pid = 0;                  // In a container, may be the host's PID.
  std::string name;                  // Empty if unknown.
  std::optional<std::size_t> bytes;  // Unavailable on WSL.
};

struct NvmlMemoryInfo {
  std::size_t total = 0;
  std::size_t reserved = 0;  // By the driver.
  std::size_t free = 0;
  std::vector<GpuProcess> processes;
};

// Empty if NVML is missing or a query fails.
std::optional<NvmlMemoryInfo> query_memory_info(const std::string& pci_bus_id);

}  // namespace snugfit::driver

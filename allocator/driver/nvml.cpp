// The CUDA toolkit may lack nvml.h, so the required types are declared here.
#include "allocator/driver/nvml.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace snugfit::driver {
namespace {

constexpr int kSuccess = 0;
constexpr int kInsufficientSize = 7;
constexpr int kFunctionNotFound = 13;
constexpr std::uint64_t kNotAvailable = ~std::uint64_t{0};

using DeviceHandle = void*;

struct MemoryV1 {
  std::uint64_t total, free, used;
};
struct MemoryV2 {
  unsigned version;
  std::uint64_t total, reserved, free, used;
};
struct ProcessV2 {
  unsigned pid;
  std::uint64_t bytes;
  unsigned gpu_instance, compute_instance;
};

template <typename... Arguments>
int call_nvml(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) return kFunctionNotFound;
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

std::optional<NvmlMemoryInfo> query_device_memory(DeviceHandle device) {
  MemoryV2 memory{};
  memory.version = sizeof memory | 2U << 24;
  if (call_nvml("nvmlDeviceGetMemoryInfo_v2", device, &memory) == kSuccess) {
    return NvmlMemoryInfo{memory.total, memory.reserved, memory.free, {}};
  }
  MemoryV1 memory_v1{};
  if (call_nvml("nvmlDeviceGetMemoryInfo", device, &memory_v1) != kSuccess) return std::nullopt;
  return NvmlMemoryInfo{memory_v1.total, 0, memory_v1.free, {}};
}

std::vector<ProcessV2> list_processes(const char* function_name, DeviceHandle device) {
  std::vector<ProcessV2> processes(16);
  // Retry with a larger buffer: processes may start between two calls.
  for (int attempt = 0; attempt < 4; ++attempt) {
    auto count = static_cast<unsigned>(processes.size());
    const int result = call_nvml(function_name, device, &count, processes.data());
    if (result != kSuccess && result != kInsufficientSize) break;
    processes.resize(result == kSuccess ? count : 2 * count);
    if (result == kSuccess) return processes;
  }
  return {};
}

std::string get_process_name(unsigned pid) {
  std::array<char, 4096> name{};
  const unsigned max_length = name.size() - 1;
  return call_nvml("nvmlSystemGetProcessName", pid, name.data(), max_length) == kSuccess
             ? name.data()
             : "";
}

}  // namespace

std::optional<NvmlMemoryInfo> query_memory_info(const std::string& pci_bus_id) {
  DeviceHandle device = nullptr;
  const auto find_device = [&] {
    return call_nvml("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.c_str(), &device) == kSuccess;
  };
  // nvmlInit is slow, so nvmlShutdown is never called.
  static const bool is_initialized = call_nvml("nvmlInit_v2") == kSuccess;
  if (!(is_initialized && find_device()) &&
      !(call_nvml("nvmlInit_v2") == kSuccess && find_device()))
    return std::nullopt;

  std::optional<NvmlMemoryInfo> memory_info = query_device_memory(device);
  if (!memory_info) return std::nullopt;
  for (const char* function_name :
       {"nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetGraphicsRunningProcesses_v3",
        "nvmlDeviceGetMPSComputeRunningProcesses_v3"}) {
    for (const ProcessV2& process : list_processes(function_name, device)) {
      auto entry = std::ranges::find(memory_info->processes, process.pid, &GpuProcess::pid);
      if (entry == memory_info->processes.end()) {
        entry =
            memory_info->processes.insert(entry, {process.pid, get_process_name(process.pid), {}});
      }
      if (process.bytes != kNotAvailable) {
        entry->bytes = std::max(entry->bytes.value_or(0), process.bytes);
      }
    }
  }
  return memory_info;
}

}  // namespace snugfit::driver

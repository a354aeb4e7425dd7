// libnvidia-ml.so.1. The toolkit may lack nvml.h, so its types are declared here.

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <format>
#include <ranges>
#include <span>
#include <vector>

#include "env/simulator/api/identity.h"
#include "env/simulator/api/nvml_bridge.h"

using namespace snugfit::sim;

namespace {

enum Result : int {  // NOLINT(performance-enum-size): NVML's return type
  kSuccess = 0,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNotFound = 6,
  kInsufficientSize = 7,
  kVersionMismatch = 25,
};

using Device = uintptr_t;  // An nvmlDevice_t: the index plus one.

struct MemoryV1 {
  uint64_t total, free, used;
};
struct MemoryV2 {
  unsigned version;
  uint64_t total, reserved, free, used;
};
struct ProcessV1 {
  unsigned pid;
  uint64_t bytes;
};
struct ProcessV2 {
  unsigned pid;
  uint64_t bytes;
  unsigned gpu_instance = ~0U;
  unsigned compute_instance = ~0U;
};

constexpr unsigned kMemoryV2Version = sizeof(MemoryV2) | 2U << 24;
constexpr unsigned kExternalPid = 4'200'000;  // Above Linux's PID_MAX_LIMIT.
constexpr const char* kExternalProcessName = "simulated-neighbour";

template <typename Body>
int run_system_call(const char* function, Body body, int device = -1) {
  NvmlState state{};
  const int error = snugfit_sim_nvml_view(function, device, &state);
  return error != kSuccess ? error : body(state);
}

template <typename Body>
int run_device_call(const char* function, Device device, Body body) {
  const auto checked_body = [&](const NvmlState& state) -> int {
    return device - 1 < static_cast<Device>(state.device_count) ? body(state) : kInvalidArgument;
  };
  return run_system_call(function, checked_body, static_cast<int>(device - 1));
}

template <typename T>
Result store_result(T* target, std::type_identity_t<T> value) {
  if (target == nullptr) return kInvalidArgument;
  *target = value;
  return kSuccess;
}

Result store_string(char* target, unsigned size, const std::string& text) {
  if (target == nullptr) return kInvalidArgument;
  if (text.size() >= size) return kInsufficientSize;
  std::memcpy(target, text.c_str(), text.size() + 1);
  return kSuccess;
}

std::string format_uuid(int device) {
  const std::array<char, 16> uuid = get_uuid(device);
  const auto format_hex = [&](size_t offset, size_t count) {
    return std::span(uuid).subspan(offset, count) |
           std::views::transform([](char byte) { return std::format("{:02x}", byte); }) |
           std::views::join | std::ranges::to<std::string>();
  };
  return std::format("GPU-{}-{}-{}-{}-{}", format_hex(0, 4), format_hex(4, 2), format_hex(6, 2),
                     format_hex(8, 2), format_hex(10, 6));
}

template <typename Predicate>
int find_device(const char* function, Device* device, Result not_found_error, Predicate matches) {
  return run_system_call(function, [&](const NvmlState& state) {
    for (int index = 0; index < state.device_count; ++index) {
      if (matches(index)) return store_result(device, index + 1);
    }
    return not_found_error;
  });
}

template <typename Process>
int list_processes(const char* function, Device device, bool is_compute, unsigned* count,
                   Process* processes) {
  return run_device_call(function, device, [&](const NvmlState& state) {
    if (count == nullptr) return kInvalidArgument;
    std::vector<Process> running_processes;
    if (is_compute && state.external_bytes != 0)
      running_processes.push_back({kExternalPid, state.external_bytes});
    if (is_compute && (state.has_context || state.allocated_bytes != 0)) {
      running_processes.push_back({static_cast<unsigned>(getpid()), state.allocated_bytes});
    }
    const bool fits = running_processes.size() <= (processes == nullptr ? 0 : *count);
    *count = static_cast<unsigned>(running_processes.size());
    if (!fits) return kInsufficientSize;
    std::ranges::copy(running_processes, processes);
    return kSuccess;
  });
}

Result return_success(const NvmlState&) { return kSuccess; }

}  // namespace

SIM_EXPORT int nvmlInit() { return run_system_call(__func__, return_success); }
SIM_EXPORT int nvmlInit_v2() { return run_system_call(__func__, return_success); }
SIM_EXPORT int nvmlInitWithFlags(unsigned) { return run_system_call(__func__, return_success); }
SIM_EXPORT int nvmlShutdown() { return run_system_call(__func__, return_success); }

SIM_EXPORT const char* nvmlErrorString(int error) {
  if (error == kSuccess) return "Success";
  return error == kNvmlDriverNotLoaded ? "Driver Not Loaded" : "Simulated NVML error";
}

SIM_EXPORT int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return run_system_call(__func__, [&](const NvmlState&) { return store_result(version, 13000); });
}

SIM_EXPORT int nvmlSystemGetProcessName(unsigned pid, char* name, unsigned size) {
  return run_system_call(__func__, [&](const NvmlState&) {
    if (pid == kExternalPid) return store_string(name, size, kExternalProcessName);
    if (pid != static_cast<unsigned>(getpid())) return kNotFound;
    return store_string(name, size, program_invocation_name);
  });
}

SIM_EXPORT int nvmlDeviceGetCount_v2(unsigned* count) {
  return run_system_call(
      __func__, [&](const NvmlState& state) { return store_result(count, state.device_count); });
}

SIM_EXPORT int nvmlDeviceGetHandleByIndex_v2(int requested_index, Device* device) {
  return find_device(__func__, device, kInvalidArgument,
                     [&](int index) { return index == requested_index; });
}

SIM_EXPORT int nvmlDeviceGetHandleByPciBusId_v2(const char* id, Device* device) {
  // The PCI domain, before the first colon, has four or eight digits.
  const char* colon = id == nullptr ? nullptr : std::strchr(id, ':');
  if (colon == nullptr) return kInvalidArgument;
  const long bus = std::strtol(colon + 1, nullptr, 16);
  return find_device(__func__, device, kNotFound,
                     [&](int index) { return get_pci_bus(index) == bus; });
}

SIM_EXPORT int nvmlDeviceGetHandleByUUID(const char* uuid, Device* device) {
  if (uuid == nullptr) return kInvalidArgument;
  return find_device(__func__, device, kNotFound,
                     [&](int index) { return format_uuid(index) == uuid; });
}

SIM_EXPORT int nvmlDeviceGetUUID(Device device, char* uuid, unsigned size) {
  return run_device_call(__func__, device, [&](const NvmlState&) {
    return store_string(uuid, size, format_uuid(static_cast<int>(device - 1)));
  });
}

SIM_EXPORT int nvmlDeviceGetName(Device device, char* name, unsigned size) {
  return run_device_call(__func__, device,
                         [&](const NvmlState&) { return store_string(name, size, kDeviceName); });
}

SIM_EXPORT int nvmlDeviceGetMemoryInfo(Device device, MemoryV1* memory) {
  return run_device_call(__func__, device, [&](const NvmlState& state) {
    return store_result(
        memory, {state.capacity_bytes, state.free_bytes, state.capacity_bytes - state.free_bytes});
  });
}

SIM_EXPORT int nvmlDeviceGetMemoryInfo_v2(Device device, MemoryV2* memory) {
  return run_device_call(__func__, device, [&](const NvmlState& state) {
    if (memory != nullptr && memory->version != kMemoryV2Version) return kVersionMismatch;
    return store_result(memory, {kMemoryV2Version, state.capacity_bytes, 0, state.free_bytes,
                                 state.capacity_bytes - state.free_bytes});
  });
}

#define PROCESS_LIST(name, Process, is_compute)                              \
  SIM_EXPORT int name(Device device, unsigned* count, Process processes[]) { \
    return list_processes(__func__, device, is_compute, count, processes);   \
  }
#define PROCESS_LISTS(name, is_compute)          \
  PROCESS_LIST(name, ProcessV1, is_compute)      \
  PROCESS_LIST(name##_v2, ProcessV2, is_compute) \
  PROCESS_LIST(name##_v3, ProcessV2, is_compute)
PROCESS_LISTS(nvmlDeviceGetComputeRunningProcesses, true)
PROCESS_LISTS(nvmlDeviceGetGraphicsRunningProcesses, false)
PROCESS_LISTS(nvmlDeviceGetMPSComputeRunningProcesses, false)

SIM_EXPORT int nvmlDeviceGetP2PStatus(Device device, Device, int, int* status) {
  constexpr int kPeersNotSupported = 5;
  return run_device_call(__func__, device, [&](const NvmlState& state) {
    return store_result(status, state.has_peer_access ? 0 : kPeersNotSupported);
  });
}

// The devices have no NVLink.
SIM_EXPORT int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
SIM_EXPORT int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }

// The devices are not in a fabric: zero every field after the version.
SIM_EXPORT int nvmlDeviceGetGpuFabricInfoV(Device device, unsigned* info) {
  return run_device_call(__func__, device, [&](const NvmlState&) {
    const size_t size = info == nullptr ? 0 : *info & 0xffffffU;
    if (size <= sizeof *info) return kInvalidArgument;
    std::memset(info + 1, 0, size - sizeof *info);
    return kSuccess;
  });
}

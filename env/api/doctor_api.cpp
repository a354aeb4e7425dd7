// Describes the driver and the devices, for `snugfit doctor`.
#include <exception>
#include <format>
#include <string>

#include "allocator/driver/event.h"
#include "allocator/driver/memory.h"
#include "allocator/driver/nvml.h"
#include "allocator/report/format.h"
#include "env/api/json_call.h"

namespace snugfit {
namespace {

constexpr std::size_t kMaxProcessNameBytes = 48;

std::string describe_memory_usage(int ordinal) {
  const std::optional<driver::NvmlMemoryInfo> usage =
      driver::query_memory_info(driver::get_pci_bus_id(ordinal));
  if (!usage) return "  memory: NVML is unavailable, so the usage of each process is unknown\n";
  std::string text = "  memory: " + report::format_bytes(usage->free) + " free, " +
                     report::format_bytes(usage->reserved) + " reserved by the driver\n";
  for (const driver::GpuProcess& process : usage->processes) {
    text += "    " + (process.bytes ? report::format_bytes(*process.bytes) : "an unknown amount") +
            " used by process " + std::to_string(process.pid);
    if (!process.name.empty()) {
      text += " (" + report::sanitize_utf8(process.name, kMaxProcessNameBytes) + ")";
    }
    text += "\n";
  }
  return text;
}

std::string describe_pages(const std::optional<driver::PageKind>& kind) {
  if (!kind) return "no, so snugfit uses cudaMalloc segments, which waste more";
  return "yes, in multiples of " + report::format_bytes(kind->granularity) +
         (kind->exportable ? "; can" : "; cannot") + " be shared between processes" +
         (kind->rdma ? "; RDMA" : "; no RDMA");
}

// Runs the same probes as a heap.
std::string describe_features(int ordinal) {
  driver::Device device(ordinal);
  device.open();
  const driver::ContextGuard scope(device);
  const std::string pages = describe_pages(driver::probe_device_pages(device));
  const bool has_fences = driver::Event().record_context(device);
  const bool has_host_pages = driver::probe_host_pages(device).has_value();
  return "  virtual memory: " + pages + "\n  fences: " +
         (has_fences
              ? "yes"
              : "no, so other streams reuse a stream's memory only when the device is full") +
         "\n  host pages: " + (has_host_pages ? "yes" : "no, so spill cannot work") + "\n";
}

Json describe_device(int ordinal) {
  std::string text = std::format("GPU {}: {}, {}\n", ordinal, driver::get_model_name(ordinal),
                                 report::format_bytes(driver::get_total_bytes(ordinal)));
  text += describe_memory_usage(ordinal);  // Before the probes, which allocate memory.
  try {
    return {{"text", text + describe_features(ordinal)}, {"has_probe_failed", false}};
  } catch (const std::exception& error) {
    text += std::format("  it could not be probed: {}\n", get_error_message(error));
    return {{"text", text}, {"has_probe_failed", true}};
  }
}

// "failure" is why the other fields are incomplete, as when there is no driver or no visible GPU.
Json describe_driver() {
  Json result = {{"cuda_version", nullptr}, {"devices", Json::array()}, {"failure", nullptr}};
  try {
    const int version = driver::get_cuda_version();
    result["cuda_version"] = Json::array({version / 1000, version % 1000 / 10});
    for (int ordinal = 0; ordinal < driver::get_device_count(); ++ordinal) {
      Json device = describe_device(ordinal);
      result["devices"].push_back(std::move(device));
    }
  } catch (const std::exception& error) {
    result["failure"] = get_error_message(error);
  }
  return result;
}

}  // namespace
}  // namespace snugfit

extern "C" [[gnu::visibility("default")]] const char* snugfit_describe_driver_json() {
  return snugfit::call_returning_json(snugfit::describe_driver);
}

#include "env/api/exit_summary.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <optional>
#include <string>
#include <vector>

#include "allocator/common/log.h"
#include "allocator/report/json.h"
#include "allocator/report/memory_breakdown.h"
#include "env/api/atomic_file.h"
#include "env/api/global_allocator.h"
#include "env/api/json_call.h"
#include "env/api/oom_reporter.h"
#include "env/api/rank.h"
#include "env/api/snugfit.h"

namespace snugfit {
namespace {

std::string format_device_usage_json() {
  std::vector<report::Usage> devices;
  const std::optional<report::ReportInput> last_oom = get_last_oom_state();
  if (Allocator* allocator = get_global_allocator_if_created()) {
    allocator->for_each_heap([&](Heap& heap) {
      LifetimeStats statistics = heap.get_lifetime_stats();
      // If there is no memory for a context, a request fails before it reaches the heap.
      if (statistics.oom_count == 0 && last_oom && last_oom->device == heap.get_device())
        statistics.oom_count = 1;
      if (statistics.allocation_count == 0 && statistics.oom_count == 0) return;
      const report::MemoryBreakdown breakdown =
          report::compute_breakdown(collect_current_state(heap.get_device()));
      const Options options = allocator->get_options();
      const bool can_enable_idle_release = options.expandable_segments && !options.idle_release;
      devices.push_back({heap.get_device(), statistics, breakdown.this_process_bytes, get_rank(),
                         can_enable_idle_release});
    });
  }
  return report::to_json(devices);
}

void write_exit_summary(const std::filesystem::path& directory, const char* program,
                        const char* allocator, const Json& devices) {
  const std::optional<std::string> rank = get_rank();
  const Json summary = {{"pid", getpid()},
                        {"program", program},
                        {"rank", rank ? Json(*rank) : Json()},
                        {"allocator", allocator},
                        {"devices", devices}};
  try {
    write_file_atomically(directory / std::format("{}.json", getpid()), serialize_json(summary));
  } catch (const std::system_error& error) {
    // `snugfit run` has exited and removed the directory.
    if (error.code() != std::errc::no_such_file_or_directory) throw;
  }
}

}  // namespace

void register_exit_summary() {
  const char* job = std::getenv("SNUGFIT_RUN");  // See snugfit/_job.py.
  if (job == nullptr) return;
  static const std::string job_json = job;
  static const pid_t owner_pid = getpid();
  static constexpr auto kWriteSummary = [](bool is_final) {
    try {
      write_exit_summary(Json::parse(job_json).at("summary_directory").get<std::string>(),
                         program_invocation_short_name, "snugfit",
                         is_final ? Json::parse(format_device_usage_json()) : Json());
    } catch (const std::exception& error) {
      if (!is_final) return;  // The write at exit reports it.
      log(LogLevel::kWarning, std::format("process {} cannot write its exit summary: {}", owner_pid,
                                          get_error_message(error)));
    }
  };
  kWriteSummary(false);
  std::atexit([] {
    if (getpid() == owner_pid) kWriteSummary(true);
  });
}

}  // namespace snugfit

const char* snugfit_summary_json() {
  return snugfit::call_returning_json_text(snugfit::format_device_usage_json);
}

// For the Python package, which also measures PyTorch's allocator. Returns null or an error.
extern "C" SNUGFIT_EXPORT const char* snugfit_write_exit_summary_json(const char* directory,
                                                                      const char* program,
                                                                      const char* allocator,
                                                                      const char* devices_json) {
  return snugfit::call_returning_json([&] {
    snugfit::write_exit_summary(directory, program, allocator, snugfit::Json::parse(devices_json));
    return nullptr;
  });
}

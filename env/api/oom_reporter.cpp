#include "env/api/oom_reporter.h"

#include <unistd.h>

#include <atomic>
#include <mutex>

#include "allocator/report/diagnosis.h"
#include "allocator/report/text.h"
#include "env/api/global_allocator.h"
#include "env/api/rank.h"
#include "env/api/report_file.h"

namespace snugfit {
namespace {

struct ReporterState {
  report::ReportCollector collector;
  std::mutex mutex;  // Guards `last_oom` and its report file.
  std::optional<report::ReportInput> last_oom;
  std::atomic<pid_t> last_oom_pid = 0;  // A forked child may have inherited a locked mutex.
};

// Never destroyed: a request may fail during static destruction.
ReporterState& get_reporter_state() {
  static auto* const instance = new ReporterState;
  return *instance;
}

report::ReportInput collect_state(int device, const MemoryUsage& heap_usage,
                                  std::optional<report::FailedRequest> failure) {
  throw_if_forked();
  Allocator& allocator = get_global_allocator();
  report::ReportInput state = get_reporter_state().collector.collect(
      allocator.get_heap(device), allocator.get_options(), heap_usage, failure);
  state.rank = get_rank();
  return state;
}

std::string publish_report(report::ReportInput state) {
  std::string text = report::to_text(state);
  const std::string output_directory = get_global_allocator().get_options().report_dir;
  const std::lock_guard guard(get_reporter_state().mutex);
  if (!output_directory.empty()) write_report_file(output_directory, state);
  get_reporter_state().last_oom = std::move(state);
  get_reporter_state().last_oom_pid = getpid();
  return text;
}

}  // namespace

std::string report_oom(const OutOfMemoryError& failure) {
  return publish_report(
      collect_state(failure.device, failure.usage, report::FailedRequest{failure.request_bytes}));
}

std::string report_external_oom(int device, std::optional<std::size_t> bytes) {
  return publish_report(collect_state(device,
                                      get_global_allocator().get_heap(device).get_memory_usage(),
                                      report::FailedRequest{bytes, /*is_external=*/true}));
}

report::ReportInput explain_cuda_error(int current_device) {
  const auto collect_device_state = [](int device, bool is_guess) {
    return collect_state(device, get_global_allocator().get_heap(device).get_memory_usage(),
                         report::FailedRequest{std::nullopt, /*is_external=*/true, is_guess});
  };
  const auto is_full = [](const report::ReportInput& state) {
    return report::diagnose(state, report::compute_breakdown(state)).shortfall_bytes > 0;
  };
  report::ReportInput state = collect_device_state(current_device, false);
  // The failed call may have been on another device: PyTorch has restored the current one by now.
  for (int device = 0; !is_full(state) && device < driver::get_device_count(); ++device) {
    if (device == current_device) continue;
    report::ReportInput other_state = collect_device_state(device, true);
    if ((other_state.free_bytes || other_state.nvml_sample) && is_full(other_state))
      state = std::move(other_state);
  }
  publish_report(state);
  return state;
}

void set_source_lookup(SourceLookup lookup) {
  get_reporter_state().collector.set_source_lookup(std::move(lookup));
}

void set_library_usage_provider(LibraryUsageProvider provider) {
  get_reporter_state().collector.set_library_usage_provider(std::move(provider));
}

report::ReportInput collect_current_state(int device) {
  return collect_state(device, get_global_allocator().get_heap(device).get_memory_usage(),
                       std::nullopt);
}

std::optional<report::ReportInput> get_last_oom_state() {
  if (get_reporter_state().last_oom_pid != getpid()) return std::nullopt;
  const std::lock_guard guard(get_reporter_state().mutex);
  return get_reporter_state().last_oom;
}

}  // namespace snugfit

// Memory reports for the Python package. See json_call.h for the calling convention.
#include <string>

#include "allocator/report/json.h"
#include "env/api/json_call.h"
#include "env/api/oom_reporter.h"

namespace snugfit {
namespace {

std::string format_last_oom_json() {
  const std::optional<report::ReportInput> last_oom = get_last_oom_state();
  return last_oom ? report::to_json(*last_oom) : "null";
}

}  // namespace
}  // namespace snugfit

#pragma GCC visibility push(default)
extern "C" {

const char* snugfit_last_oom_json() {
  return snugfit::call_returning_json_text(snugfit::format_last_oom_json);
}

const char* snugfit_report_json(int device) {
  return snugfit::call_returning_json_text(
      [&] { return snugfit::report::to_json(snugfit::collect_current_state(device)); });
}

// Creates a report for "CUDA error: out of memory", and stores it as the last one.
const char* snugfit_explain_cuda_oom_json(int current_device) {
  return snugfit::call_returning_json_text(
      [&] { return snugfit::report::to_json(snugfit::explain_cuda_error(current_device)); });
}

}  // extern "C"
#pragma GCC visibility pop

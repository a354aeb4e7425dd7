#pragma once

#include <string>

#include "allocator/report/report_input.h"

namespace snugfit {

// Replaces this process's report file in `output_directory`. Logs the first failure and never
// throws, so that it cannot hide the error that is being reported. Not thread-safe.
void write_report_file(const std::string& output_directory, const report::ReportInput& state);

}  // namespace snugfit

#pragma once

#include <string>

#include "allocator/report/report_input.h"

namespace snugfit::report {

// The human-readable report, in at most 24 lines. For a failure, it starts with PyTorch's message.
std::string to_text(const ReportInput& input);

}  // namespace snugfit::report

// Formats a diagnosis as a summary line and advice.
#pragma once

#include <string>
#include <vector>

#include "allocator/report/diagnosis.h"

namespace snugfit::report {

// One line with the name of the cause, the shortfall and an explanation.
std::string format_summary(const ReportInput& input, const MemoryBreakdown& breakdown,
                           const Diagnosis& diagnosis);

// One element for each line of advice that applies to `diagnosis`.
std::vector<std::string> build_advice(const ReportInput& input, const MemoryBreakdown& breakdown,
                                      const Diagnosis& diagnosis);

}  // namespace snugfit::report

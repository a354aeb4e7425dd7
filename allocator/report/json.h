#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "allocator/report/report_input.h"
#include "allocator/stats/statistics.h"

namespace snugfit::report {

// Increment when a key is removed or changes its meaning, but not when one is added.
inline constexpr int kFormatVersion = 1;

// The machine-readable report, in exact bytes. docs/reports.md describes it.
std::string to_json(const ReportInput& input);

// A process's usage of one device since the process started.
struct Usage {
  int device = 0;
  LifetimeStats lifetime;
  std::size_t outside_bytes = 0;  // The process's current usage outside the allocator.
  std::optional<std::string> rank;
  bool can_enable_idle_release = false;  // idle_release is off, and the heap uses pages.
};
std::string to_json(const std::vector<Usage>& devices);

}  // namespace snugfit::report

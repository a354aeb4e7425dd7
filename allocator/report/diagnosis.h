// Determines why a request failed. A category of memory is the cause only if freeing it would have
// satisfied the request.
#pragma once

#include <cstdint>
#include <string_view>

#include "allocator/report/memory_breakdown.h"

namespace snugfit::report {

enum class OomCause : std::uint8_t {
  kRequestTooLarge,
  kDoesNotFit,
  kOtherProcesses,
  kOtherLibraries,
  kLimit,
  kPrivatePools,
  kFragmentation,
  kDriverRefused,
  kCustomAllocator,
};

// The value of "verdict" in the JSON report.
std::string_view get_cause_name(OomCause cause);

struct Diagnosis {
  OomCause cause = OomCause::kDoesNotFit;
  std::size_t required_bytes = 0;      // The request, rounded up to the granularity.
  std::size_t shortfall_bytes = 0;     // The minimum to free for the request to succeed.
  bool is_estimate = false;            // `required_bytes` includes a context or an unknown size.
  std::size_t reclaimable_bytes = 0;   // The size of the category named by `cause`.
  std::size_t limit_bytes = SIZE_MAX;  // The most restrictive limit that applies.
  std::size_t required_limit_bytes = 0;
  bool exceeds_limit = false;
  bool exceeds_capacity = false;
  // The value of the spill setting that would have satisfied the request, if any.
  std::optional<std::size_t> required_spill_bytes;
};

// The estimated size of a CUDA context. It cannot be freed, so it is not attributed to libraries.
std::size_t estimate_context_bytes(std::size_t capacity);

// Whether the failed request was eligible for host pages.
bool can_spill(const ReportInput& input);

// Requires `input.failure`.
Diagnosis diagnose(const ReportInput& input, const MemoryBreakdown& breakdown);

}  // namespace snugfit::report

// Creates out-of-memory reports, and registers the callbacks that contribute to them.
#pragma once

#include <optional>
#include <string>

#include "allocator/common/export.h"
#include "allocator/common/heap_types.h"
#include "allocator/report/collector.h"

namespace snugfit {

// Returns the error message for a failed request. It starts like PyTorch's, which libraries match.
// Also stores the report as the last one, and writes it to report_dir. Prints nothing. The caller
// must not hold a heap's lock.
SNUGFIT_EXPORT std::string report_oom(const OutOfMemoryError& failure);
// The same for an allocation that failed outside snugfit, such as a library's cudaMalloc.
SNUGFIT_EXPORT std::string report_external_oom(int device, std::optional<std::size_t> bytes);
// The same for "CUDA error: out of memory", which has neither a size nor a device.
report::ReportInput explain_cuda_error(int current_device);

using report::LibraryUsageProvider;
using report::SourceLookup;

// Each is called once for a report, on the reporting thread, with no lock held.
SNUGFIT_EXPORT void set_source_lookup(SourceLookup lookup);
SNUGFIT_EXPORT void set_library_usage_provider(LibraryUsageProvider provider);

report::ReportInput collect_current_state(int device);
// Empty if this process has had no out-of-memory error.
std::optional<report::ReportInput> get_last_oom_state();

}  // namespace snugfit

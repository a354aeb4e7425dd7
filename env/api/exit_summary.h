// Writes the file from which `snugfit run` summarizes a process. snugfit/cli/summary.py reads it.
//
// The file is PID.json, in the directory that SNUGFIT_RUN names. It has "pid", "program", "rank",
// "allocator" and "devices". "devices" has the rows of snugfit_summary_json(), and is null until
// the process exits normally.
#pragma once

#include "allocator/common/export.h"

namespace snugfit {

// For a program without the Python package. Writes the file now, and again at exit. Does nothing
// outside `snugfit run`.
SNUGFIT_EXPORT void register_exit_summary();

}  // namespace snugfit

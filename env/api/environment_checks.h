// Finds the libraries in the process that change what the allocator may do.
#pragma once

#include "allocator/allocator.h"
#include "allocator/common/export.h"

namespace snugfit {

// Whether the preload library intercepts this process's CUDA calls.
SNUGFIT_EXPORT bool is_preload_library_active();

// Call it before the first allocation.
void install_environment_checks(Allocator& allocator);

}  // namespace snugfit

// For the Python package. After either call, the next allocation is checked too, although it may
// find a free block.
extern "C" {
SNUGFIT_EXPORT void snugfit_check_loaded_libraries();
// `reason` continues the sentence "new memory comes from cudaMalloc segments, since".
SNUGFIT_EXPORT void snugfit_require_segments(const char* reason);
}

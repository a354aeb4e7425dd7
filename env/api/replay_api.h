// For the replayer and the benchmarks, which run without the preload library.
#pragma once

#include <cstdint>

#include "allocator/common/export.h"

// Makes the allocator follow the preload library's rules. Call it before the first allocation, and
// only in a process in which no other library calls CUDA. Throws on an invalid setting.
extern "C" SNUGFIT_EXPORT void snugfit_assume_hooks();

// Makes the allocator time driver calls with `read_microseconds`, so that a replay is
// deterministic.
extern "C" SNUGFIT_EXPORT void snugfit_set_clock(uint64_t (*read_microseconds)());

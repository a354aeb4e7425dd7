// Driver calls in contexts that external libraries own. Each throws DriverError if there is no
// driver, and none creates a context.
#pragma once

#include <chrono>
#include <optional>
#include <span>

#include "allocator/common/export.h"
#include "allocator/driver/device.h"

namespace snugfit::driver::external {

struct Context {
  CUctx_st* handle = nullptr;
  int device = 0;
};

// Whether the program has called cuInit.
SNUGFIT_EXPORT bool is_driver_initialized();
// Empty if this thread has no current context, or the driver is uninitialized or has shut down.
SNUGFIT_EXPORT std::optional<Context> get_current_context();
// Null while the device's primary context does not exist.
SNUGFIT_EXPORT CUctx_st* get_primary_context(int device);
// Synchronizes the current context. Returns false on an error.
SNUGFIT_EXPORT bool synchronize();
SNUGFIT_EXPORT bool is_capturing(Stream stream);

// These need the device's primary context to exist.
SNUGFIT_EXPORT std::size_t get_free_bytes(int device);
// Returns whether the work submitted so far completes within `timeout`, or true if the driver lacks
// cuCtxRecordEvent. Invalidates any capture in progress.
SNUGFIT_EXPORT bool wait_until_idle(int device, std::chrono::microseconds timeout);
SNUGFIT_EXPORT void free_segments(int device, std::span<const Address> segments);

}  // namespace snugfit::driver::external

#pragma once

#include "allocator/driver/device.h"

namespace snugfit::ipc {

// Pages and their mappings survive cudaDeviceReset, but the context that `device` has opened does
// not. Returns whether there has been a reset.
inline bool reopen_after_reset(driver::Device& device) {
  const bool was_reset = device.was_reset();
  if (was_reset) device.close();
  device.open();
  return was_reset;
}

}  // namespace snugfit::ipc

// The service's access to the shim that loaded it.
#pragma once

#include <atomic>

#include "env/preload/hooks.h"

namespace snugfit::preload {

// Set by the service's entry point, before any other code of the service runs.
inline constinit std::atomic<const Shim*> loaded_shim = nullptr;

inline const Shim& get_shim() { return *loaded_shim; }

}  // namespace snugfit::preload

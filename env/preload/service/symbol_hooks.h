// Returns the hooks to code that resolves driver functions at run time.
#pragma once

#include "env/preload/service/call.h"

namespace snugfit::preload {

// The core counts its own memory, and a nested lookup by the driver belongs to a hooked call.
bool needs_real_functions(const void* caller);
int get_proc_address(Call& call);

}  // namespace snugfit::preload

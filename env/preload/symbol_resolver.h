// Finds the function that a hooked call would have reached without the preload library. Needs only
// libc, and takes no lock: the caller may be a constructor, which holds the loader's lock.
#pragma once

#include "env/preload/hooks.h"

namespace snugfit::preload {

using Dlsym = void* (*)(void* library, const char* name);

// The dlsym that comes after the preload library's.
Dlsym get_real_dlsym();
// The definition that comes after the preload library's, in the global scope.
void* find_next(const char* symbol);

// Results are cached by the address of `symbol`, which must live as long as the process.
Target find_target(const char* symbol, const void* caller);
// The driver's own definition, bypassing other interposers. Null if it lacks one or is not loaded.
void* find_in_driver(const char* symbol);

}  // namespace snugfit::preload

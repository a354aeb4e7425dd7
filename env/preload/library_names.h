// Identifies loaded libraries. Needs only libc, because the shim includes it.
#pragma once

#include <dlfcn.h>

#include <cstring>
#include <string_view>

namespace snugfit::preload {

// The path of the program or library that contains `address`, or "".
inline const char* get_library_path(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

// The result is null-terminated.
inline std::string_view get_file_name(const char* path) {
  const char* separator = std::strrchr(path, '/');
  return separator != nullptr ? separator + 1 : path;
}

inline bool is_runtime_path(const char* path) {
  return get_file_name(path).starts_with("libcudart");
}
inline bool is_driver_path(const char* path) { return get_file_name(path).starts_with("libcuda."); }

}  // namespace snugfit::preload

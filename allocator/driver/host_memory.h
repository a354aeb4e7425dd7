// The amount of host memory that can still be pinned.
#pragma once

#include <cstddef>
#include <string>

namespace snugfit::driver {

// Returns the minimum available memory of the host and of each enclosing cgroup, each reduced by
// 1/16 of its total as headroom for the program. Reads `root`/proc and `root`/sys. Returns 0 if
// /proc/meminfo is unreadable.
std::size_t get_available_host_bytes(const std::string& root);

}  // namespace snugfit::driver

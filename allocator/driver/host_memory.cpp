#include "allocator/driver/host_memory.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>

#include "allocator/common/units.h"

namespace snugfit::driver {
namespace {

using std::filesystem::path;

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* cache_key;  // The memory.stat key for reclaimable page cache.
};

constexpr CgroupFiles kVersion1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                "memory.usage_in_bytes", "total_inactive_file"};
constexpr CgroupFiles kVersion2{"sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"};

// Parses the first number in `file`, or the number after `key` at the start of a line.
std::optional<std::size_t> read_number(const path& file, std::string_view key = {}) {
  std::ifstream input(file);
  for (std::string word; !key.empty() && input >> word && word != key;) {
    input.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  std::size_t number = 0;
  return input >> number ? std::optional(number) : std::nullopt;
}

std::size_t subtract_safety_margin(std::size_t available, std::size_t total) {
  return saturating_sub(available, total / 16);
}

// Returns the minimum over `group` and its ancestors. In a container, the process's cgroup is at
// the mount point regardless of its name.
std::size_t get_cgroup_available_bytes(const path& root, const CgroupFiles& files, path group) {
  std::size_t available_bytes = SIZE_MAX;
  for (group = group.relative_path();; group = group.parent_path()) {
    const path directory = root / files.mount / group;
    if (const auto limit = read_number(directory / files.limit)) {
      const std::size_t used_bytes =
          saturating_sub(read_number(directory / files.usage).value_or(0),
                         read_number(directory / "memory.stat", files.cache_key).value_or(0));
      available_bytes = std::min(
          available_bytes, subtract_safety_margin(saturating_sub(*limit, used_bytes), *limit));
    }
    if (group.empty()) return available_bytes;
  }
}

}  // namespace

std::size_t get_available_host_bytes(const std::string& root) {
  const auto host_bytes = [&](std::string_view key) {
    return read_number(path(root) / "proc/meminfo", key).value_or(0) * kKiB;
  };
  std::size_t available_bytes =
      subtract_safety_margin(host_bytes("MemAvailable:"), host_bytes("MemTotal:"));
  std::ifstream groups(path(root) / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    if (controllers.empty()) {
      available_bytes =
          std::min(available_bytes, get_cgroup_available_bytes(root, kVersion2, group));
    } else if (controllers.find("memory") != std::string::npos) {
      available_bytes =
          std::min(available_bytes, get_cgroup_available_bytes(root, kVersion1, group));
    }
  }
  return available_bytes;
}

}  // namespace snugfit::driver

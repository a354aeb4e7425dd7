// Tracks memory from cuMemCreate, which exists until its last handle is released and its last
// mapping is removed.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "env/preload/service/call.h"
#include "env/preload/service/usage_tracker.h"

namespace snugfit::preload {

// An entry is removed before the driver call, because another thread may immediately get the same
// handle or address, and is restored if the call fails.
class VmmHandleTable {
 public:
  using SharedUsage = std::shared_ptr<UsageTracker::ScopedUsage>;

  void add(std::uint64_t handle, SharedUsage usage);

  // Each forwards `call` and returns its status.
  int retain(Call& call);
  int release(Call& call);
  int map(Call& call);
  int unmap(Call& call);

 private:
  struct Mapping {
    std::size_t bytes;
    SharedUsage usage;
  };

  std::mutex mutex_;
  std::unordered_multimap<std::uint64_t, SharedUsage> references_;
  std::map<Address, Mapping> mappings_;
};

}  // namespace snugfit::preload

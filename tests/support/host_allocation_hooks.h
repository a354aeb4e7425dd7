// Replaces operator new to count the test executable's allocations and to inject failures.
// Allocations by shared libraries, such as the simulator, are excluded.
#pragma once

#include <cstddef>
#include <cstdint>

namespace snugfit::test {

std::size_t get_host_bytes_in_use();

struct FaultPlan {
  std::uint64_t countdown = 0;  // 1 fails this thread's next allocation. 0 disables the fault.
  bool is_persistent = false;
  bool was_injected = false;
};

// Installs `plan` for this thread, and returns the current state of the previous one.
FaultPlan exchange_host_fault(FaultPlan plan);

}  // namespace snugfit::test

#pragma once

#include <array>
#include <variant>

#include "env/simulator/memory.h"

namespace snugfit::sim {

struct Range {
  uint64_t address = 0;
  uint64_t bytes = 0;
};

// An operation that reads or writes `range` without changing its contents.
struct MemoryAccess {
  Range range;
  Access access = Access::kWrite;
};
// A kernel's accesses are unknown, except for the first byte of each matrix product operand.
struct Kernel {
  std::array<const void*, 2> inputs{};
  const void* output = nullptr;
};
struct Fill {
  Range range;
  uint32_t pattern = 0;
};
struct Copy {
  uint64_t target = 0;
  uint64_t source = 0;
  uint64_t bytes = 0;
  bool to_device = false;
  bool from_device = false;
  bool between_peers = false;  // cudaMemcpyPeer does not require peer access.
};
using Operation = std::variant<MemoryAccess, Kernel, Fill, Copy>;

// Executes operations at submission. In a race-free program, which this class checks, the result is
// the same as with deferred execution.
class Executor {
 public:
  Executor(DeviceAccounting& accounting, Schedule& schedule, Memory& memory)
      : accounting_(accounting), schedule_(schedule), memory_(memory), race_detector_(schedule) {}

  void run(TimelineId timeline, const Operation& operation);

 private:
  enum class Engine : uint8_t { kKernel, kCopy, kPeerCopy };

  void run(TimelineId timeline, const MemoryAccess& operation);
  void run(TimelineId timeline, const Kernel& kernel);
  void run(TimelineId timeline, const Fill& fill);
  void run(TimelineId timeline, const Copy& copy);
  void check_access(WorkId work, Range range, Access access, Engine engine = Engine::kKernel);
  bool can_access(int device, const Mapping& mapping, Access access, Engine engine) const;
  // Calls visit(file, file_offset, range_offset, bytes) for each mapping that `range` overlaps.
  template <typename Visitor>
  void for_each_extent(Range range, Visitor visit);

  DeviceAccounting& accounting_;
  Schedule& schedule_;
  Memory& memory_;
  RaceDetector race_detector_;
};

}  // namespace snugfit::sim

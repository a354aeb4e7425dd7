// Reads the graph that a stream is capturing. Every call needs a driver::ContextGuard.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "allocator/common/units.h"

struct CUgraphNode_st;

namespace snugfit::driver {

using GraphNode = CUgraphNode_st*;

struct CapturePosition {
  std::uint64_t capture_id = 0;
  std::vector<GraphNode> nodes;  // The stream's next node will depend on these.
};

// Empty if `stream` is not capturing, or the driver is older than 12.3.
std::optional<CapturePosition> get_capture_position(Stream stream);
// The nodes that complete before `node` starts. Programmatic dependencies are left out.
std::vector<GraphNode> get_dependencies(GraphNode node);

}  // namespace snugfit::driver

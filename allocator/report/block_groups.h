// Aggregates live blocks by size or by source line.
#pragma once

#include <span>
#include <vector>

#include "allocator/report/report_input.h"

namespace snugfit::report {

// Both return the ten groups with the most bytes, in descending order.
std::vector<BlockGroup> group_by_size(std::span<const LiveBlock> blocks);
// Omits blocks whose source is unknown.
std::vector<BlockGroup> group_by_source(std::span<const LiveBlock> blocks);

}  // namespace snugfit::report

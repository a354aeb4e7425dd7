#include "allocator/sync/capture_order.h"

#include <algorithm>
#include <utility>

namespace snugfit {
namespace {

// Adds `pending` and its ancestors to `nodes`. Returns whether it met every one of `expected`.
bool add_ancestors(std::unordered_set<driver::GraphNode>& nodes,
                   std::vector<driver::GraphNode> pending,
                   std::vector<driver::GraphNode> expected) {
  while (!pending.empty()) {
    driver::GraphNode node = pending.back();
    pending.pop_back();
    std::erase(expected, node);
    if (nodes.insert(node).second) pending.append_range(driver::get_dependencies(node));
  }
  return expected.empty();
}

}  // namespace

bool CaptureOrder::Ancestors::contains(const driver::CapturePosition& other) const {
  return other.capture_id == position.capture_id &&
         std::ranges::all_of(other.nodes, [&](auto* node) { return nodes.contains(node); });
}

const CaptureOrder::Ancestors* CaptureOrder::find_ancestors(Stream stream) {
  const std::optional<driver::CapturePosition> position = driver::get_capture_position(stream);
  if (!position) return nullptr;
  Ancestors& stored = ancestors_by_stream_[stream];
  // Moved out, so that an exception leaves no partial set behind.
  Ancestors ancestors = std::exchange(stored, {});
  if (ancestors.position.capture_id != position->capture_id) ancestors = {};
  if (!add_ancestors(ancestors.nodes, position->nodes, ancestors.position.nodes)) {
    // The program has replaced the stream's dependencies, so earlier nodes may not precede it.
    ancestors.nodes.clear();
    add_ancestors(ancestors.nodes, position->nodes, {});
  }
  ancestors.position = *position;
  return &(stored = std::move(ancestors));
}

}  // namespace snugfit

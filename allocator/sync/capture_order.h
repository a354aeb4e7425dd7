// Finds the captured nodes that precede a stream's next node.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "allocator/driver/capture_graph.h"

namespace snugfit {

class CaptureOrder {
 public:
  struct Ancestors {
    driver::CapturePosition position;
    std::unordered_set<driver::GraphNode> nodes;

    // Whether all of `other` precedes `position`.
    bool contains(const driver::CapturePosition& other) const;
  };

  // Null if `stream` is not capturing. Visits only the nodes added since the last call for
  // `stream`. Needs a driver::ContextGuard.
  const Ancestors* find_ancestors(Stream stream);
  void clear() { ancestors_by_stream_.clear(); }

 private:
  std::unordered_map<Stream, Ancestors> ancestors_by_stream_;
};

}  // namespace snugfit

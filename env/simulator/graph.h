#pragma once

#include <map>
#include <span>
#include <vector>

#include "env/simulator/executor.h"

namespace snugfit::sim {

// Captured work. Branch 0 is the origin stream, and each stream that joined the capture adds one.
class Graph {
 public:
  using Branch = TimelineId;
  using EventIndex = size_t;  // Identifies an event record in the graph.
  using NodeList = std::vector<CUgraphNode>;

  Branch add_branch();
  void add(Branch branch, const Operation& operation);
  EventIndex add_event_record(Branch branch);
  void add_event_wait(Branch branch, EventIndex event_index);
  // Makes `nodes` the dependencies of the next node of branch 0, for a capture into this graph.
  void set_origin_dependencies(std::span<const CUgraphNode> nodes);

  // The nodes on which the next node of `branch` will depend.
  const NodeList& get_branch_dependencies(Branch branch) const { return positions_[branch].nodes; }
  // Returns null if `node` is not in this graph.
  const NodeList* find_node_dependencies(CUgraphNode node) const;
  NodeList get_nodes() const;
  size_t get_branch_count() const { return positions_.size(); }
  // Whether the work of every branch happens before the end of branch 0.
  bool is_joined() const;

  // Runs each branch on its own timeline, so that races inside the graph are detected too.
  void replay(const std::vector<TimelineId>& timelines, Schedule& schedule,
              Executor& executor) const;

 private:
  struct EventRecord {};
  struct EventWait {
    EventIndex event_index;
  };
  struct Node {
    Branch branch;
    std::variant<Operation, EventRecord, EventWait> action;
  };

  struct Position {
    VectorClock clock;
    NodeList nodes;  // The immediate predecessors.
  };

  std::vector<Node> nodes_;
  std::map<CUgraphNode, NodeList> node_dependencies_;           // One entry for each operation.
  std::vector<Position> positions_ = std::vector<Position>(1);  // By branch.
  std::vector<Position> event_positions_;
};

}  // namespace snugfit::sim

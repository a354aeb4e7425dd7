#include "env/simulator/graph.h"

#include <algorithm>
#include <utility>

namespace snugfit::sim {

Graph::Branch Graph::add_branch() {
  positions_.emplace_back();
  return static_cast<Branch>(positions_.size() - 1);
}

void Graph::add(Branch branch, const Operation& operation) {
  nodes_.push_back({branch, operation});
  auto* const node = to_pointer<CUgraphNode>(generate_handle());
  Position& position = positions_[branch];
  node_dependencies_[node] = std::exchange(position.nodes, {node});
  position.clock.add(WorkId{branch, node_dependencies_.size()});
}

Graph::EventIndex Graph::add_event_record(Branch branch) {
  nodes_.push_back({branch, EventRecord{}});
  event_positions_.push_back(positions_[branch]);
  return event_positions_.size() - 1;
}

void Graph::add_event_wait(Branch branch, EventIndex event_index) {
  nodes_.push_back({branch, EventWait{event_index}});
  Position& position = positions_[branch];
  position.clock.add(event_positions_[event_index].clock);
  for (CUgraphNode node : event_positions_[event_index].nodes) {
    if (!std::ranges::contains(position.nodes, node)) position.nodes.push_back(node);
  }
}

void Graph::set_origin_dependencies(std::span<const CUgraphNode> nodes) {
  for (CUgraphNode node : nodes) require(node_dependencies_.contains(node));
  positions_[0].nodes.assign(nodes.begin(), nodes.end());
}

const Graph::NodeList* Graph::find_node_dependencies(CUgraphNode node) const {
  const auto entry = node_dependencies_.find(node);
  return entry == node_dependencies_.end() ? nullptr : &entry->second;
}

Graph::NodeList Graph::get_nodes() const {
  NodeList nodes;
  for (const auto& [node, _] : node_dependencies_) nodes.push_back(node);
  return nodes;
}

bool Graph::is_joined() const {
  return std::ranges::all_of(positions_, [this](const Position& position) {
    return std::ranges::all_of(position.clock,
                               [this](WorkId work) { return positions_[0].clock.covers(work); });
  });
}

void Graph::replay(const std::vector<TimelineId>& timelines, Schedule& schedule,
                   Executor& executor) const {
  std::vector<VectorClock> event_clocks;
  for (const Node& node : nodes_) {
    const TimelineId timeline = timelines[node.branch];
    if (const auto* operation = std::get_if<Operation>(&node.action)) {
      executor.run(timeline, *operation);
    } else if (const auto* wait = std::get_if<EventWait>(&node.action)) {
      schedule.order_after(timeline, event_clocks[wait->event_index]);
    } else {
      event_clocks.push_back(schedule.get_position(timeline));
    }
  }
}

}  // namespace snugfit::sim

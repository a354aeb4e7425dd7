#include "allocator/driver/capture_graph.h"

#include "allocator/driver/api.h"

namespace snugfit::driver {

std::optional<CapturePosition> get_capture_position(Stream stream) {
  if (get_api().cuStreamGetCaptureInfo == nullptr) return std::nullopt;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t capture_id = 0;
  const CUgraphNode* nodes = nullptr;
  std::size_t node_count = 0;
  // Without an edge array, the call fails if an edge is programmatic.
  const CUresult result = get_api().cuStreamGetCaptureInfo(stream, &status, &capture_id, nullptr,
                                                           &nodes, nullptr, &node_count);
  if (result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return std::nullopt;
  return CapturePosition{capture_id, {nodes, nodes + node_count}};
}

std::vector<GraphNode> get_dependencies(GraphNode node) {
  std::size_t count = 0;
  SNUGFIT_CUDA(cuGraphNodeGetDependencies, node, nullptr, nullptr, &count);
  if (count == 0) return {};
  std::vector<GraphNode> nodes(count);
  std::vector<CUgraphEdgeData> edges(count);
  SNUGFIT_CUDA(cuGraphNodeGetDependencies, node, nodes.data(), edges.data(), &count);
  std::vector<GraphNode> complete_nodes;
  for (std::size_t index = 0; index < count; ++index) {
    if (edges[index].from_port == 0 && edges[index].type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT) {
      complete_nodes.push_back(nodes[index]);
    }
  }
  return complete_nodes;
}

}  // namespace snugfit::driver

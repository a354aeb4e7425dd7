#include <array>
#include <vector>

#include "tests/env/simulator/fixture.h"

namespace snugfit::sim_test {
namespace {

using NodeList = std::vector<CUgraphNode>;
using GraphNodes = SimulatorTest;

NodeList get_stream_dependencies(CUstream stream) {
  cudaStreamCaptureStatus status{};
  const CUgraphNode* nodes = nullptr;
  size_t count = 0;
  EXPECT_OK(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, nullptr, &count));
  return {nodes, nodes + count};
}

NodeList get_node_dependencies(CUgraphNode node) {
  size_t count = 0;
  EXPECT_OK(cuGraphNodeGetDependencies(node, nullptr, nullptr, &count));
  NodeList nodes(count);
  EXPECT_OK(cudaGraphNodeGetDependencies(node, nodes.data(), nullptr, &count));
  return nodes;
}

CUgraphNode capture_node(CUstream stream) {
  snugfit_sim_submit(stream);
  const NodeList nodes = get_stream_dependencies(stream);
  EXPECT_EQ(nodes.size(), 1);
  return nodes.at(0);
}

TEST_F(GraphNodes, DependenciesFollowForksAndJoins) {
  EXPECT_OK(cuStreamBeginCapture(first_stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_EQ(get_stream_dependencies(first_stream_), NodeList{});
  CUgraphNode root = capture_node(first_stream_);
  add_dependency(first_stream_, second_stream_);
  EXPECT_EQ(get_stream_dependencies(second_stream_), NodeList{root});
  CUgraphNode left = capture_node(first_stream_);
  CUgraphNode right = capture_node(second_stream_);
  add_dependency(second_stream_, first_stream_);
  add_dependency(second_stream_, first_stream_);
  EXPECT_EQ(get_stream_dependencies(first_stream_), (NodeList{left, right}));
  CUgraphNode join = capture_node(first_stream_);
  EXPECT_EQ(get_node_dependencies(root), NodeList{});
  EXPECT_EQ(get_node_dependencies(right), NodeList{root});

  CUgraph graph = nullptr;
  EXPECT_OK(cuStreamEndCapture(first_stream_, &graph));
  EXPECT_EQ(get_node_dependencies(join), (NodeList{left, right}));
  EXPECT_OK(cuGraphDestroy(graph));
  size_t count = 0;
  EXPECT_EQ(cuGraphNodeGetDependencies(join, nullptr, nullptr, &count), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(GraphNodes, CaptureToGraphAppendsToTheGraph) {
  CUgraph graph = nullptr;
  EXPECT_OK(cuGraphCreate(&graph, 0));
  EXPECT_OK(cuStreamBeginCaptureToGraph(first_stream_, graph, nullptr, nullptr, 0,
                                        CU_STREAM_CAPTURE_MODE_GLOBAL));
  CUgraphNode root = capture_node(first_stream_);
  CUgraph captured_graph = nullptr;
  EXPECT_OK(cuStreamEndCapture(first_stream_, &captured_graph));
  EXPECT_EQ(captured_graph, graph);

  EXPECT_OK(cudaStreamBeginCaptureToGraph(second_stream_, graph, &root, nullptr, 1,
                                          cudaStreamCaptureModeGlobal));
  CUgraphNode leaf = capture_node(second_stream_);
  EXPECT_OK(cudaStreamEndCapture(second_stream_, &captured_graph));
  EXPECT_EQ(get_node_dependencies(leaf), NodeList{root});
  std::array<CUgraphNode, 3> nodes{leaf, leaf, leaf};
  size_t count = nodes.size();
  EXPECT_OK(cuGraphGetNodes(graph, nodes.data(), &count));
  EXPECT_EQ(count, 2);
  EXPECT_THAT(nodes, testing::ElementsAre(root, leaf, nullptr));
}

}  // namespace
}  // namespace snugfit::sim_test

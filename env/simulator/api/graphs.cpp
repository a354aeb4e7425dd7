// Stream capture and graphs.

#include <utility>

#include "env/simulator/api/entry.h"

using namespace snugfit::sim;

namespace {

// The runtime and the driver use the same values for capture modes and statuses.
template <typename Mode>
CUstreamCaptureMode to_driver_mode(Mode mode) {
  require(static_cast<unsigned>(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
  return static_cast<CUstreamCaptureMode>(mode);
}

template <typename Mode>
void exchange_mode(Mode* mode) {
  const CUstreamCaptureMode new_mode = to_driver_mode(deref_checked(mode));
  *mode = static_cast<Mode>(get_thread_state().capture_mode);
  get_thread_state().capture_mode = new_mode;
}

template <typename Status>
void get_capture_info(Gpu& gpu, CUstream stream, Status* status) {
  deref_checked(status) = static_cast<Status>(gpu.streams.get_capture_status(stream));
}

template <typename Status, typename Id>
void get_capture_info(Gpu& gpu, CUstream stream, Status* status, Id* id, CUgraph* graph,
                      const CUgraphNode** dependencies, size_t* dependency_count) {
  get_capture_info(gpu, stream, status);
  const Stream& state = gpu.streams.get(stream);
  const Capture* capture = state.capture.get();
  std::span<const CUgraphNode> nodes;
  if (capture != nullptr) nodes = capture->graph.get_branch_dependencies(state.branch);
  if (id != nullptr) *id = capture == nullptr ? 0 : capture->id;
  if (graph != nullptr) *graph = capture == nullptr ? nullptr : capture->graph_handle;
  if (dependencies != nullptr) *dependencies = nodes.data();
  if (dependency_count != nullptr) *dependency_count = nodes.size();
}

void begin_capture(Gpu& gpu, CUstream stream, CUstreamCaptureMode mode) {
  gpu.streams.begin_capture(stream, mode, to_pointer<CUgraph>(generate_handle()), {});
}

void begin_capture_to_graph(Gpu& gpu, CUstream stream, CUgraph handle,
                            const CUgraphNode* dependencies, size_t dependency_count,
                            CUstreamCaptureMode mode) {
  require(dependencies != nullptr || dependency_count == 0);
  Graph graph = get_entry(gpu.graphs, handle, CUDA_ERROR_INVALID_VALUE);
  graph.set_origin_dependencies({dependencies, dependency_count});
  gpu.streams.begin_capture(stream, mode, handle, std::move(graph));
}

// `handle` may be null, as it often is after cuStreamBeginCaptureToGraph.
void end_capture(Gpu& gpu, CUstream stream, CUgraph* handle) {
  if (handle != nullptr) *handle = nullptr;
  const Capture* capture = gpu.streams.get(stream).capture.get();
  auto* const graph = capture == nullptr ? nullptr : capture->graph_handle;
  gpu.graphs.insert_or_assign(graph, gpu.streams.end_capture(stream));
  if (handle != nullptr) *handle = graph;
}

const Graph& get_graph(const Gpu& gpu, CUgraph handle) {
  for (const std::shared_ptr<Capture>& capture : gpu.streams.get_captures()) {
    if (capture->graph_handle == handle) return capture->graph;
  }
  return get_entry(gpu.graphs, handle, CUDA_ERROR_INVALID_VALUE);
}

const Graph::NodeList& get_node_dependencies(const Gpu& gpu, CUgraphNode node) {
  for (const std::shared_ptr<Capture>& capture : gpu.streams.get_captures()) {
    if (const auto* nodes = capture->graph.find_node_dependencies(node)) return *nodes;
  }
  for (const auto& [_, graph] : gpu.graphs) {
    if (const auto* nodes = graph.find_node_dependencies(node)) return *nodes;
  }
  throw CudaError{CUDA_ERROR_INVALID_VALUE};
}

// A null `output` asks for the count. Otherwise `*count` is its capacity on entry, and the entries
// beyond the number stored become null.
void copy_nodes(const Graph::NodeList& nodes, CUgraphNode* output, size_t* count) {
  const size_t capacity = std::exchange(deref_checked(count), nodes.size());
  if (output == nullptr) return;
  *count = std::min(capacity, nodes.size());
  std::fill_n(output, capacity, nullptr);
  std::copy_n(nodes.begin(), *count, output);
}

// Every edge has the default type, whose data is all zeros.
template <typename EdgeData>
void copy_node_dependencies(const Gpu& gpu, CUgraphNode node, CUgraphNode* dependencies,
                            EdgeData* edges, size_t* count) {
  require(edges == nullptr || dependencies != nullptr);
  copy_nodes(get_node_dependencies(gpu, node), dependencies, count);
  if (edges != nullptr) std::fill_n(edges, *count, EdgeData{});
}

CUgraphExec instantiate_graph(Gpu& gpu, CUgraph handle) {
  const Graph& graph = get_entry(gpu.graphs, handle, CUDA_ERROR_INVALID_VALUE);
  std::vector<TimelineId> timelines(1);
  while (timelines.size() < graph.get_branch_count()) {
    timelines.push_back(gpu.schedule.add_timeline(gpu.contexts.get_current()));
  }
  auto* const executable = to_pointer<CUgraphExec>(generate_handle());
  gpu.executable_graphs[executable] = {graph, std::move(timelines), {}};
  return executable;
}

void launch_graph(Gpu& gpu, CUgraphExec handle, CUstream stream_handle) {
  ExecutableGraph& executable = get_entry(gpu.executable_graphs, handle, CUDA_ERROR_INVALID_VALUE);
  const Stream& stream = gpu.streams.prepare(stream_handle);
  if (stream.capture) {
    gpu.streams.fail_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  // Launches of one graph never overlap, whatever their streams.
  gpu.schedule.order_after(stream.timeline, executable.last_launch);
  executable.timelines[0] = stream.timeline;
  executable.graph.replay(executable.timelines, gpu.schedule, gpu.executor);
  executable.last_launch = gpu.schedule.get_position(stream.timeline);
}

}  // namespace

extern "C" {

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return SIM_DRIVER(exchange_mode(mode));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return SIM_RUNTIME(exchange_mode(mode));
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return SIM_DRIVER_IN_CONTEXT(begin_capture(gpu, stream, to_driver_mode(mode)));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return SIM_RUNTIME_IN_CONTEXT(begin_capture(gpu, stream, to_driver_mode(mode)));
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph,
                                     const CUgraphNode* dependencies, const CUgraphEdgeData*,
                                     size_t dependency_count, CUstreamCaptureMode mode) {
  return SIM_DRIVER_IN_CONTEXT(begin_capture_to_graph(gpu, stream, graph, dependencies,
                                                      dependency_count, to_driver_mode(mode)));
}

cudaError_t cudaStreamBeginCaptureToGraph(cudaStream_t stream, cudaGraph_t graph,
                                          const cudaGraphNode_t* dependencies,
                                          const cudaGraphEdgeData*, size_t dependency_count,
                                          cudaStreamCaptureMode mode) {
  return SIM_RUNTIME_IN_CONTEXT(begin_capture_to_graph(gpu, stream, graph, dependencies,
                                                       dependency_count, to_driver_mode(mode)));
}

SIM_DRIVER_AND_RUNTIME(cuStreamEndCapture, cudaStreamEndCapture, (CUstream stream, CUgraph* graph),
                       end_capture(gpu, stream, graph))

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  // Only the default stream depends on the current context.
  if (stream == nullptr) return SIM_DRIVER_IN_CONTEXT(get_capture_info(gpu, stream, status));
  return SIM_DRIVER(get_capture_info(gpu, stream, status));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return SIM_RUNTIME_IN_CONTEXT(get_capture_info(gpu, stream, status));
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                CUgraph* graph, const CUgraphNode** dependencies,
                                const CUgraphEdgeData** edges, size_t* dependency_count) {
  if (edges != nullptr) *edges = nullptr;
  return SIM_DRIVER_IN_CONTEXT(
      get_capture_info(gpu, stream, status, id, graph, dependencies, dependency_count));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, size_t* dependency_count) {
  if (edges != nullptr) *edges = nullptr;
  return SIM_RUNTIME_IN_CONTEXT(
      get_capture_info(gpu, stream, status, id, graph, dependencies, dependency_count));
}

SIM_DRIVER_AND_RUNTIME(cuGraphCreate, cudaGraphCreate, (CUgraph * graph, unsigned flags), {
  require(flags == 0);
  deref_checked(graph) = to_pointer<CUgraph>(generate_handle());
  gpu.graphs.try_emplace(*graph);
})

SIM_DRIVER_AND_RUNTIME(cuGraphGetNodes, cudaGraphGetNodes,
                       (CUgraph graph, CUgraphNode* nodes, size_t* count),
                       copy_nodes(get_graph(gpu, graph).get_nodes(), nodes, count))

CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode* dependencies,
                                    CUgraphEdgeData* edges, size_t* count) {
  return SIM_DRIVER(copy_node_dependencies(gpu, node, dependencies, edges, count));
}

cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t* dependencies,
                                         cudaGraphEdgeData* edges, size_t* count) {
  return SIM_RUNTIME(copy_node_dependencies(gpu, node, dependencies, edges, count));
}

SIM_DRIVER_AND_RUNTIME(cuGraphInstantiateWithFlags, cudaGraphInstantiateWithFlags,
                       (CUgraphExec * executable, CUgraph graph, unsigned long long),
                       deref_checked(executable) = instantiate_graph(gpu, graph))

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long) {
  return SIM_RUNTIME_IN_CONTEXT(deref_checked(executable) = instantiate_graph(gpu, graph));
}

SIM_DRIVER_AND_RUNTIME(cuGraphLaunch, cudaGraphLaunch, (CUgraphExec executable, CUstream stream),
                       launch_graph(gpu, executable, stream))

SIM_DRIVER_AND_RUNTIME(cuGraphDestroy, cudaGraphDestroy, (CUgraph graph),
                       require(gpu.graphs.erase(graph) == 1))

SIM_DRIVER_AND_RUNTIME(cuGraphExecDestroy, cudaGraphExecDestroy, (CUgraphExec executable),
                       require(gpu.executable_graphs.erase(executable) == 1))

}  // extern "C"

#pragma once

#include <list>
#include <memory>
#include <thread>
#include <unordered_map>

#include "env/simulator/graph.h"

namespace snugfit::sim {

struct Capture {
  uint64_t id = 0;
  ContextIndex context = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread;
  bool is_invalidated = false;
  CUgraph graph_handle = nullptr;
  Graph graph;
};

struct Stream {
  int device = 0;
  ContextIndex context = 0;
  TimelineId timeline = 0;
  int priority = 0;
  bool is_default = false;
  bool is_blocking = false;  // Synchronizes with the legacy default stream.
  std::shared_ptr<Capture> capture;
  Graph::Branch branch = 0;
};

// CUDA streams and stream capture.
class Streams {
 public:
  Streams(DeviceAccounting& accounting, const Contexts& contexts, Schedule& schedule,
          Executor& executor);

  CUstream create(unsigned flags, int priority);  // In the current context.
  void destroy(CUstream handle);
  // Destroys the streams of `context` and its captures, in every stream that joined them.
  void destroy_all(ContextIndex context);
  // Null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD mean the current context's default stream.
  Stream& get(CUstream handle);

  void submit(CUstream handle, const Operation& operation);
  bool query(CUstream handle);
  void synchronize(CUstream handle);
  void synchronize_context(ContextIndex context);
  // Call before adding work to a stream: applies the implicit synchronization with the default
  // stream, and fails if the stream's capture is invalidated.
  Stream& prepare(CUstream handle);

  void begin_capture(CUstream handle, CUstreamCaptureMode mode, CUgraph graph_handle, Graph graph);
  Graph end_capture(CUstream handle);
  CUstreamCaptureStatus get_capture_status(CUstream handle);
  // Fails, and invalidates the conflicting captures, if the capture modes prohibit an unsafe call.
  void check_unsafe_call();
  // Fails, and invalidates the captures, if any stream of `context` is capturing in any mode.
  void check_context_not_capturing(ContextIndex context);
  [[noreturn]] void fail_capture(Capture& capture, CUresult error);
  const std::list<std::shared_ptr<Capture>>& get_captures() const { return captures_; }

 private:
  Stream& prepare_host_access(CUstream handle);
  Stream make_stream(const Context& context);
  Stream& get_default_stream(const Context& context);
  void remove_capture(const std::shared_ptr<Capture>& capture);
  void invalidate(Capture& capture);
  template <typename Predicate>
  void fail_captures_if(Predicate conflicts);

  DeviceAccounting& accounting_;
  const Contexts& contexts_;
  Schedule& schedule_;
  Executor& executor_;
  std::unordered_map<ContextIndex, Stream> default_streams_;
  std::unordered_map<CUstream, Stream> streams_;
  std::vector<Stream*> blocking_streams_;
  std::list<std::shared_ptr<Capture>> captures_;
};

}  // namespace snugfit::sim

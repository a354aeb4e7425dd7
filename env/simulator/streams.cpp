#include "env/simulator/streams.h"

#include <algorithm>

#include "env/simulator/thread_state.h"

namespace snugfit::sim {

Streams::Streams(DeviceAccounting& accounting, const Contexts& contexts, Schedule& schedule,
                 Executor& executor)
    : accounting_(accounting), contexts_(contexts), schedule_(schedule), executor_(executor) {
  for (int device = 0; device < accounting.config.devices; ++device) {
    get_default_stream(contexts.get_primary(device));
  }
}

Stream Streams::make_stream(const Context& context) {
  Stream stream;
  stream.device = context.device;
  stream.context = context.index;
  stream.timeline = schedule_.add_timeline(context);
  return stream;
}

Stream& Streams::get_default_stream(const Context& context) {
  const auto [entry, is_new] = default_streams_.try_emplace(context.index);
  if (is_new) {
    entry->second = make_stream(context);
    entry->second.is_default = true;
  }
  return entry->second;
}

CUstream Streams::create(unsigned flags, int priority) {
  auto* const handle = to_pointer<CUstream>(generate_handle());
  Stream& stream = streams_[handle] = make_stream(contexts_.get_current());
  stream.priority = priority;
  stream.is_blocking = (flags & CU_STREAM_NON_BLOCKING) == 0;
  if (stream.is_blocking) blocking_streams_.push_back(&stream);
  return handle;
}

void Streams::destroy(CUstream handle) {
  Stream& stream = get_entry(streams_, handle);
  if (stream.capture) fail_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  std::erase(blocking_streams_, &stream);
  streams_.erase(handle);
}

void Streams::destroy_all(ContextIndex context) {
  for (const std::shared_ptr<Capture>& capture : std::list(captures_)) {
    if (capture->context == context) remove_capture(capture);
  }
  std::erase_if(blocking_streams_,
                [&](const Stream* stream) { return stream->context == context; });
  std::erase_if(streams_, [&](const auto& entry) { return entry.second.context == context; });
}

Stream& Streams::get(CUstream handle) {
  if (to_address(handle) > to_address(CU_STREAM_PER_THREAD)) return get_entry(streams_, handle);
  return get_default_stream(contexts_.get_current());
}

Stream& Streams::prepare(CUstream handle) {
  Stream& stream = get(handle);
  if (stream.capture) {
    require(!stream.capture->is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  } else if (stream.is_blocking) {
    const Stream& default_stream = get_default_stream(contexts_.get(stream.context));
    schedule_.order_after(stream.timeline, schedule_.get_position(default_stream.timeline));
  } else if (stream.is_default) {
    for (const Stream* other : blocking_streams_) {
      if (other->context != stream.context) continue;
      if (other->capture) fail_capture(*other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
      schedule_.order_after(stream.timeline, schedule_.get_position(other->timeline));
    }
  }
  return stream;
}

void Streams::submit(CUstream handle, const Operation& operation) {
  const Stream& stream = prepare(handle);
  if (stream.capture) return stream.capture->graph.add(stream.branch, operation);
  executor_.run(stream.timeline, operation);
}

Stream& Streams::prepare_host_access(CUstream handle) {
  const Stream& stream = get(handle);
  if (stream.capture) fail_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  check_unsafe_call();
  return prepare(handle);
}

bool Streams::query(CUstream handle) {
  return schedule_.poll(schedule_.get_position(prepare_host_access(handle).timeline),
                        schedule_.advance_time());
}

void Streams::synchronize(CUstream handle) {
  schedule_.wait(schedule_.get_position(prepare_host_access(handle).timeline),
                 schedule_.advance_time());
}

void Streams::synchronize_context(ContextIndex context) {
  check_context_not_capturing(context);
  schedule_.wait_for_context(context);
}

void Streams::begin_capture(CUstream handle, CUstreamCaptureMode mode, CUgraph graph_handle,
                            Graph graph) {
  Stream& stream = get(handle);
  require(!stream.is_default, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
  stream.capture = captures_.emplace_back(std::make_shared<Capture>(
      Capture{generate_handle(), stream.context, mode, std::this_thread::get_id(), false,
              graph_handle, std::move(graph)}));
  stream.branch = 0;
}

Graph Streams::end_capture(CUstream handle) {
  const Stream& origin = get(handle);
  const std::shared_ptr<Capture> capture = origin.capture;
  require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  if (origin.branch != 0) fail_capture(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
              capture->thread == std::this_thread::get_id(),
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);

  remove_capture(capture);
  require(!capture->is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  require(capture->graph.is_joined(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  return std::move(capture->graph);
}

void Streams::remove_capture(const std::shared_ptr<Capture>& capture) {
  captures_.remove(capture);
  for (auto& [_, stream] : streams_) {
    if (stream.capture == capture) stream.capture.reset();
  }
}

CUstreamCaptureStatus Streams::get_capture_status(CUstream handle) {
  const Stream& stream = get(handle);
  if (stream.capture) {
    return stream.capture->is_invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  }
  for (const Stream* other : blocking_streams_) {
    require(!(stream.is_default && other->context == stream.context && other->capture),
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  return CU_STREAM_CAPTURE_STATUS_NONE;
}

template <typename Predicate>
void Streams::fail_captures_if(Predicate conflicts) {
  bool is_allowed = true;
  for (const std::shared_ptr<Capture>& capture : captures_) {
    if (!conflicts(*capture)) continue;
    invalidate(*capture);
    is_allowed = false;
  }
  require(is_allowed, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void Streams::check_unsafe_call() {
  const CUstreamCaptureMode mode = get_thread_state().capture_mode;
  if (mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  fail_captures_if([mode](const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) {
      return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    }
    return mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

void Streams::check_context_not_capturing(ContextIndex context) {
  fail_captures_if([&](const Capture& capture) {
    return capture.context == context || std::ranges::any_of(streams_, [&](const auto& entry) {
             return entry.second.context == context && entry.second.capture.get() == &capture;
           });
  });
}

void Streams::fail_capture(Capture& capture, CUresult error) {
  invalidate(capture);
  throw CudaError{error};
}

void Streams::invalidate(Capture& capture) {
  if (!capture.is_invalidated) ++accounting_.counters.invalidated_captures;
  capture.is_invalidated = true;
}

}  // namespace snugfit::sim

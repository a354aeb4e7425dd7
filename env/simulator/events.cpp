#include "env/simulator/events.h"

#include <format>

namespace snugfit::sim {

namespace {
constexpr float kMillisecondsPerTick = 0.005F;
constexpr CUipcEventHandle kIpcEventHandle{"snugfit simulated event"};
}  // namespace

CUevent Events::create(ContextIndex context, unsigned flags) {
  require((flags & CU_EVENT_INTERPROCESS) == 0 || (flags & CU_EVENT_DISABLE_TIMING) != 0);
  auto* const handle = to_pointer<CUevent>(generate_handle());
  Event& event = events_[handle];
  event.context = context;
  event.flags = flags;
  ++accounting_.counters.live_events;
  return handle;
}

void Events::destroy(CUevent handle) {
  get_event(handle);
  events_.erase(handle);
  --accounting_.counters.live_events;
}

void Events::destroy_all(ContextIndex context) {
  accounting_.counters.live_events -= std::erase_if(events_, [&](const auto& entry) {
    return entry.second.context == context && stale_events_.insert(entry.first).second;
  });
}

Events::Event& Events::get_event(CUevent handle) {
  if (stale_events_.contains(handle)) {
    accounting_.report_violation(std::format(
        "use of event {:#x}, whose context was destroyed or reset", to_address(handle)));
    throw CudaError{CUDA_ERROR_CONTEXT_IS_DESTROYED};
  }
  return get_entry(events_, handle);
}

Events::Event& Events::prepare_record(CUevent handle, ContextIndex context) {
  Event& event = get_event(handle);
  require(event.context == context, CUDA_ERROR_INVALID_HANDLE);
  event.logical_time = schedule_.advance_time();
  event.is_captured = false;
  ++accounting_.counters.event_records;
  accounting_.counters.modelled_event_us += driver_cost::kEventUs;
  return event;
}

void Events::record(CUevent handle, CUstream stream_handle) {
  const Stream& stream = streams_.prepare(stream_handle);
  Event& event = prepare_record(handle, stream.context);
  event.clock = schedule_.get_position(stream.timeline);
  if (!stream.capture) return;
  event.is_captured = true;
  event.capture = stream.capture;
  event.event_index = stream.capture->graph.add_event_record(stream.branch);
}

void Events::record_context(CUevent handle, ContextIndex context) {
  require(accounting_.has_feature(kSimContextEvents), CUDA_ERROR_NOT_SUPPORTED);
  streams_.check_context_not_capturing(context);
  prepare_record(handle, context).clock = schedule_.get_unfinished_context_work(context);
  ++accounting_.counters.context_event_records;
}

void Events::make_stream_wait(CUstream stream_handle, CUevent handle) {
  const Event& event = get_event(handle);
  Stream& stream = streams_.prepare(stream_handle);
  if (!event.is_captured) {
    if (!stream.capture) return schedule_.order_after(stream.timeline, event.clock);
    if (event.logical_time == 0) return;
    streams_.fail_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }

  const std::shared_ptr<Capture> capture = event.capture.lock();
  require(capture != nullptr);
  if (stream.is_default) streams_.fail_capture(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!stream.capture) {
    stream.capture = capture;
    stream.branch = capture->graph.add_branch();
  }
  if (stream.capture != capture) {
    streams_.fail_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  capture->graph.add_event_wait(stream.branch, event.event_index);
}

Events::Event& Events::prepare_host_access(CUevent handle) {
  Event& event = get_event(handle);
  if (event.is_captured) {
    const std::shared_ptr<Capture> capture = event.capture.lock();
    require(capture != nullptr);
    streams_.fail_capture(*capture, CUDA_ERROR_CAPTURED_EVENT);
  }
  streams_.check_unsafe_call();
  return event;
}

bool Events::query(CUevent handle) {
  const Event& event = prepare_host_access(handle);
  ++accounting_.counters.event_queries;
  accounting_.counters.modelled_event_us += driver_cost::kEventUs;
  return schedule_.poll(event.clock, event.logical_time);
}

void Events::synchronize(CUevent handle) {
  const Event& event = prepare_host_access(handle);
  schedule_.wait(event.clock, event.logical_time);
}

float Events::get_elapsed_ms(CUevent start_handle, CUevent end_handle) {
  const Event& start = prepare_host_access(start_handle);
  const Event& end = prepare_host_access(end_handle);
  for (const Event* event : {&start, &end}) {
    require(event->logical_time != 0 && (event->flags & CU_EVENT_DISABLE_TIMING) == 0,
            CUDA_ERROR_INVALID_HANDLE);
    require(schedule_.poll(event->clock, event->logical_time), CUDA_ERROR_NOT_READY);
  }
  const auto tick_count = static_cast<int64_t>(end.logical_time - start.logical_time);
  return static_cast<float>(tick_count) * kMillisecondsPerTick;
}

CUipcEventHandle Events::get_ipc_handle(CUevent handle) {
  require((get_event(handle).flags & CU_EVENT_INTERPROCESS) != 0);
  return kIpcEventHandle;
}

CUevent Events::open_ipc_handle(ContextIndex context, const CUipcEventHandle& ipc_handle) {
  require(std::equal(std::begin(ipc_handle.reserved), std::end(ipc_handle.reserved),
                     kIpcEventHandle.reserved));
  return create(context, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
}

}  // namespace snugfit::sim

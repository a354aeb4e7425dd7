#pragma once

#include <unordered_set>

#include "env/simulator/streams.h"

namespace snugfit::sim {

// CUDA events: ordering between streams, host queries, and joining streams to a capture.
class Events {
 public:
  Events(DeviceAccounting& accounting, Schedule& schedule, Streams& streams)
      : accounting_(accounting), schedule_(schedule), streams_(streams) {}

  CUevent create(ContextIndex context, unsigned flags);
  void destroy(CUevent handle);
  void destroy_all(ContextIndex context);
  void record(CUevent handle, CUstream stream_handle);
  void record_context(CUevent handle, ContextIndex context);
  void make_stream_wait(CUstream stream_handle, CUevent handle);
  bool query(CUevent handle);
  void synchronize(CUevent handle);
  float get_elapsed_ms(CUevent start_handle, CUevent end_handle);

  // Each process has its own Schedule, so an event opened through IPC is always complete.
  CUipcEventHandle get_ipc_handle(CUevent handle);
  CUevent open_ipc_handle(ContextIndex context, const CUipcEventHandle& ipc_handle);

 private:
  struct Event {
    ContextIndex context = 0;
    unsigned flags = 0;
    VectorClock clock;
    uint64_t logical_time = 0;  // Of the last record, or 0 if never recorded.
    bool is_captured = false;
    std::weak_ptr<Capture> capture;
    Graph::EventIndex event_index = 0;
  };

  Event& get_event(CUevent handle);
  Event& prepare_record(CUevent handle, ContextIndex context);
  Event& prepare_host_access(CUevent handle);

  DeviceAccounting& accounting_;
  Schedule& schedule_;
  Streams& streams_;
  std::unordered_map<CUevent, Event> events_;
  std::unordered_set<CUevent> stale_events_;  // Destroyed with their context.
};

}  // namespace snugfit::sim

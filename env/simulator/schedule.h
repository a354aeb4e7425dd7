#pragma once

#include <deque>
#include <vector>

#include "env/simulator/contexts.h"
#include "env/simulator/vector_clock.h"

namespace snugfit::sim {

// Tracks the happens-before order of submitted work, and which work has finished.
class Schedule {
 public:
  static constexpr int kAllDevices = -1;

  explicit Schedule(DeviceAccounting& accounting);

  TimelineId add_timeline(const Context& context);
  int get_device(TimelineId timeline) const { return timelines_[timeline].device; }

  WorkId submit(TimelineId timeline);
  // Submits a kernel whose memory accesses are unknown.
  WorkId submit_kernel(TimelineId timeline);
  void order_after(TimelineId timeline, const VectorClock& clock);

  // The work that happens before the timeline's next operation.
  const VectorClock& get_position(TimelineId timeline) const {
    return timelines_[timeline].position;
  }
  VectorClock get_unfinished_work(int device) const;
  VectorClock get_unfinished_context_work(ContextIndex context) const;

  bool is_finished(WorkId work) const {
    return work.sequence_number <= timelines_[work.timeline].finished_count;
  }
  bool is_finished(const VectorClock& clock) const;
  void finish(const VectorClock& clock);
  void set_progress(int progress);

  // Increments and returns the logical time, which orders host calls.
  uint64_t advance_time() { return ++logical_time_; }
  // A host query of, or wait for, the work in `clock`, which was recorded at `logical_time`.
  bool poll(const VectorClock& clock, uint64_t logical_time);
  void wait(const VectorClock& clock, uint64_t logical_time);
  void wait_for_device(int device) { wait(get_unfinished_work(device), advance_time()); }
  void wait_for_context(ContextIndex context) {
    wait(get_unfinished_context_work(context), advance_time());
  }

  // Whether a kernel launched after `logical_time` is unfinished, and the host has observed no
  // completion recorded since then. If so, memory that was mapped at that time may still be in use.
  bool has_unchecked_kernel(int device, uint64_t logical_time) const;

 private:
  struct TimelineState {
    int device = 0;
    ContextIndex context = 0;
    uint64_t submitted_count = 0;
    uint64_t finished_count = 0;
    VectorClock position;
  };
  struct KernelLaunch {
    WorkId work;
    uint64_t logical_time = 0;
  };

  template <typename Predicate>
  VectorClock get_unfinished_work_if(Predicate is_selected) const;

  DeviceAccounting& accounting_;
  std::vector<TimelineState> timelines_;
  std::vector<KernelLaunch> last_kernels_;  // By device.
  bool is_lagging_;
  std::deque<WorkId> recent_work_;  // In kSimLagging mode, in submission order.
  VectorClock backlog_;             // The unfinished work when kSimLagging mode began.
  uint64_t incomplete_poll_count_ = 0;
  uint64_t logical_time_ = 0;
  uint64_t last_observed_time_ = 0;
};

}  // namespace snugfit::sim

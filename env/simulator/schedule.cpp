#include "env/simulator/schedule.h"

#include <utility>

namespace snugfit::sim {

namespace {
constexpr uint64_t kPollsPerCompletion = 8;
}

Schedule::Schedule(DeviceAccounting& accounting)
    : accounting_(accounting),
      last_kernels_(accounting.config.devices),
      is_lagging_(accounting.config.progress == kSimLagging) {}

TimelineId Schedule::add_timeline(const Context& context) {
  timelines_.push_back({.device = context.device, .context = context.index, .position = {}});
  return static_cast<TimelineId>(timelines_.size() - 1);
}

WorkId Schedule::submit(TimelineId timeline) {
  const WorkId work{timeline, ++timelines_[timeline].submitted_count};
  timelines_[timeline].position.add(work);
  if (!is_lagging_) return work;

  recent_work_.push_back(work);
  if (std::cmp_greater(recent_work_.size(), accounting_.config.lag)) {
    // The dependencies of the oldest operation are older than it, so they have already finished.
    finish(std::exchange(backlog_, {}));
    uint64_t& finished_count = timelines_[recent_work_.front().timeline].finished_count;
    finished_count = std::max(finished_count, recent_work_.front().sequence_number);
    recent_work_.pop_front();
  }
  return work;
}

WorkId Schedule::submit_kernel(TimelineId timeline) {
  const WorkId work = submit(timeline);
  last_kernels_[get_device(timeline)] = {work, advance_time()};
  return work;
}

void Schedule::order_after(TimelineId timeline, const VectorClock& clock) {
  VectorClock& position = timelines_[timeline].position;
  position.add(clock);
  position.erase_if([this](WorkId work) { return is_finished(work); });
}

template <typename Predicate>
VectorClock Schedule::get_unfinished_work_if(Predicate is_selected) const {
  VectorClock clock;
  bool is_every_timeline_selected = true;
  for (TimelineId timeline = 0; timeline < timelines_.size(); ++timeline) {
    const TimelineState& state = timelines_[timeline];
    if (!is_selected(state)) {
      is_every_timeline_selected = false;
    } else if (state.finished_count < state.submitted_count) {
      clock.add_new_timeline({timeline, state.submitted_count});
    }
  }
  if (is_every_timeline_selected) return clock;
  for (const TimelineState& state : timelines_) {
    if (is_selected(state)) clock.add(state.position);  // It may wait for other contexts.
  }
  return clock;
}

VectorClock Schedule::get_unfinished_work(int device) const {
  return get_unfinished_work_if([device](const TimelineState& state) {
    return device == kAllDevices || state.device == device;
  });
}

VectorClock Schedule::get_unfinished_context_work(ContextIndex context) const {
  return get_unfinished_work_if(
      [context](const TimelineState& state) { return state.context == context; });
}

bool Schedule::is_finished(const VectorClock& clock) const {
  return std::all_of(clock.begin(), clock.end(), [this](WorkId work) { return is_finished(work); });
}

void Schedule::finish(const VectorClock& clock) {
  for (const WorkId work : clock) {
    timelines_[work.timeline].finished_count =
        std::max(timelines_[work.timeline].finished_count, work.sequence_number);
  }
}

void Schedule::set_progress(int progress) {
  is_lagging_ = progress == kSimLagging;
  recent_work_.clear();
  backlog_ = get_unfinished_work(kAllDevices);
}

bool Schedule::poll(const VectorClock& clock, uint64_t logical_time) {
  if (!is_finished(clock)) {
    if (!is_lagging_ || ++incomplete_poll_count_ % kPollsPerCompletion != 0) return false;
    finish(clock);
  }
  last_observed_time_ = std::max(last_observed_time_, logical_time);
  return true;
}

void Schedule::wait(const VectorClock& clock, uint64_t logical_time) {
  ++accounting_.counters.host_waits;
  finish(clock);
  last_observed_time_ = std::max(last_observed_time_, logical_time);
}

bool Schedule::has_unchecked_kernel(int device, uint64_t logical_time) const {
  const KernelLaunch& kernel = last_kernels_[device];
  return last_observed_time_ < logical_time && kernel.logical_time > logical_time &&
         !is_finished(kernel.work);
}

}  // namespace snugfit::sim

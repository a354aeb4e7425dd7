#include "torch_plugin/replay/pass.h"

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "env/simulator/control.h"
#include "torch_plugin/replay/cost_timer.h"
#include "torch_plugin/replay/workload_emulator.h"

namespace snugfit::replay {
namespace {

using trace::Event;
using trace::Op;

// Without prefetching, cache misses on the events nearly double the replay loop's overhead.
constexpr ptrdiff_t kPrefetchDistance = 128;

// Storage for one live block. Constructing the DataPtr in place avoids a move in the timed loop.
// The destructor is empty, so blocks that are live at the end of the trace are never freed.
union Slot {
  Slot() : block() {}
  ~Slot() {}
  c10::DataPtr block;
};

// Does nothing, so that the timed loop contains only allocator calls.
struct NullObserver {
  void before_alloc() {}
  void on_alloc(const Event&, const c10::DataPtr&) {}
  void on_free(const Event&) {}
  void on_record_stream(const Event&, const c10::DataPtr&) {}
};

// Submits device work on every block, and collects the statistics.
class StatsObserver {
 public:
  StatsObserver(const trace::Trace& trace, WorkloadEmulator& emulator, const CostTimer& timer,
                std::atomic<uint64_t>& progress)
      : trace_(trace),
        emulator_(emulator),
        timer_(timer),
        progress_(progress),
        alloc_events_(trace.slot_count) {}

  void before_alloc() {
    if (result_.allocation_count == get_midpoint()) first_half_costs_ = timer_.get_costs();
  }

  void on_alloc(const Event& alloc, const c10::DataPtr& block) {
    emulator_.submit_write(alloc, block);
    alloc_events_[alloc.slot] = alloc;
    live_bytes_ += alloc.bytes;
    const uint64_t point_count = std::min<uint64_t>(kMaxTimelinePoints, trace_.allocation_count);
    result_.timeline_point_count =
        result_.allocation_count * point_count / trace_.allocation_count + 1;
    TimelinePoint& point = result_.timeline[result_.timeline_point_count - 1];
    point.allocation_count = ++result_.allocation_count;
    point.live_bytes = std::max(point.live_bytes, live_bytes_);
    point.reserved_bytes = std::max(point.reserved_bytes, sum_over_devices(snugfit_sim_held_bytes));
    progress_.store(result_.allocation_count, std::memory_order_relaxed);
  }

  void on_free(const Event& free) { live_bytes_ -= alloc_events_[free.slot].bytes; }

  void on_record_stream(const Event& event, const c10::DataPtr& block) {
    emulator_.submit_read(alloc_events_[event.slot], block, event.stream);
  }

  PassResult finish(bool is_finished) {
    result_.is_finished = is_finished;
    result_.peak_reserved_bytes = sum_over_devices(snugfit_sim_peak_held_bytes);
    result_.costs = timer_.get_costs();
    if (result_.allocation_count > get_midpoint()) {
      result_.second_half_allocation_count = result_.allocation_count - get_midpoint();
      result_.second_half_costs = result_.costs - first_half_costs_;
    }
    return result_;
  }

 private:
  uint64_t get_midpoint() const { return trace_.allocation_count / 2; }

  uint64_t sum_over_devices(uint64_t (*get_bytes)(int)) const {
    uint64_t sum = 0;
    for (int device = 0; device < trace_.device_count(); ++device) sum += get_bytes(device);
    return sum;
  }

  const trace::Trace& trace_;
  WorkloadEmulator& emulator_;
  const CostTimer& timer_;
  std::atomic<uint64_t>& progress_;
  std::vector<Event> alloc_events_;
  uint64_t live_bytes_ = 0;
  Costs first_half_costs_;
  PassResult result_;
};

// Returns false if the allocator ran out of memory.
template <typename Observer>
bool replay_events(const trace::Trace& trace, Slot* slots, WorkloadEmulator& emulator,
                   Observer& observer) {
  c10::Allocator* const allocator = c10::cuda::CUDACachingAllocator::get();
  try {
    for (const Event& event : trace.events) {
      __builtin_prefetch(&event + kPrefetchDistance);
      c10::DataPtr& block = slots[event.slot].block;
      if (event.op == Op::kAlloc) {
        const bool is_new_target = emulator.select_target(event);
        observer.before_alloc();
        new (&block) c10::DataPtr(allocator->allocate(event.bytes));
        if (is_new_target) [[unlikely]]
          emulator.submit_pending_work(event);
        observer.on_alloc(event, block);
      } else if (event.op == Op::kFree) [[likely]] {
        std::destroy_at(&block);
        observer.on_free(event);
      } else if (event.op == Op::kRecordStream) {
        observer.on_record_stream(event, block);
        emulator.record_stream(block, event.stream);
      } else {
        emulator.apply_control_event(event);
      }
    }
  } catch (const c10::OutOfMemoryError&) {
    return false;
  }
  return true;
}

void reset_simulator(const trace::Trace& trace, const PassConfig& pass) {
  setenv("SNUGFIT_SIM_QUIET", "1", 1);  // Otherwise every pass prints the simulator's banner.
  SnugfitSimConfig config = snugfit_sim_default_config();
  config.card_bytes = pass.capacity_bytes;
  config.others_bytes = 0;
  config.devices = trace.device_count();
  config.progress = kSimManual;
  config.real_bytes = 0;
  snugfit_sim_reset(&config);
}

// Triggers lazy initialization on each device, then empties the cache.
void warm_up(int device_count) {
  for (int device = 0; device < device_count; ++device) {
    C10_CUDA_CHECK(cudaSetDevice(device));
    c10::cuda::CUDACachingAllocator::get()->allocate(1);
  }
  c10::cuda::CUDACachingAllocator::emptyCache();
}

}  // namespace

PassResult run_pass(const trace::Trace& trace, const PassConfig& pass,
                    std::atomic<uint64_t>& progress) {
  reset_simulator(trace, pass);
  CostTimer timer;
  install_allocator(pass.allocator, trace.device_count(), pass.is_plugin_mode);
  if (pass.is_timed) warm_up(trace.device_count());
  WorkloadEmulator emulator(trace, timer);
  std::vector<Slot> slots(trace.slot_count);

  if (!pass.is_timed) {
    StatsObserver observer(trace, emulator, timer, progress);
    return observer.finish(replay_events(trace, slots.data(), emulator, observer));
  }
  NullObserver observer;
  PassResult result;
  timer = CostTimer();
  result.is_finished = replay_events(trace, slots.data(), emulator, observer);
  const auto elapsed_ns = static_cast<double>(timer.get_elapsed_ns());
  result.ns_per_pair = (elapsed_ns - static_cast<double>(timer.get_costs().simulator_ns)) /
                       static_cast<double>(trace.allocation_count);
  return result;
}

}  // namespace snugfit::replay

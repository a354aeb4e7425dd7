#pragma once

#include <mutex>

#include "env/simulator/events.h"
#include "env/simulator/fault_injector.h"
#include "env/simulator/pinned_memory.h"
#include "env/simulator/thread_state.h"

namespace snugfit::sim {

struct ExecutableGraph {
  Graph graph;
  std::vector<TimelineId> timelines;  // By branch. Each launch sets entry 0 to its stream's.
  VectorClock last_launch;
};

// The state of all simulated devices. A reset replaces it.
struct Gpu {
  explicit Gpu(const SnugfitSimConfig& config) : accounting(config) {}

  // Destroys a context's streams, captures, events and cudaMalloc memory.
  void destroy_context_resources(const Context& context);

  DeviceAccounting accounting;
  FaultInjector faults{accounting};
  Contexts contexts{accounting};
  Schedule schedule{accounting};
  Memory memory{accounting, schedule};
  Executor executor{accounting, schedule, memory};
  Streams streams{accounting, contexts, schedule, executor};
  Events events{accounting, schedule, streams};
  PinnedMemory pinned;
  std::unordered_map<CUgraph, Graph> graphs;
  std::unordered_map<CUgraphExec, ExecutableGraph> executable_graphs;
  std::unordered_map<CUmemoryPool, int> memory_pool_devices;
  std::unordered_map<int, CUmemoryPool> default_memory_pools;  // By device.
  uint64_t runtime_device_mask = 0;  // Devices whose primary context the runtime retained.
};

// Provides access to the Gpu while holding the simulator's global lock.
class LockedGpu {
 public:
  LockedGpu();
  Gpu& operator*() const;
  Gpu* operator->() const { return &**this; }
  void reset(const SnugfitSimConfig& config) const;

 private:
  std::lock_guard<std::mutex> lock_;
};

}  // namespace snugfit::sim

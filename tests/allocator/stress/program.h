// A random, race-free CUDA program on two devices, which checks the allocator's invariants.
#pragma once

#include <array>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "allocator/heap.h"
#include "tests/support/shadow_memory.h"

namespace snugfit::test {

// Counts of the events that a run must reach to be a meaningful test.
struct Coverage {
  std::uint64_t operations = 0;
  std::uint64_t full_checks = 0;
  std::uint64_t allocations = 0;
  std::uint64_t remaps = 0;
  std::uint64_t ooms = 0;
  std::uint64_t spilling_heaps = 0;
  std::uint64_t replays = 0;
  std::uint64_t restores = 0;
  std::uint64_t faults = 0;
  std::uint64_t freed_references = 0;
};

// Resets the simulator. Every method throws InvariantViolation when an invariant is violated.
class RandomProgram {
 public:
  RandomProgram(std::uint64_t seed, bool real_bytes, Coverage& coverage);

  // Runs one random operation and the constant-time checks.
  void run_operation();
  const char* get_last_operation() const { return last_operation_; }
  // Checks every block, in the heaps and in the ShadowMemory.
  void run_full_check();
  // Frees every block, empties the caches, and checks that no driver resource remains.
  void free_all_and_check_leaks();

 private:
  static constexpr int kDeviceCount = 2;
  static constexpr std::size_t kStreamsPerDevice = 3;
  using StreamMask = unsigned;

  struct StreamState {
    int device = 0;
    Stream stream = nullptr;
    // Streams that read blocks that this one has freed. It waits for them before its next work.
    StreamMask pending_readers = 0;
  };
  struct Tensor {
    ShadowMemory::Allocation allocation;
    std::size_t requested = 0;
    std::size_t stream_index = 0;
    std::uint64_t pool = 0;
    bool is_in_graph = false;
    bool is_unordered = false;
    StreamMask side_readers = 0;
  };
  struct PrivatePool {
    std::uint64_t number = 0;
    std::size_t stream_index = 0;
    bool is_graph_pool = false;
    bool is_used_on_oom = false;
    bool is_active = false;
    int use_count = 0;
    std::vector<cudaGraphExec_t> graphs;
    std::optional<Checkpoint> checkpoint;
    std::vector<Tensor> saved_tensors;

    PoolId id() const { return {number, 0}; }
  };
  struct DeviceState {
    std::unique_ptr<Heap> heap;
    std::size_t others_bytes = 0;
    std::size_t limit_bytes = SIZE_MAX;
    std::size_t requested_bytes = 0;
    std::size_t allocated_bytes = 0;
    bool has_peer = false;
    bool has_rounding = false;
    std::optional<std::int64_t> observed_blocks;  // Active blocks, counted by the observer.
  };

  // Blocks and streams, in program_blocks.cpp. Each returns false if its precondition is not met.
  bool allocate_tensor();
  bool free_random_tensor();
  bool free_many();
  bool read_with_record_stream();
  bool read_without_record_stream();
  bool record_stream_only();
  bool complete_device_work();
  bool replace_stream();
  bool free_invalid_pointers();
  std::size_t pick_size();
  void add_tensor(Tensor tensor, Address address);
  void add_reference(const Tensor& tensor, const PrivatePool& graph_pool);
  void remove_tensor(std::size_t index);
  bool free_tensor(std::size_t index);
  bool read_tensor(Tensor& tensor, std::size_t reader);
  void wait_for_pending_readers(std::size_t stream_index);
  void order_streams_by_index(std::size_t earlier, std::size_t later);

  // Pools and controls, in program_controls.cpp.
  bool begin_random_pool();
  bool end_random_pool();
  bool release_random_pool();
  bool replay_graph();
  bool save_pool();
  bool restore_pool();
  bool empty_cache_or_pool();
  bool release_idle();
  bool change_limit();
  bool change_backing();
  bool change_other_process_usage();
  bool release_for_external_library();
  bool grant_access();
  bool toggle_observer();
  void end_pool(PrivatePool& pool);
  void release_pool(PrivatePool& pool);
  PrivatePool* pick_pool();
  PrivatePool* find_active_pool(std::size_t stream_index);
  bool is_capturing(std::size_t stream_index);
  bool is_device_capturing(int device);

  // In program.cpp.
  Options pick_options();
  // Runs `call`, sometimes with a driver fault armed. Returns false if the fault was injected.
  bool run_with_random_fault(const std::function<void()>& call);
  void inject_random_fault();
  void check_oom_is_necessary(const OutOfMemoryError& failure, std::size_t stream_index,
                              std::size_t reserved_bytes_before);
  void check_accounting(int device);
  DeviceState& get_device_state(std::size_t stream_index) {
    return devices_[streams_[stream_index].device];
  }
  void select_device(int device);

  Random random_;
  Coverage& coverage_;
  ShadowMemory shadow_;
  SnugfitSimConfig config_;
  Options options_;
  bool has_faults_;
  bool has_unordered_blocks_;
  bool has_growing_size_;
  std::size_t typical_bytes_;
  std::size_t max_tensor_count_;

  std::array<DeviceState, kDeviceCount> devices_;
  std::array<StreamState, kDeviceCount * kStreamsPerDevice> streams_;
  std::vector<Tensor> tensors_;
  std::list<PrivatePool> pools_;
  std::array<std::size_t, 8> recent_sizes_{};
  std::size_t growing_size_ = 0;  // Grows by 1% on each use, like a KV cache.
  std::size_t preferred_stream_index_ = 0;
  std::uint64_t created_pool_count_ = 0;
  std::chrono::milliseconds clock_{0};
  const char* last_operation_ = "start";
  int current_device_ = -1;
};

}  // namespace snugfit::test

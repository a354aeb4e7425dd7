// Construction, operation selection and the checks.
#include "tests/allocator/stress/program.h"

#include <algorithm>

#include "allocator/common/errors.h"

namespace snugfit::test {

RandomProgram::RandomProgram(std::uint64_t seed, bool real_bytes, Coverage& coverage)
    : random_(seed),
      coverage_(coverage),
      shadow_(real_bytes),
      // With real bytes, a large device could exceed the host's limit on mappings.
      config_(make_two_device_config(
          (32 * kMiB) << random_.next_below(random_.one_in(8) && !real_bytes ? 9 : 6))),
      options_(pick_options()),
      has_faults_(random_.one_in(4)),
      has_unordered_blocks_(random_.one_in(4)),
      has_growing_size_(random_.one_in(5)),
      typical_bytes_(config_.card_bytes >> random_.next_between(2, 6)),
      max_tensor_count_(random_.next_between(6, 48)) {
  config_.real_bytes = real_bytes ? 1 : 0;
  config_.progress = random_.one_in(3) ? kSimLagging : kSimManual;
  config_.lag = 16;
  config_.blocking_mapping = random_.one_in(8) ? 1 : 0;
  config_.unusable_tail_bytes = random_.one_in(4) ? 4 * kMiB : 0;
  if (random_.one_in(8)) config_.absent |= kSimContextEvents;
  if (random_.one_in(16)) config_.absent |= kSimVirtualMemory;
  snugfit_sim_reset(&config_);

  const bool starts_on_segments = random_.one_in(4);
  for (int device = 0; device < kDeviceCount; ++device) {
    select_device(device);
    devices_[device].heap = Heap::create(device, options_);
    devices_[device].heap->get_largest_available_size();  // Runs the VMM probe before any fault.
    if (starts_on_segments) devices_[device].heap->set_backing(false, {});
    for (std::size_t index = 0; index < kStreamsPerDevice; ++index) {
      streams_[device * kStreamsPerDevice + index] = {device,
                                                      index == 0 ? nullptr : create_stream()};
    }
  }
}

Options RandomProgram::pick_options() {
  Options options;
  if (random_.one_in(3))
    options.remap_mode = random_.one_in(2) ? RemapMode::kFenced : RemapMode::kOff;
  if (random_.one_in(4)) options.spill_bytes = config_.card_bytes / 2;
  options.has_hooks = !random_.one_in(3);
  if (!random_.one_in(4)) options.idle_release = std::chrono::milliseconds(100);
  options.segments.is_expandable_explicit = random_.one_in(2);
  return options;
}

void RandomProgram::select_device(int device) {
  if (std::exchange(current_device_, device) != device) check_cuda(cudaSetDevice(device));
}

void RandomProgram::run_operation() {
  struct Operation {
    std::size_t weight;
    bool (RandomProgram::*run)();
    const char* name;
  };
#define OPERATION(weight, name) \
  Operation { weight, &RandomProgram::name, #name }
  static constexpr std::array kOperations = {OPERATION(800, allocate_tensor),
                                             OPERATION(600, free_random_tensor),
                                             OPERATION(60, read_with_record_stream),
                                             OPERATION(100, read_without_record_stream),
                                             OPERATION(10, record_stream_only),
                                             OPERATION(80, complete_device_work),
                                             OPERATION(8, free_many),
                                             OPERATION(10, free_invalid_pointers),
                                             OPERATION(6, begin_random_pool),
                                             OPERATION(80, end_random_pool),
                                             OPERATION(12, release_random_pool),
                                             OPERATION(40, replay_graph),
                                             OPERATION(16, save_pool),
                                             OPERATION(16, restore_pool),
                                             OPERATION(4, empty_cache_or_pool),
                                             OPERATION(30, release_idle),
                                             OPERATION(2, change_limit),
                                             OPERATION(1, change_backing),
                                             OPERATION(2, change_other_process_usage),
                                             OPERATION(4, release_for_external_library),
                                             OPERATION(1, grant_access),
                                             OPERATION(60, replace_stream),
                                             OPERATION(2, toggle_observer)};
#undef OPERATION
  static const std::vector<Operation> weighted_operations = [] {
    std::vector<Operation> all;
    for (const Operation& operation : kOperations) {
      all.insert(all.end(), operation.weight, operation);
    }
    return all;
  }();

  for (bool is_done = false; !is_done;) {
    const Operation& operation = random_.pick(weighted_operations);
    last_operation_ = operation.name;
    is_done = (this->*operation.run)();
  }
  ++coverage_.operations;
  check_condition(snugfit_sim_counters().invalidated_captures == 0, "a capture was invalidated");
  check_no_violations();
}

void RandomProgram::inject_random_fault() {
  static constexpr std::array kCalls = {
      "cuMemCreate",      "cuMemMap",     "cuMemSetAccess",     "cuMemAddressReserve",
      "cuMemAlloc",       "cuMemGetInfo", "cuEventCreate",      "cuEventRecord",
      "cuCtxRecordEvent", "cuEventQuery", "cuEventSynchronize", "cuMemFree",
      "cuMemUnmap",       "cuMemRelease", "cuMemAddressFree"};
  const char* call = random_.pick(kCalls);
  const int error = random_.one_in(2) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
  snugfit_sim_fail(call, random_.one_in(2) ? 1 : random_.next_between(2, 4), error, 0);
}

bool RandomProgram::run_with_random_fault(const std::function<void()>& call) {
  if (!has_faults_ || !random_.one_in(3)) {
    call();
    return true;
  }
  const std::uint64_t before = snugfit_sim_counters().faults_injected;
  const auto was_injected = [&] { return snugfit_sim_counters().faults_injected > before; };
  inject_random_fault();
  try {
    call();
  } catch (const DriverError&) {
    if (!was_injected()) throw;
  }
  snugfit_sim_clear_faults();
  coverage_.faults += was_injected() ? 1 : 0;
  return !was_injected();
}

// Uses the heap's own MemoryUsage, which check_accounting() compares with the model.
void RandomProgram::check_oom_is_necessary(const OutOfMemoryError& failure,
                                           std::size_t stream_index,
                                           std::size_t reserved_bytes_before) {
  constexpr std::size_t kGranularity = 2 * kMiB;
  const int device = streams_[stream_index].device;
  const DeviceState& state = devices_[device];
  const MemoryUsage usage = state.heap->get_memory_usage();
  check_condition(usage.reserved_bytes <= reserved_bytes_before,
                  "a failed allocation kept new memory");

  const std::size_t usable_bytes =
      config_.card_bytes - config_.unusable_tail_bytes - state.others_bytes;
  const std::size_t capacity = round_down(std::min(usable_bytes, state.limit_bytes), kGranularity);
  const std::size_t request =
      state.has_rounding ? failure.request_bytes * 3 / 2 : failure.request_bytes;
  const std::size_t required_bytes = round_up(request, kGranularity);
  if (state.allocated_bytes + required_bytes > capacity + options_.spill_bytes) return;

  const bool capturing = is_device_capturing(device);
  const bool peer_capturing = is_device_capturing(1 - device);
  check_condition(usage.pending_free_bytes == 0 || capturing || peer_capturing,
                  "an OOM came before the pending frees were waited for");
  const std::size_t unreleasable_bytes = usage.reserved_bytes - (capturing ? 0 : usage.idle_bytes);
  const bool may_spill = state.heap->uses_pages() && !capturing && !peer_capturing &&
                         find_active_pool(stream_index) == nullptr && usage.spilled_bytes == 0;
  const std::size_t available_bytes =
      capacity - std::min(capacity, unreleasable_bytes) + (may_spill ? options_.spill_bytes : 0);
  if (required_bytes > available_bytes) return;
  throw InvariantViolation(std::format("OOM for a request of {} bytes with {} available",
                                       failure.request_bytes, available_bytes));
}

void RandomProgram::check_accounting(int device) {
  const DeviceState& state = devices_[device];
  const MemoryUsage usage = state.heap->get_memory_usage();
  const Statistics statistics = state.heap->get_statistics();
  check_condition(
      usage.requested_bytes + usage.rounding_bytes + usage.spilled_bytes == state.allocated_bytes,
      "the heap's live bytes differ from the model's");
  check_condition(usage.spilled_bytes > 0 || usage.requested_bytes == state.requested_bytes,
                  "the heap's requested bytes differ from the model's");
  check_condition(std::cmp_equal(statistics.allocated.bytes[kAll].current, state.allocated_bytes),
                  "the allocated bytes statistic differs from the model's");
  check_condition(
      !state.observed_blocks || state.observed_blocks == statistics.active.count[kAll].current,
      "an observer missed an event");
  // After a failed release, the heap may still count memory that the driver has freed.
  const std::size_t reserved_bytes = snugfit_sim_held_bytes(device);
  check_condition(
      has_faults_ ? usage.reserved_bytes >= reserved_bytes : usage.reserved_bytes == reserved_bytes,
      "the heap's reserved bytes differ from the driver's");
  check_condition(std::cmp_less_equal(statistics.host_bytes.current, options_.spill_bytes),
                  "the spilled bytes exceed spill_bytes");

  std::size_t allocated = 0;
  for (const SegmentInfo& segment : state.heap->get_segments()) {
    Address next = segment.extent.begin;
    for (const BlockInfo& block : segment.blocks) {
      check_condition(std::exchange(next, next + block.size) == block.address,
                      "a snapshot has a gap");
      allocated += block.state == BlockInfo::kAllocated ? block.size : 0;
    }
    check_condition(next == segment.extent.end, "a snapshot's blocks do not tile their segment");
  }
  check_condition(allocated == state.allocated_bytes,
                  "a snapshot's live bytes differ from the model's");
}

void RandomProgram::run_full_check() {
  for (int device = 0; device < kDeviceCount; ++device) {
    devices_[device].heap->check_consistency();
    check_accounting(device);
  }
  for (const Tensor& tensor : tensors_) shadow_.verify_allocation(tensor.allocation);
  shadow_.verify_retained_pages();
  shadow_.verify_references();
  coverage_.freed_references += shadow_.count_freed_references();
  int device = -1;
  check_cuda(cudaGetDevice(&device));
  check_condition(device == current_device_, "the thread's device was changed");
  ++coverage_.full_checks;
}

void RandomProgram::free_all_and_check_leaks() {
  last_operation_ = "finish";
  has_faults_ = false;
  for (PrivatePool& pool : pools_) {
    if (pool.is_active) end_pool(pool);
  }
  while (!pools_.empty()) release_pool(pools_.front());
  while (!tensors_.empty()) free_tensor(0);
  for (DeviceState& state : devices_) {
    state.heap->empty_cache();
    const LifetimeStats lifetime = state.heap->get_lifetime_stats();
    coverage_.remaps += lifetime.remap_count;
    coverage_.spilling_heaps += lifetime.peak_host_bytes > 0 ? 1 : 0;
  }
  check_no_violations();
  check_no_leaks();
  run_full_check();
  for (DeviceState& state : devices_) state.heap.reset();
  check_condition(snugfit_sim_counters().live_events == 0, "events leaked");
  check_condition(snugfit_sim_calls("cuStreamWaitEvent") == 0,
                  "one stream was made to wait for another");
}

}  // namespace snugfit::test

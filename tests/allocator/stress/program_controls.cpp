// Operations on pools and graphs, and on the heaps' settings.
#include <algorithm>

#include "allocator/driver/device.h"
#include "tests/allocator/stress/program.h"
#include "tests/support/null_external_cache.h"

namespace snugfit::test {
namespace {

// Uses the runtime API, so injected driver faults do not affect it.
CustomSegmentAllocator make_runtime_segment_allocator(int ordinal) {
  const auto device = std::make_shared<driver::Device>(ordinal);
  device->open();
  const auto allocate = [device](std::size_t bytes) {
    const driver::ContextGuard scope(*device);
    void* segment = nullptr;
    return cudaMalloc(&segment, bytes) == cudaSuccess ? segment : nullptr;
  };
  return {allocate, [](void* segment) { check_cuda(cudaFree(segment)); }};
}

}  // namespace

RandomProgram::PrivatePool* RandomProgram::pick_pool() {
  if (pools_.empty()) return nullptr;
  return &*std::next(pools_.begin(),
                     static_cast<std::ptrdiff_t>(random_.next_below(pools_.size())));
}

RandomProgram::PrivatePool* RandomProgram::find_active_pool(std::size_t stream_index) {
  for (PrivatePool& pool : pools_) {
    if (pool.is_active && pool.stream_index == stream_index) return &pool;
  }
  return nullptr;
}

bool RandomProgram::is_capturing(std::size_t stream_index) {
  const PrivatePool* pool = find_active_pool(stream_index);
  return pool != nullptr && pool->is_graph_pool;
}

bool RandomProgram::is_device_capturing(int device) {
  return std::ranges::any_of(pools_, [&](const PrivatePool& pool) {
    return pool.is_active && pool.is_graph_pool && streams_[pool.stream_index].device == device;
  });
}

// Begins a capture or an allocation scope, in a new or an existing pool.
bool RandomProgram::begin_random_pool() {
  PrivatePool* pool = random_.one_in(2) ? pick_pool() : nullptr;
  const std::size_t stream_index =
      pool != nullptr ? pool->stream_index : random_.next_below(streams_.size());
  if (find_active_pool(stream_index) != nullptr || (pool == nullptr && pools_.size() >= 3)) {
    return false;
  }
  Stream stream = streams_[stream_index].stream;
  Heap& heap = *get_device_state(stream_index).heap;
  if (pool == nullptr) {
    pool = &pools_.emplace_back();
    pool->number = ++created_pool_count_;
    pool->stream_index = stream_index;
    pool->is_graph_pool = stream != nullptr && !random_.one_in(3);
    if (!pool->is_graph_pool) {
      std::optional<CustomSegmentAllocator> custom_allocator;
      if (random_.one_in(3)) custom_allocator = make_runtime_segment_allocator(heap.get_device());
      heap.retain_pool(pool->id(), custom_allocator);
      ++pool->use_count;
      if (random_.one_in(4)) heap.set_no_split(pool->id());
      pool->is_used_on_oom = random_.one_in(3);
      heap.set_use_on_oom(pool->id(), pool->is_used_on_oom);
    }
  }
  // No stream can be waited for while it captures.
  for (std::size_t waiting_index = 0; pool->is_graph_pool && waiting_index < streams_.size();
       ++waiting_index) {
    if ((streams_[waiting_index].pending_readers & 1U << stream_index) == 0) continue;
    if (is_capturing(waiting_index)) return false;
    wait_for_pending_readers(waiting_index);
  }
  heap.begin_pool(
      pool->id(), [stream](Stream candidate) { return candidate == stream; }, pool->is_graph_pool);
  ++pool->use_count;
  pool->is_active = true;
  for (const Tensor& tensor : tensors_) add_reference(tensor, *pool);
  select_device(heap.get_device());
  if (pool->is_graph_pool) begin_capture(stream);
  preferred_stream_index_ = stream_index;
  return true;
}

void RandomProgram::end_pool(PrivatePool& pool) {
  select_device(streams_[pool.stream_index].device);
  if (pool.is_graph_pool) pool.graphs.push_back(end_capture(streams_[pool.stream_index].stream));
  get_device_state(pool.stream_index).heap->end_pool(pool.id());
  pool.is_active = false;
}

bool RandomProgram::end_random_pool() {
  PrivatePool* pool = pick_pool();
  if (pool == nullptr || !pool->is_active) return false;
  end_pool(*pool);
  return true;
}

// Live blocks of `pool` stay valid.
void RandomProgram::release_pool(PrivatePool& pool) {
  for (cudaGraphExec_t graph : pool.graphs) check_cuda(cudaGraphExecDestroy(graph));
  for (; pool.use_count > 0; --pool.use_count) {
    get_device_state(pool.stream_index).heap->release_pool(pool.id());
  }
  const std::uint64_t number = pool.number;
  shadow_.release_pool_pages(number);
  pools_.remove_if([&](const PrivatePool& other) { return other.number == number; });
}

bool RandomProgram::release_random_pool() {
  PrivatePool* pool = pick_pool();
  if (pool == nullptr || pool->is_active) return false;
  release_pool(*pool);
  return true;
}

bool RandomProgram::replay_graph() {
  PrivatePool* pool = pick_pool();
  if (pool == nullptr || pool->graphs.empty() || is_capturing(pool->stream_index)) return false;
  wait_for_pending_readers(pool->stream_index);
  check_cuda(cudaGraphLaunch(random_.pick(pool->graphs), streams_[pool->stream_index].stream));
  ++coverage_.replays;
  return true;
}

bool RandomProgram::save_pool() {
  PrivatePool* pool = pick_pool();
  if (pool == nullptr || pool->is_used_on_oom || pool->use_count == 0) return false;
  pool->checkpoint = get_device_state(pool->stream_index).heap->save_checkpoint(pool->id());
  pool->saved_tensors.clear();
  std::ranges::copy_if(tensors_, std::back_inserter(pool->saved_tensors),
                       [&](const Tensor& tensor) { return tensor.pool == pool->number; });
  return true;
}

bool RandomProgram::restore_pool() {
  PrivatePool* pool = pick_pool();
  if (pool == nullptr || !pool->checkpoint) return false;
  if (is_device_capturing(0) || is_device_capturing(1)) return false;
  std::vector<Address> expected_freed;
  for (std::size_t index = tensors_.size(); index-- > 0;) {
    if (tensors_[index].pool != pool->number) continue;
    expected_freed.push_back(tensors_[index].allocation.addresses.begin);
    remove_tensor(index);
  }
  const std::vector<Address> freed =
      get_device_state(pool->stream_index).heap->restore_checkpoint(*pool->checkpoint);
  check_condition(std::ranges::is_permutation(freed, expected_freed),
                  "a restore freed the wrong blocks");
  for (const Tensor& saved : pool->saved_tensors) {
    add_tensor(saved, saved.allocation.addresses.begin);
  }
  ++coverage_.restores;
  return true;
}

bool RandomProgram::empty_cache_or_pool() {
  Heap& heap = *random_.pick(devices_).heap;
  shadow_.remove_freed_references(heap.get_device());
  if (random_.one_in(4)) {
    run_with_random_fault(
        [&] { heap.empty_pool({random_.next_between(1, created_pool_count_ + 1), 0}); });
  } else if (run_with_random_fault([&] { heap.empty_cache(); }) &&
             !is_device_capturing(heap.get_device())) {
    check_condition(heap.get_memory_usage().idle_bytes == 0, "emptying the cache left idle memory");
  }
  return true;
}

bool RandomProgram::release_idle() {
  // The release backoff grows each time that released memory is reacquired.
  clock_ += std::chrono::milliseconds(random_.one_in(3) ? 1 : random_.next_below(600'000));
  Heap& heap = *random_.pick(devices_).heap;
  run_with_random_fault([&] { heap.release_idle(clock_); });
  return true;
}

bool RandomProgram::change_limit() {
  DeviceState& state = random_.pick(devices_);
  const bool is_limited = random_.one_in(2);
  state.limit_bytes =
      is_limited ? random_.next_between(config_.card_bytes / 4, config_.card_bytes) : SIZE_MAX;
  state.heap->set_limit(is_limited ? Limit{state.limit_bytes, {}} : Limit{});
  return true;
}

bool RandomProgram::change_backing() {
  DeviceState& state = random_.pick(devices_);
  SegmentOptions options;
  if (random_.one_in(3)) options.max_split_bytes = random_.next_between(20, 40) * kMiB;
  if (random_.one_in(3)) options.garbage_collection_threshold = 0.5;
  if (random_.one_in(6)) options.rounding = {{0, std::size_t{2} << random_.next_below(3)}};
  options.is_expandable_explicit = random_.one_in(2);
  options.reuse_recorded_blocks_in_capture = random_.one_in(2);
  state.has_rounding =
      state.has_rounding || !options.rounding.empty();  // Private pools keep theirs.
  state.heap->set_backing(!random_.one_in(3), options);
  return true;
}

bool RandomProgram::change_other_process_usage() {
  DeviceState& state = random_.pick(devices_);
  const int device = state.heap->get_device();
  const std::size_t free_bytes =
      config_.card_bytes - config_.unusable_tail_bytes - snugfit_sim_held_bytes(device);
  state.others_bytes =
      random_.one_in(2) ? 0 : random_.next_below(std::min(free_bytes, config_.card_bytes / 2) + 1);
  snugfit_sim_set_others_bytes(device, state.others_bytes);
  return true;
}

// As the preload library does when another library's request has failed.
bool RandomProgram::release_for_external_library() {
  if (!options_.has_hooks) return false;
  Heap& heap = *random_.pick(devices_).heap;
  shadow_.remove_freed_references(heap.get_device());
  ExternalMemoryClient& client = heap.attach_external_cache(get_null_external_cache(), SIZE_MAX);
  run_with_random_fault([&] { client.release_fenced_memory({}); });
  return true;
}

bool RandomProgram::grant_access() {
  DeviceState& state = random_.pick(devices_);
  if (state.has_peer) return false;
  const int peer = 1 - state.heap->get_device();
  if (!run_with_random_fault([&] { state.heap->grant_peer_access(peer); })) return true;
  select_device(peer);
  check_cuda(cudaDeviceEnablePeerAccess(state.heap->get_device(), 0));
  state.has_peer = true;
  return true;
}

bool RandomProgram::toggle_observer() {
  DeviceState& state = random_.pick(devices_);
  state.observed_blocks.reset();
  state.heap->set_observer({});
  if (!random_.one_in(3)) return true;
  state.observed_blocks = state.heap->get_statistics().active.count[kAll].current;
  state.heap->set_observer([&blocks = *state.observed_blocks](const HeapEvent& event) {
    if (event.kind == HeapEvent::kAllocate) ++blocks;
    if (event.kind == HeapEvent::kFreeCompleted) --blocks;
  });
  return true;
}

}  // namespace snugfit::test

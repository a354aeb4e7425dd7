// Operations on blocks and streams. A block is written once, and then only read.
#include <algorithm>

#include "tests/allocator/stress/program.h"

namespace snugfit::test {

std::size_t RandomProgram::pick_size() {
  if (has_growing_size_ && random_.one_in(2)) {
    const bool must_restart = growing_size_ == 0 || growing_size_ > 3 * typical_bytes_;
    return growing_size_ = must_restart ? typical_bytes_ : growing_size_ + growing_size_ / 100;
  }
  std::size_t& size = random_.pick(recent_sizes_);
  if (size != 0 && random_.one_in(2)) return size;  // Loops repeat sizes, which reuses aliases.
  switch (random_.next_below(16)) {
    case 0:
    case 1:
    case 2:
      return size = random_.next_between(1, 4 * kKiB);
    case 3:
    case 4:
    case 5:
      return size = random_.next_between(1, kMiB);
    case 6:
      return size = (std::size_t{1} << random_.next_between(9, 24)) + random_.next_below(3) - 1;
    case 7:
    case 8:
      return size = round_up(random_.next_between(1, typical_bytes_), kMiB);
    case 9:
      return random_.next_between(1,
                                  random_.one_in(4) ? 2 * config_.card_bytes : 4 * typical_bytes_);
    default:
      return size = random_.next_between(1, typical_bytes_);
  }
}

void RandomProgram::order_streams_by_index(std::size_t earlier, std::size_t later) {
  cudaEvent_t event = nullptr;
  select_device(streams_[earlier].device);
  check_cuda(cudaEventCreate(&event));
  check_cuda(cudaEventRecord(event, streams_[earlier].stream));
  select_device(streams_[later].device);
  check_cuda(cudaStreamWaitEvent(streams_[later].stream, event, 0));
  check_cuda(cudaEventDestroy(event));
}

// The side-stream pattern: waits as late as a correct program can.
void RandomProgram::wait_for_pending_readers(std::size_t stream_index) {
  StreamMask& readers = streams_[stream_index].pending_readers;
  for (std::size_t other = 0; readers != 0 && !is_capturing(stream_index); ++other) {
    if ((readers & 1U << other) != 0) order_streams_by_index(other, stream_index);
    readers &= ~(1U << other);
  }
  select_device(streams_[stream_index].device);
}

void RandomProgram::add_tensor(Tensor tensor, Address address) {
  DeviceState& state = get_device_state(tensor.stream_index);
  const std::size_t size = state.heap->get_allocation_size(to_pointer(address));
  check_condition(size >= tensor.requested && address % kAlignment == 0,
                  "a block is smaller than requested or misaligned");
  tensor.allocation = shadow_.add_allocation({address, address + size}, tensor.pool);
  shadow_.verify_owner(tensor.allocation, streams_[tensor.stream_index].stream);
  for (const PrivatePool& pool : pools_) {
    if (pool.is_active) add_reference(tensor, pool);
  }
  tensor.side_readers = 0;
  state.requested_bytes += tensor.requested;
  state.allocated_bytes += size;
  wait_for_pending_readers(tensor.stream_index);
  snugfit_sim_touch(streams_[tensor.stream_index].stream, address, size);
  tensors_.push_back(std::move(tensor));
}

// Each heap here knows only the captures of its own device.
void RandomProgram::add_reference(const Tensor& tensor, const PrivatePool& graph_pool) {
  const StreamState& stream_state = streams_[tensor.stream_index];
  if (graph_pool.is_graph_pool && !tensor.is_in_graph &&
      streams_[graph_pool.stream_index].device == stream_state.device) {
    shadow_.add_reference(tensor.allocation, stream_state.device, stream_state.stream,
                          graph_pool.number);
  }
}

bool RandomProgram::allocate_tensor() {
  if (tensors_.size() >= max_tensor_count_) return false;
  if (random_.one_in(8)) {
    preferred_stream_index_ =
        random_.next_below(random_.one_in(2) ? kStreamsPerDevice : streams_.size());
  }
  Tensor tensor;
  tensor.stream_index = preferred_stream_index_;
  tensor.requested = pick_size();
  const PrivatePool* pool = find_active_pool(tensor.stream_index);
  tensor.pool = pool != nullptr && !pool->is_used_on_oom ? pool->number : 0;
  tensor.is_in_graph = pool != nullptr && pool->is_graph_pool;
  tensor.is_unordered = has_unordered_blocks_ && pool == nullptr && random_.one_in(4);

  const StreamState& stream_state = streams_[tensor.stream_index];
  const DeviceState& state = devices_[stream_state.device];
  const std::size_t reserved_bytes_before = snugfit_sim_held_bytes(stream_state.device);
  const std::int64_t retries_before = state.heap->get_statistics().retry_count;
  const std::uint64_t context_fences_before = snugfit_sim_counters().context_event_records;
  void* block = nullptr;
  std::optional<OutOfMemoryError> failure;
  const bool had_no_fault = run_with_random_fault([&] {
    try {
      block = tensor.is_unordered
                  ? state.heap->allocate_untracked(tensor.requested, stream_state.stream)
                  : state.heap->allocate(tensor.requested, stream_state.stream);
    } catch (const OutOfMemoryError& error) {
      failure = error;
    }
  });
  const std::size_t reserved_bytes = snugfit_sim_held_bytes(stream_state.device);
  check_condition(reserved_bytes <= std::max(reserved_bytes_before, state.limit_bytes),
                  "the limit was exceeded");
  if (state.heap->get_statistics().retry_count != retries_before) {
    shadow_.remove_freed_references(stream_state.device);
  } else if (!options_.has_hooks && !has_unordered_blocks_ && state.heap->uses_pages()) {
    check_condition(snugfit_sim_counters().context_event_records == context_fences_before,
                    "a fence was recorded without hooks, and outside OOM recovery");
  }
  if (block != nullptr) {
    ++coverage_.allocations;
    add_tensor(std::move(tensor), to_address(block));
  } else if (had_no_fault) {
    ++coverage_.ooms;
    check_oom_is_necessary(failure.value(), tensor.stream_index,
                           has_faults_ ? SIZE_MAX : reserved_bytes_before);
    for (int freed = 0; freed < 3; ++freed) free_random_tensor();
  }
  return true;
}

void RandomProgram::remove_tensor(std::size_t index) {
  Tensor& tensor = tensors_[index];
  DeviceState& state = get_device_state(tensor.stream_index);
  shadow_.remove_allocation(tensor.allocation);
  state.requested_bytes -= tensor.requested;
  state.allocated_bytes -= tensor.allocation.addresses.size();
  streams_[tensor.stream_index].pending_readers |= tensor.side_readers;
  std::swap(tensor, tensors_.back());
  tensors_.pop_back();
}

bool RandomProgram::free_tensor(std::size_t index) {
  const Tensor& tensor = tensors_[index];
  for (std::size_t reader = 0; reader < streams_.size(); ++reader) {
    // A capturing stream cannot be waited for.
    if ((tensor.side_readers & 1U << reader) != 0 && is_capturing(reader)) return false;
  }
  const bool unordered = tensor.is_unordered;
  if (unordered && is_capturing(tensor.stream_index)) return false;  // It would never be reused.
  const Extent addresses = tensor.allocation.addresses;
  const StreamState& stream_state = streams_[tensor.stream_index];
  Heap& heap = *devices_[stream_state.device].heap;
  remove_tensor(index);
  std::size_t size = 0;
  run_with_random_fault([&] {
    void* block = to_pointer(addresses.begin);
    size = unordered ? heap.free_untracked(block, stream_state.stream) : heap.free(block);
  });
  check_condition(size == addresses.size(), "free did not return the size of the block");
  return true;
}

bool RandomProgram::free_random_tensor() {
  return !tensors_.empty() && free_tensor(random_.next_below(tensors_.size()));
}

bool RandomProgram::free_many() {
  for (std::size_t count = random_.next_below(tensors_.size() + 1); count > 0; --count) {
    free_random_tensor();
  }
  return true;
}

bool RandomProgram::read_tensor(Tensor& tensor, std::size_t reader) {
  // A replay may write a graph's block at any time.
  if (tensor.is_in_graph || is_capturing(tensor.stream_index) || is_capturing(reader)) return false;
  const bool is_remote = streams_[reader].device != streams_[tensor.stream_index].device;
  if (is_remote && !get_device_state(tensor.stream_index).has_peer) return false;
  order_streams_by_index(tensor.stream_index, reader);
  snugfit_sim_read(streams_[reader].stream, tensor.allocation.addresses.begin,
                   tensor.allocation.addresses.size());
  return true;
}

bool RandomProgram::read_with_record_stream() {
  if (tensors_.empty()) return false;
  Tensor& tensor = random_.pick(tensors_);
  const std::size_t reader = random_.next_below(streams_.size());
  if (!read_tensor(tensor, reader)) return false;
  check_condition(get_device_state(tensor.stream_index)
                      .heap->record_stream(to_pointer(tensor.allocation.addresses.begin),
                                           streams_[reader].device, streams_[reader].stream),
                  "record_stream did not find a live block");
  return true;
}

// Even on a stream that is capturing.
bool RandomProgram::record_stream_only() {
  if (tensors_.empty()) return false;
  const Tensor& tensor = random_.pick(tensors_);
  const StreamState& reader = random_.pick(streams_);
  if (tensor.is_in_graph && reader.device != streams_[tensor.stream_index].device) return false;
  return get_device_state(tensor.stream_index)
      .heap->record_stream(to_pointer(tensor.allocation.addresses.begin), reader.device,
                           reader.stream);
}

bool RandomProgram::read_without_record_stream() {
  if (tensors_.empty()) return false;
  Tensor& tensor = random_.pick(tensors_);
  const std::size_t reader =
      round_down(tensor.stream_index, kStreamsPerDevice) + random_.next_below(kStreamsPerDevice);
  if (!read_tensor(tensor, reader)) return false;
  if (!tensor.is_unordered && reader != tensor.stream_index) tensor.side_readers |= 1U << reader;
  return true;
}

bool RandomProgram::complete_device_work() {
  const StreamState& stream_state = random_.pick(streams_);
  select_device(stream_state.device);
  if (random_.one_in(4)) {
    snugfit_sim_finish_all();
  } else {
    snugfit_sim_finish_stream(stream_state.stream);
  }
  return true;
}

// The old stream's free blocks and pending work remain.
bool RandomProgram::replace_stream() {
  const std::size_t index = random_.next_below(streams_.size());
  const StreamMask bit = 1U << index;
  const auto uses_stream = [&](const Tensor& tensor) {
    return tensor.stream_index == index || (tensor.side_readers & bit) != 0;
  };
  const auto waits_for_stream = [&](const StreamState& stream_state) {
    return (stream_state.pending_readers & bit) != 0;
  };
  StreamState& stream_state = streams_[index];
  if (stream_state.stream == nullptr || std::ranges::any_of(tensors_, uses_stream) ||
      std::ranges::any_of(streams_, waits_for_stream) ||
      std::ranges::count(pools_, index, &PrivatePool::stream_index) > 0) {
    return false;
  }
  select_device(stream_state.device);
  stream_state = {stream_state.device, create_stream()};
  return true;
}

bool RandomProgram::free_invalid_pointers() {
  if (tensors_.empty()) return false;
  const Tensor& tensor = random_.pick(tensors_);
  const Extent addresses = tensor.allocation.addresses;
  const int device = streams_[tensor.stream_index].device;
  void* inside = to_pointer(addresses.begin + random_.next_between(1, addresses.size() - 1));
  check_condition(devices_[device].heap->free(inside) == 0, "a pointer into a block was freed");
  check_condition(devices_[1 - device].heap->free(to_pointer(addresses.begin)) == 0,
                  "another device's block was freed");
  return true;
}

}  // namespace snugfit::test

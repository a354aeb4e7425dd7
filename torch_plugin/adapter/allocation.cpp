// Allocation and deallocation, with notifications to PyTorch's profiler and sanitizer.
#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/util/env.h>
#include <pthread.h>

#include <memory>
#include <vector>

#include "env/api/oom_reporter.h"
#include "torch_plugin/adapter/failed_captures.h"
#include "torch_plugin/adapter/torch_allocator.h"

namespace snugfit::adapter {
namespace {

// Global, because a deleter is a function pointer with no context.
snugfit::Allocator* installed_core = nullptr;
History* installed_history = nullptr;
std::atomic<std::uint8_t> slow_path_flags = 0;

constexpr c10::StreamId kDefaultStreamId = 0;

bool needs_slow_path() { return slow_path_flags.load(std::memory_order_relaxed) != 0; }

[[gnu::always_inline]] inline c10::DeviceIndex get_current_device() {
  static const bool has_one_device = c10::cuda::device_count() == 1;
  c10::DeviceIndex device = 0;
  if (has_one_device) return device;
  if (const cudaError_t error = c10::cuda::GetDevice(&device)) C10_CUDA_CHECK(error);
  return device;
}

c10::Device get_torch_device(const Heap& heap) {
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(heap.get_device())};
}

[[gnu::noinline]] void report_to_profiler(Heap& heap, void* pointer, std::int64_t delta_bytes) {
  const Statistics statistics = heap.get_statistics();
  c10::reportMemoryUsageToProfiler(pointer, delta_bytes, statistics.allocated.bytes[kAll].current,
                                   statistics.reserved.bytes[kAll].current, get_torch_device(heap));
}

void trace_allocation(void* pointer) {
  if (const auto* tracer = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
    (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<uintptr_t>(pointer));
  }
}

void trace_free(void* pointer) {
  if (const auto* tracer = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
    (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<uintptr_t>(pointer));
  }
}

[[gnu::always_inline]] inline void report_allocation(c10::DeviceIndex device, void* pointer) {
  if (c10::memoryProfilingEnabled()) [[unlikely]] {
    Heap& heap = installed_core->get_heap(device);
    report_to_profiler(heap, pointer, static_cast<std::int64_t>(heap.get_allocation_size(pointer)));
  }
  trace_allocation(pointer);
}

[[gnu::always_inline]] inline void free_block(void* pointer) {
  trace_free(pointer);
  try {
    const auto [owner, size] = installed_core->free(pointer);
    if (c10::memoryProfilingEnabled()) [[unlikely]] {
      report_to_profiler(*owner, pointer, -static_cast<std::int64_t>(size));
    }
  } catch (const UseAfterForkError&) {
    return;  // The parent process owns the memory.
  } catch (const UsageError& usage_error) {
    TORCH_CHECK(false, usage_error.what());
  }
}

[[gnu::noinline]] void free_slow(void* pointer) {
  if (pointer == nullptr) return;
  const History::ScopedStackCapture stack_capture(*installed_history, caching::RecordContext::ALL);
  free_block(pointer);
}

// Without caching, memory checkers see each tensor as a separate allocation.
void* allocate_uncached(std::size_t bytes) {
  void* pointer = nullptr;
  C10_CUDA_CHECK(cudaMalloc(&pointer, bytes));
  trace_allocation(pointer);
  return pointer;
}

void free_uncached(void* pointer) {
  trace_free(pointer);
  C10_CUDA_CHECK(cudaFree(pointer));
}

// Segments come from the runtime, as PyTorch's do, since libraries interpose cudaMalloc.
void* allocate_segment(std::size_t bytes) {
  void* segment = nullptr;
  const cudaError_t error = cudaMalloc(&segment, bytes);
  if (error == cudaSuccess) return segment;
  if (error != cudaErrorMemoryAllocation) C10_CUDA_CHECK(error);
  (void)cudaGetLastError();
  return nullptr;
}

bool free_segment(void* segment) {
  if (cudaFree(segment) == cudaSuccess) return true;
  (void)cudaGetLastError();
  return false;
}

// PyTorch registers a callback that frees exported tensors which importers have released.
bool run_free_memory_callbacks() {
  auto* registry = c10::FreeCudaMemoryCallbacksRegistry();
  bool has_freed = false;
  for (const std::string& name : registry->Keys()) has_freed |= registry->Create(name)->Execute();
  return has_freed;
}

}  // namespace

TorchAllocator::TorchAllocator(snugfit::Allocator& core, caching::CUDAAllocator& native_allocator)
    : CUDAPluggableAllocator(nullptr, nullptr),
      core_(core),
      native_allocator_(native_allocator),
      history_(core),
      limits_(core) {
  installed_core = &core;
  installed_history = &history_;
  set_slow_path_flag(kUncached, c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true);
  core.set_free_memory_callback([this] {
    const bool has_released_pools = release_failed_captures(core_);
    return run_free_memory_callbacks() || has_released_pools;
  });
  core.update_options([](Options& options) {
    options.allocate_segment = allocate_segment;
    options.free_segment = free_segment;
  });
  set_source_lookup([this](int, auto blocks) { return history_.find_source_lines(blocks); });
  // A forked child only frees, and may have inherited the history's mutex in a locked state.
  pthread_atfork(nullptr, nullptr, [] { set_slow_path_flag(kRecording, false); });
}

void TorchAllocator::set_slow_path_flag(SlowPathFlag flag, bool is_set) {
  is_set ? slow_path_flags |= flag : slow_path_flags &= static_cast<std::uint8_t>(~flag);
}

bool TorchAllocator::isEnabled() const { return (slow_path_flags & kUncached) == 0; }

void TorchAllocator::free_cached(void* pointer) {
  if (pointer == nullptr || needs_slow_path()) [[unlikely]]
    return free_slow(pointer);
  free_block(pointer);
}

[[gnu::always_inline]] inline void* TorchAllocator::allocate_block(c10::DeviceIndex device,
                                                                   size_t bytes,
                                                                   cudaStream_t stream) {
  if (bytes == 0) return nullptr;
  void* pointer = nullptr;
  try {
    pointer = core_.allocate(device, bytes, stream);
  } catch (const OutOfMemoryError& failure) {
    report_oom(failure, stream);
  }
  report_allocation(device, pointer);
  return pointer;
}

c10::DataPtr TorchAllocator::make_data_ptr(void* pointer, c10::DeviceIndex device) {
  return {pointer, pointer, &free_cached, c10::Device(c10::kCUDA, device)};
}

// PyTorch creates the CUDA context here, which fails on a full device.
[[gnu::always_inline]] inline cudaStream_t TorchAllocator::get_current_stream(
    c10::DeviceIndex device, size_t bytes) {
  try {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device);
    return stream.id() == kDefaultStreamId ? nullptr : stream.stream();
  } catch (const c10::AcceleratorError& error) {
    if (error.get_error_code() != cudaErrorMemoryAllocation) throw;
    report_oom(OutOfMemoryError(device, bytes, core_.get_heap(device).get_memory_usage()), nullptr);
  }
}

c10::DataPtr TorchAllocator::allocate(size_t bytes) {
  const c10::DeviceIndex device = get_current_device();
  cudaStream_t stream = get_current_stream(device, bytes);
  if (needs_slow_path()) [[unlikely]]
    return allocate_slow(device, bytes, stream);
  return make_data_ptr(allocate_block(device, bytes, stream), device);
}

[[gnu::noinline]] c10::DataPtr TorchAllocator::allocate_slow(c10::DeviceIndex device, size_t bytes,
                                                             cudaStream_t stream) {
  // Requests of 2^60 bytes or more go to the heap, which raises PyTorch's usual OOM error.
  if (!isEnabled() && bytes < size_t{1} << 60) {
    void* pointer = allocate_uncached(bytes);
    return {pointer, pointer, &free_uncached, c10::Device(c10::kCUDA, device)};
  }
  const History::ScopedStackCapture stack_capture(history_, caching::RecordContext::STATE);
  return make_data_ptr(allocate_block(device, bytes, stream), device);
}

c10::DataPtr TorchAllocator::allocateWithAddress(size_t bytes, void* address) {
  TORCH_CHECK(isEnabled(),
              "snugfit: cannot allocate at an exact address while memory caching is disabled");
  const c10::DeviceIndex device = get_current_device();
  if (bytes == 0) return make_data_ptr(nullptr, device);
  // Programs match PyTorch's phrases "aligned to kMinBlockSize" and "exact address".
  TORCH_CHECK(reinterpret_cast<Address>(address) % kAlignment == 0, "snugfit: address ", address,
              " is not aligned to kMinBlockSize, which is ", kAlignment, " bytes");
  const History::ScopedStackCapture stack_capture(history_, caching::RecordContext::STATE);
  Heap& heap = core_.get_heap(device);
  try {
    heap.allocate_at(address, bytes, c10::cuda::getCurrentCUDAStream(device));
  } catch (const UsageError& usage_error) {
    TORCH_CHECK(false, usage_error.what(), ", so nothing can be allocated at that exact address");
  }
  report_allocation(device, address);
  return make_data_ptr(address, device);
}

c10::DeleterFnPtr TorchAllocator::raw_deleter() const {
  return isEnabled() ? &free_cached : &free_uncached;
}

void* TorchAllocator::raw_alloc(size_t bytes) {
  return bytes == 0 ? nullptr
                    : raw_alloc_with_stream(bytes, get_current_stream(get_current_device(), bytes));
}

void* TorchAllocator::raw_alloc_with_stream(size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return nullptr;
  const c10::DeviceIndex device = get_current_device();
  return needs_slow_path() ? allocate_slow(device, bytes, stream).release_context()
                           : allocate_block(device, bytes, stream);
}

void TorchAllocator::raw_delete(void* pointer) {
  // Caching may have been disabled since the block was allocated.
  bool is_cached = isEnabled();
  if (!is_cached)
    core_.for_each_heap([&](Heap& heap) { is_cached |= heap.get_allocation_size(pointer) > 0; });
  is_cached ? free_cached(pointer) : free_uncached(pointer);
}

std::pair<Heap*, Heap::AllocationInfo> TorchAllocator::locate(void* pointer) {
  return core_.find_allocation(pointer);
}

void TorchAllocator::attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) {
  const std::lock_guard guard(oom_mutex_);
  oom_observers_.push_back(std::move(observer));
}

void TorchAllocator::attachOomRejectionObserver(caching::OutOfMemoryObserver observer) {
  const std::lock_guard guard(oom_mutex_);
  rejection_observers_.push_back(std::move(observer));
}

// Observers run with no lock held: they acquire the GIL, and usually take a snapshot.
[[gnu::noinline]] void TorchAllocator::report_oom(const OutOfMemoryError& failure,
                                                  cudaStream_t stream) {
  const MemoryUsage& heap_usage = failure.usage;
  const std::string message = snugfit::report_oom(failure);
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  (void)cudaMemGetInfo(&free_bytes, &total_bytes);  // Fails if a context cannot be created.
  (void)cudaGetLastError();
  history_.record_event(caching::TraceEntry::OOM, failure.device, free_bytes, failure.request_bytes,
                        stream);
  c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(failure.request_bytes),
                                   heap_usage.requested_bytes + heap_usage.rounding_bytes,
                                   heap_usage.reserved_bytes,
                                   get_torch_device(core_.get_heap(failure.device)));

  const bool is_rejection = limits_.count_if_rejection(failure, total_bytes);
  std::unique_lock guard(oom_mutex_);
  const auto observers = is_rejection ? rejection_observers_ : oom_observers_;
  guard.unlock();
  for (const caching::OutOfMemoryObserver& observer : observers) {
    is_rejection
        ? observer(failure.device, failure.request_bytes, heap_usage.reserved_bytes, total_bytes)
        : observer(failure.device, failure.request_bytes, std::min(total_bytes, heap_usage.limit),
                   free_bytes);
  }
  C10_THROW_ERROR(OutOfMemoryError, message);
}

void TorchAllocator::recordStream(const c10::DataPtr& pointer, c10::cuda::CUDAStream stream) {
  // Memory with another deleter, such as an IPC import, is synchronized by that deleter.
  if (pointer.get() == nullptr || pointer.get_deleter() != &free_cached) return;
  core_.record_stream(pointer.get(), stream.device_index(), stream.stream());
}

}  // namespace snugfit::adapter

// Wraps PyTorch's current CUDA allocator and records its calls to a trace.

#include <pthread.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "torch_plugin/recorder/forwarding_allocator.h"
#include "torch_plugin/trace/trace_writer.h"

namespace snugfit::recorder {
namespace {

using trace::BlockInfo;
using trace::Op;
using trace::PoolId;
using trace::TraceWriter;

// Never destroyed, because tensors can be freed until the process exits.
TraceWriter* writer = nullptr;
caching::CUDAAllocator* wrapped_allocator = nullptr;

// The pool whose filter accepted this thread's current allocation.
thread_local std::optional<PoolId> selected_pool;

void record_and_free(void* address) {
  const std::optional<BlockInfo> block = writer->record_free(address);
  (block ? block->deleter : wrapped_allocator->raw_deleter())(address);
}

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

// Restoring a checkpoint reports only block addresses, so the block sizes are stored with it.
struct Checkpoint : caching::AllocatorState {
  std::shared_ptr<caching::AllocatorState> inner;
  PoolId pool;
  std::map<void*, BlockInfo> blocks;
};

class RecordingAllocator final : public ForwardingAllocator {
 public:
  using ForwardingAllocator::ForwardingAllocator;
  using ForwardingAllocator::recordStream;

  c10::DataPtr allocate(size_t bytes) override {
    selected_pool.reset();
    return record_block(inner().allocate(bytes), bytes);
  }

  SNUGFIT_SINCE_2_13(c10::DataPtr allocateWithAddress(size_t bytes, void* address) override {
    selected_pool.reset();
    return record_block(inner().allocateWithAddress(bytes, address), bytes);
  })

  void* raw_alloc(size_t bytes) override {
    selected_pool.reset();
    void* address = inner().raw_alloc(bytes);
    if (address)
      record_address(address, bytes, c10::cuda::getCurrentCUDAStream(), inner().raw_deleter());
    return address;
  }

  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
    selected_pool.reset();
    void* address = inner().raw_alloc_with_stream(bytes, stream);
    record_address(address, bytes, stream, inner().raw_deleter());
    return address;
  }

  void raw_delete(void* address) override {
    writer->record_free(address);
    inner().raw_delete(address);
  }

  c10::DeleterFnPtr raw_deleter() const override { return record_and_free; }

  void recordStream(const c10::DataPtr& block, c10::cuda::CUDAStream stream) override {
    const std::optional<BlockInfo> info =
        block.get_deleter() == record_and_free
            ? writer->record_stream_use(block.get(), stream.device_index(), stream.stream())
            : std::nullopt;
    if (!info) return inner().recordStream(block, stream);
    // An allocator ignores blocks with a foreign deleter, so pass a view with the original deleter.
    const auto release_view = [](c10::DataPtr* view) { view->release_context(); };
    c10::DataPtr view(block.get(), block.get_context(), info->deleter, block.device());
    const std::unique_ptr<c10::DataPtr, decltype(release_view)> view_guard(&view, release_view);
    inner().recordStream(view, stream);
  }

  void emptyCache(c10::MempoolId_t pool) override {
    inner().emptyCache(pool);
    if (pool == c10::MempoolId_t{0, 0}) writer->record_empty_cache();
  }

  void createOrIncrefPool(Device device, c10::MempoolId_t pool,
                          std::shared_ptr<CUDAAllocator> source) override {
    inner().createOrIncrefPool(device, pool, std::move(source));
    writer->record_pool_op(Op::kPoolCreate, device, pool);
  }

  void beginAllocateToPool(Device device, c10::MempoolId_t pool,
                           std::function<bool(cudaStream_t)> filter) override {
    inner().beginAllocateToPool(device, pool, [pool, filter](cudaStream_t stream) {
      const bool is_accepted = filter(stream);
      if (is_accepted) selected_pool = pool;
      return is_accepted;
    });
    writer->record_pool_op(Op::kPoolBegin, device, pool);
  }

  void endAllocateToPool(Device device, c10::MempoolId_t pool) override {
    inner().endAllocateToPool(device, pool);
    writer->record_pool_op(Op::kPoolEnd, device, pool);
  }

  void releasePool(Device device, c10::MempoolId_t pool) override {
    inner().releasePool(device, pool);
    writer->record_pool_op(Op::kPoolRelease, device, pool);
  }

  std::shared_ptr<caching::AllocatorState> getCheckpointState(Device device,
                                                              c10::MempoolId_t pool) override {
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->inner = inner().getCheckpointState(device, pool);
    checkpoint->pool = pool;
    checkpoint->blocks = writer->get_pool_blocks(device, pool);
    return checkpoint;
  }

  // Records a restore as the equivalent frees and allocations.
  caching::CheckpointDelta setCheckpointPoolState(
      Device device, std::shared_ptr<caching::AllocatorState> state) override {
    const auto& checkpoint = dynamic_cast<const Checkpoint&>(*state);
    caching::CheckpointDelta delta = inner().setCheckpointPoolState(device, checkpoint.inner);
    for (void* address : delta.ptrs_freed) writer->record_free(address);
    writer->record_pool_op(Op::kPoolBegin, device, checkpoint.pool);
    for (c10::DataPtr& block : delta.dataptrs_allocd) {
      const auto saved = checkpoint.blocks.find(block.get());
      if (saved != checkpoint.blocks.end())
        writer->record_allocation(block.get(), saved->second, false);
      replace_deleter(block);
    }
    writer->record_pool_op(Op::kPoolEnd, device, checkpoint.pool);
    writer->record_pool_op(Op::kPoolRelease, device, checkpoint.pool);
    return delta;
  }

 private:
  static void record_address(void* address, size_t bytes, cudaStream_t stream,
                             c10::DeleterFnPtr deleter) {
    if (!address) return;
    writer->record_allocation(address,
                              {bytes, c10::cuda::current_device(), stream, selected_pool, deleter},
                              selected_pool && is_capturing(stream));
  }

  static c10::DataPtr record_block(c10::DataPtr block, size_t bytes) {
    record_address(block.get(), bytes, c10::cuda::getCurrentCUDAStream(), block.get_deleter());
    replace_deleter(block);
    return block;
  }

  static void replace_deleter(c10::DataPtr& block) {
    std::ignore = block.compare_exchange_deleter(block.get_deleter(), record_and_free);
  }
};

}  // namespace

#pragma GCC visibility push(default)

// Starts recording to a new file in `directory`. Returns null, or an error message.
extern "C" const char* snugfit_recorder_start(const char* directory) {
  if (writer) return "this process is already being recorded";
  if (caching::get()->initialized()) return "CUDA is already initialized";
  wrapped_allocator = caching::get();
  writer = new TraceWriter(directory);
  pthread_atfork([] { writer->before_fork(); }, [] { writer->after_fork(false); },
                 [] { writer->after_fork(true); });
  static auto* const allocator = new RecordingAllocator(*wrapped_allocator);
  caching::allocator.store(allocator);
  c10::SetAllocator(c10::kCUDA, allocator, UINT8_MAX);
  return nullptr;
}

extern "C" void snugfit_recorder_mark_step() {
  if (writer) writer->record_step();
}

#pragma GCC visibility pop

}  // namespace snugfit::recorder

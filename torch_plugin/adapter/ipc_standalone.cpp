// Receives a tensor in snugfit's pages while another allocator is PyTorch's. That allocator rejects
// snugfit's handles, so snugfit/_sharing.py calls this in place of UntypedStorage._new_shared_cuda.
#include <ATen/MapAllocator.h>
#include <c10/core/StorageImpl.h>
#include <c10/cuda/CUDAStream.h>

#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "allocator/common/log.h"
#include "allocator/ipc/importer.h"
#include "torch_plugin/adapter/ipc.h"

namespace snugfit::adapter {
namespace {

// torch::CUDA_IPC_REF_COUNTER_FILE_SIZE, which its header declares only in PyTorch's own build.
constexpr std::size_t kCountersPerFile = 10000;

// Independent of the process's allocator, so that SNUGFIT_CONF has no effect while snugfit is
// disabled.
class StandaloneImporter {
 public:
  // Never destroyed: tensors are freed during static destruction.
  static StandaloneImporter& get_instance() {
    static auto* const instance = new StandaloneImporter();
    return *instance;
  }

  std::shared_ptr<void> import_block(c10::DeviceIndex device, std::string_view handle) {
    return adapter::import_block(importer_, get_heap(device), handle);
  }

 private:
  Heap& get_heap(int device) {
    const std::scoped_lock lock(mutex_);
    std::unique_ptr<Heap>& heap = heaps_[device];
    if (!heap) heap = Heap::create(device, {});
    return *heap;
  }

  std::mutex mutex_;                            // Guards `heaps_`.
  std::map<int, std::unique_ptr<Heap>> heaps_;  // Used only for imports.
  ipc::Importer importer_;
};

// The context of a received storage's DataPtr.
struct ReceivedBlock {
  std::shared_ptr<void> block;
  c10::DeviceIndex device;
  std::string counter_file;
  std::size_t counter_index;
};

// The sender keeps its storage alive until this counter in shared memory reaches zero.
void decrement_sender_counter(const ReceivedBlock& received) {
  const c10::DataPtr file = at::RefcountedMapAllocator::makeDataPtr(
      received.counter_file.c_str(), at::ALLOCATOR_MAPPED_SHAREDMEM | at::ALLOCATOR_MAPPED_NOCREATE,
      kCountersPerFile * sizeof(std::int64_t), nullptr);
  --std::atomic_ref(static_cast<std::int64_t*>(file.get())[received.counter_index]);
}

void delete_received_block(void* context) {
  const std::unique_ptr<ReceivedBlock> received(static_cast<ReceivedBlock*>(context));
  try {
    // As in PyTorch's deleter: the sender may reuse the memory as soon as the counter is zero.
    c10::cuda::getCurrentCUDAStream(received->device).synchronize();
    decrement_sender_counter(*received);
  } catch (const c10::Error& error) {
    log(LogLevel::kInfo, error.what_without_backtrace());  // The sender may have exited.
  }
}

}  // namespace
}  // namespace snugfit::adapter

// Points `storage`, an empty CUDA storage, at the exported block. The other parameters are those of
// _new_shared_cuda. Returns null on success, and otherwise the error message.
extern "C" [[gnu::visibility("default")]] const char* snugfit_torch_import_storage(
    c10::StorageImpl* storage, const char* handle_data, std::size_t handle_bytes,
    std::size_t storage_bytes, std::size_t storage_offset, const char* counter_file,
    std::size_t counter_index) {
  using namespace snugfit;
  thread_local std::string message;
  try {
    const std::string_view handle(handle_data, handle_bytes);
    const c10::Device device = storage->device();
    auto received = std::make_unique<adapter::ReceivedBlock>(
        adapter::StandaloneImporter::get_instance().import_block(device.index(), handle),
        device.index(), counter_file, counter_index);
    const std::size_t block_bytes = ipc::get_block_bytes(handle);
    TORCH_CHECK(storage_bytes <= saturating_sub(block_bytes, storage_offset),
                "snugfit: a storage of ", storage_bytes, " bytes at offset ", storage_offset,
                " exceeds the shared block of ", block_bytes, " bytes");
    TORCH_CHECK(counter_index < adapter::kCountersPerFile, "snugfit: ref_counter_offset ",
                counter_index, " must be less than ", adapter::kCountersPerFile);
    void* data = static_cast<char*>(received->block.get()) + storage_offset;
    storage->set_data_ptr_noswap(
        {data, received.release(), adapter::delete_received_block, device});
    storage->set_nbytes(storage_bytes);
    storage->set_resizable(false);
    storage->set_received_cuda(true);
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}

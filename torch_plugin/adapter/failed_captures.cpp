#include "torch_plugin/adapter/failed_captures.h"

#include <c10/cuda/CUDAException.h>

#include <algorithm>
#include <mutex>
#include <thread>
#include <vector>

#include "torch_plugin/torch_compat.h"

namespace snugfit::adapter {
namespace {

struct OpenCapture {
  int device;
  PoolId pool;
  cudaStream_t stream;
  std::thread::id thread;
};

struct OpenCaptures {
  std::mutex mutex;
  std::vector<OpenCapture> captures;
};

// Never destroyed: graphs are destroyed during static destruction.
OpenCaptures& get_open_captures() {
  static auto* const instance = new OpenCaptures;
  return *instance;
}

constexpr bool kReleasesFailedCaptures = SNUGFIT_TORCH_RELEASE >= 213;

}  // namespace

bool is_capturing(cudaStream_t stream) {
  // The default stream cannot capture, and the query would create a context.
  if (stream == nullptr) return false;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

void add_open_capture(int device, PoolId pool, cudaStream_t stream) {
  if (kReleasesFailedCaptures) return;
  auto& [mutex, captures] = get_open_captures();
  const std::lock_guard guard(mutex);
  captures.push_back({device, pool, stream, std::this_thread::get_id()});
}

void remove_open_capture(int device, PoolId pool) {
  if (kReleasesFailedCaptures) return;
  auto& [mutex, captures] = get_open_captures();
  const std::lock_guard guard(mutex);
  std::erase_if(captures, [&](const OpenCapture& capture) {
    return capture.device == device && capture.pool == pool;
  });
}

bool release_failed_captures(snugfit::Allocator& core) {
  if (kReleasesFailedCaptures) return false;
  auto& [mutex, captures] = get_open_captures();
  std::vector<OpenCapture> failed;
  {
    const std::lock_guard guard(mutex);
    std::erase_if(captures, [&](const OpenCapture& capture) {
      if (capture.thread != std::this_thread::get_id() || is_capturing(capture.stream))
        return false;
      failed.push_back(capture);
      return true;
    });
  }
  for (const OpenCapture& capture : failed) {
    core.get_heap(capture.device).end_pool(capture.pool);
    core.get_heap(capture.device).release_pool(capture.pool);
  }
  return !failed.empty();
}

}  // namespace snugfit::adapter

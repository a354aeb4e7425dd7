#pragma once

#include <map>
#include <memory>

#include "env/simulator/cuda_names.h"

namespace snugfit::sim {

// Page-locked host memory. A copy from the device into any other host memory blocks the host.
class PinnedMemory {
 public:
  void* allocate(uint64_t bytes) {
    std::unique_ptr<void, FreeDeleter> storage(
        std::aligned_alloc(kAlignment, round_up(bytes, kAlignment)));
    require(storage != nullptr, CUDA_ERROR_OUT_OF_MEMORY);
    void* pointer = storage.get();
    ranges_[to_address(pointer)] = {bytes, std::move(storage)};
    return pointer;
  }

  void register_range(void* pointer, uint64_t bytes) {
    require(pointer != nullptr && bytes != 0);
    require(!contains(pointer), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    ranges_[to_address(pointer)].bytes = bytes;
  }

  void remove_range(void* pointer, CUresult error_if_unknown) {
    require(ranges_.erase(to_address(pointer)) == 1, error_if_unknown);
  }

  bool contains(const void* pointer) const {
    auto range = ranges_.upper_bound(to_address(pointer));
    if (range == ranges_.begin()) return false;
    --range;
    return to_address(pointer) - range->first < range->second.bytes;
  }

 private:
  static constexpr uint64_t kAlignment = 4096;

  struct FreeDeleter {
    void operator()(void* pointer) const { std::free(pointer); }
  };
  struct PinnedRange {
    uint64_t bytes = 0;
    std::unique_ptr<void, FreeDeleter> storage;
  };

  std::map<uint64_t, PinnedRange> ranges_;
};

}  // namespace snugfit::sim

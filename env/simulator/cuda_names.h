#pragma once

// The simulator implements the functions that these headers declare, so it must export them.
#pragma GCC visibility push(default)
#include <cuda.h>
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include <cstdint>

namespace snugfit::sim {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kGranularity = 2 * kMiB;
inline constexpr int kMaxDevices = 64;  // Sets of devices are bit masks.

using ContextIndex = int;  // See Contexts.

// Thrown to make the current API call return `error`. The runtime API uses the same error codes.
struct CudaError {
  CUresult error;
};

inline void require(bool condition, CUresult error = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw CudaError{error};
}

// Dereferences a pointer argument. Fails with CUDA_ERROR_INVALID_VALUE if it is null.
template <typename T>
T& deref_checked(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

template <typename Table, typename Key>
auto& get_entry(Table& table, const Key& key, CUresult error = CUDA_ERROR_INVALID_HANDLE) {
  const auto found = table.find(key);
  require(found != table.end(), error);
  return found->second;
}

inline uint64_t to_address(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

template <typename Pointer = void*>
Pointer to_pointer(uint64_t address) {
  return reinterpret_cast<Pointer>(address);
}

// Handles are never reused, even after a reset, so that a stale handle is rejected. They are
// aligned like pointers, because PyTorch stores a tag in the low bits. Requires the simulator's
// lock.
inline uint64_t generate_handle() {
  static uint64_t last_handle = 0x10000;
  return last_handle += 16;
}

inline constexpr uint64_t get_device_bit(int device) { return uint64_t{1} << device; }

inline constexpr uint64_t round_up(uint64_t bytes, uint64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace snugfit::sim

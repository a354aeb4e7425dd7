// The value types and callbacks of the heap's interface.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "allocator/common/units.h"

namespace snugfit {

// PyTorch's MempoolId_t. {0, 0} is the default pool.
using PoolId = std::pair<std::uint64_t, std::uint64_t>;

// Runs under the heap's lock.
using StreamFilter = std::function<bool(Stream)>;

struct HeapEvent {
  enum Kind : std::uint8_t {
    kAllocate,
    kFreeRequested,
    kFreeCompleted,
    kSegmentAllocated,
    kSegmentFreed,
    kPageMapped,
    kPageUnmapped,
  };
  Kind kind;
  Address address;
  std::size_t size;  // For a block, as requested.
  Stream stream;
  PoolId pool;
};

// Runs under the heap's lock, so it must not call the heap or throw.
using EventObserver = std::function<void(const HeapEvent&)>;

// Asks the program to free what it can, and says whether it did. Runs without the lock.
using FreeMemoryCallback = std::function<bool()>;

// A MemPool's allocator. Runs without the lock.
struct CustomSegmentAllocator {
  std::function<void*(std::size_t)> allocate;  // Null when there is no memory.
  std::function<void(void*)> free;
};

struct BlockInfo {
  enum State : std::uint8_t { kFree, kAllocated, kDeferred };
  Address address = 0;
  std::size_t size = 0;
  std::size_t requested_size = 0;
  State state = kFree;
};

// A contiguous mapped range, which `blocks` tile.
struct SegmentInfo {
  Extent extent;
  Stream stream = nullptr;
  PoolId pool;
  bool is_small = false;
  bool is_paged = false;
  std::vector<BlockInfo> blocks;
  Extent range = {};  // The reservation that contains it. Empty for aliases and segments.
};

// A breakdown of a heap's device memory. The first six fields add up to `reserved_bytes`.
struct MemoryUsage {
  std::size_t requested_bytes = 0;
  std::size_t rounding_bytes = 0;
  std::size_t pending_free_bytes = 0;  // Freed, but other streams may still be using it.
  std::size_t private_pool_bytes = 0;  // Free inside graph pools and MemPools.
  std::size_t fragmented_bytes = 0;    // Free in pages, slabs or segments that have live blocks.
  std::size_t idle_bytes = 0;          // Whole pages or segments.
  std::size_t reserved_bytes = 0;
  std::size_t spilled_bytes = 0;        // Live bytes in host pages, which the fields above exclude.
  std::size_t host_reserved_bytes = 0;  // All host pages.
  std::size_t spill_limit = 0;          // On `host_reserved_bytes`.
  std::size_t limit = SIZE_MAX;
  std::size_t shared_limit = SIZE_MAX;  // On `reserved_bytes` plus `external_bytes`.
  std::size_t external_bytes = 0;       // Allocated by other libraries in the process.
  std::size_t granularity = 2 * kMiB;
  bool is_paged = true;
  bool is_capturing = false;             // Then idle memory cannot be released.
  bool is_pool_open = false;             // Requests may be going to a private pool.
  bool is_vmm_unsupported = false;       // The driver has no virtual memory.
  bool is_host_vmm_unsupported = false;  // Known only once spill is set.
  // Only in an OutOfMemoryError: the request went to a MemPool's custom allocator.
  bool custom_allocator_failed = false;
};

// The preload library's cache of device memory that other libraries have freed. The heap calls it
// without its lock.
class ExternalCache {
 public:
  // Returns all of it to the driver, and says whether there was any.
  virtual bool release_all() noexcept = 0;
  virtual void release_idle(std::chrono::milliseconds now) noexcept = 0;

 protected:
  ~ExternalCache() = default;
};

// The live blocks of a private pool.
struct Checkpoint {
  struct SavedBlock {
    Extent extent;
    std::size_t requested_size;
  };
  PoolId pool;
  std::vector<SavedBlock> blocks;  // In address order.
};

}  // namespace snugfit

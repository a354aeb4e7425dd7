// The source of a pool's memory. Every call is made under the heap's lock, unless stated otherwise.
#pragma once

#include <memory>
#include <vector>

#include "allocator/common/spin_lock.h"
#include "allocator/driver/device.h"
#include "allocator/placement/free_list.h"

namespace snugfit {

// Accounts for the memory that a backing reserves.
class BackingObserver {
 public:
  // In bytes.
  virtual std::size_t get_remaining_limit() const = 0;
  virtual std::size_t get_reserved_bytes() const = 0;
  virtual std::uint64_t get_allocation_count() const = 0;
  virtual void on_reserved(Extent extent, SizeCategory category) noexcept = 0;
  // Called before the segment is freed, so that a library can still deregister it.
  virtual void on_segment_releasing(Extent /*segment*/) noexcept {}
  virtual void on_released(Extent extent, SizeCategory category) noexcept = 0;

 protected:
  ~BackingObserver() = default;
};

// Memory or addresses that have left the heap, and the driver calls that release them.
class PendingRelease {
 public:
  virtual ~PendingRelease() = default;
  // Calls the driver, inside a driver::ContextGuard. It can be repeated after a failure. A custom
  // allocator is called with `lock` released; for pages `lock` may be null, and need not be held.
  virtual bool execute(HeapLock* lock) noexcept = 0;
  // Updates the accounting once execute() has succeeded.
  virtual void commit() noexcept {}
};

// What the backings of one heap share.
struct BackingContext {
  const driver::Device& device;
  BlockRecordPool& records;
  // This device and the peers that can access its memory.
  const std::vector<int>& accessing_devices;
};

enum class GrowthMode : std::uint8_t {
  kIfMemoryAvailable,  // Fails without trying if the driver reports too little free memory.
  kForce,
};

class Backing {
 public:
  virtual ~Backing() = default;

  // Extracts the whole pages or the segment within `range` of `free_block`, which no device work
  // may still use. Null if there are none.
  virtual std::unique_ptr<PendingRelease> prepare_release(Block* free_block, Extent range) = 0;
  // The sentinel of each region.
  virtual std::vector<const Block*> get_regions() const = 0;
};

}  // namespace snugfit

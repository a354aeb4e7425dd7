// Tracks the contexts of a heap's device: those from cuCtxCreate, and resets of the primary one.
#pragma once

#include <map>
#include <optional>

#include "allocator/placement/address_table.h"
#include "allocator/pool/block_recycler.h"
#include "allocator/pool/pool_registry.h"
#include "allocator/release/release_queue.h"

namespace snugfit {

class ContextMonitor {
 public:
  struct Dependencies {
    driver::Device& device;
    BlockRecordPool& records;
    AddressTable& live_blocks;
    FenceTracker& fences;
    PoolRegistry& pools;
    BlockRecycler& recycler;
    ReleaseQueue& releases;
  };

  explicit ContextMonitor(const Dependencies& dependencies) : deps_(dependencies) {}

  // Without hooks, these detect a reset and a new context. The device must be open.
  void poll_reset();
  void poll_current_context();
  // A reset has destroyed the heap's events and segments. Pages survive it. Closes the device.
  void recover_from_reset();

  // A lost block was live in a segment that a reset destroyed. The program may still free it.
  bool has_lost_blocks() const { return !lost_block_sizes_.empty(); }
  // Returns its size, or nothing if there is no lost block at `address`.
  std::optional<std::size_t> remove_lost_block(Address address) noexcept;

 private:
  void discard_segments(SegmentPool& pool);

  const Dependencies deps_;
  std::multimap<Address, std::size_t> lost_block_sizes_;
};

}  // namespace snugfit

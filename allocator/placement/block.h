// Block metadata and its allocator. A region is a contiguous address range whose blocks form a
// circular list in address order.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "allocator/common/units.h"

namespace snugfit {

class FreeList;

enum class BlockState : std::uint8_t {
  kSentinel,   // The head of a region's circular list. Spans the region.
  kUnmapped,   // Reserved addresses with no physical memory mapped.
  kReleasing,  // Queued for release to the driver.
  kFree,       // In the FreeList `owner`.
  kCached,     // Free and uncoalesced, in a SizeClassCache.
  kLive,
  kDeferred,     // Freed by the program, but other streams may still be using it.
  kRemapSource,  // Its bytes are part of a remapped block.
  kSlab,         // Subdivided into small blocks, which form their own region.
};

// A live block with any of these flags is freed on the slow path.
enum BlockFlag : std::uint8_t {
  kRemapped = 1,       // Its address is in an alias. It has a list of source blocks.
  kHasStreamUses = 2,  // record_stream was called on it with another stream.
  kSlowPathFree = 4,   // In a private pool or a segment, or small but outside a slab.
  kNeedsFence = 8,     // Used on unknown streams, so any reuse must wait for a fence.
  kNeverReuse = 16,    // An untracked CUDA graph may reference it at any time.
  kOversize = 32,      // Counted in the statistics as above max_split_size.
};

struct Block {
  Address address = 0;
  std::size_t size = 0;
  Block* prev = nullptr;  // Adjacent blocks in the region.
  Block* next = nullptr;
  FreeList* owner = nullptr;
  // In a free block, these two link its SizeIndex bin. Otherwise the first links a size class, a
  // list of source blocks or a list of deferred blocks, and the second an AddressTable bucket.
  Block* list_next = nullptr;
  Block* list_prev = nullptr;
  Epoch free_epoch = 0;
  union {
    std::size_t requested = 0;  // Live or deferred.
    // Free: no byte at or above this address was allocated since the last idle scan.
    Address unused_since_scan_address;
    // Remap source: the remapped block. Sentinel of a slab's region: the slab.
    Block* parent;
  };
  std::uint16_t bin = 0;
  BlockState state = BlockState::kSentinel;
  std::uint8_t flags = 0;
  std::uint32_t pending_event_count = 0;

  Address end() const { return address + size; }
  Extent extent() const { return {address, end()}; }
  bool spans_whole_region() const { return prev == next; }
  // A remapped block is in no region: `prev` is null and `next` heads its list of source blocks.
  Block*& first_source() { return next; }
  const Block* first_source() const { return next; }
};

// Allocates Block records. Only reserve() can fail, so callers reserve before modifying any state.
class BlockRecordPool {
 public:
  void reserve(std::size_t count);
  bool has_free_record() const { return free_records_ != nullptr; }
  std::size_t get_capacity() const { return batches_.size() * kBatchSize; }
  // Meaningful only when assertions are enabled.
  std::size_t get_used_count() const { return get_capacity() - free_count_; }

  Block* allocate() {
    Block* block = free_records_;
    free_records_ = block->list_next;
    if constexpr (kCountsRecords) --free_count_;
    return block;
  }
  void deallocate(Block* block) {
    block->list_next = free_records_;
    free_records_ = block;
    if constexpr (kCountsRecords) ++free_count_;
  }

  // Creates a region with a single block, and returns that block. Uses two records.
  Block* create_region(Extent extent, BlockState state);
  // Destroys the region that `block` spans.
  void destroy_region(Block* block);
  // Splits off the first `size` bytes of `block` as a new block in the same state. Uses one record.
  Block* split_front(Block* block, std::size_t size) {
    Block* front = allocate();
    *front = *block;
    front->size = size;
    front->next = block;
    front->prev->next = front;
    block->prev = front;
    block->address += size;
    block->size -= size;
    return front;
  }
  // Merges `block->prev` into `block`.
  void merge_with_previous(Block* block) {
    Block* front = block->prev;
    block->address = front->address;
    block->size += front->size;
    block->prev = front->prev;
    block->prev->next = block;
    deallocate(front);
  }

 private:
  static constexpr std::size_t kBatchSize = 256;
#ifdef NDEBUG
  static constexpr bool kCountsRecords = false;
#else
  static constexpr bool kCountsRecords = true;
#endif

  Block* free_records_ = nullptr;
  std::size_t free_count_ = 0;
  std::vector<std::unique_ptr<Block[]>> batches_;
};

}  // namespace snugfit

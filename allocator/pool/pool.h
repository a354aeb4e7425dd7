// Memory from one backing, and a cache of its free blocks for each stream.
#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "allocator/backing/backing.h"
#include "allocator/common/heap_types.h"
#include "allocator/pool/stream_cache.h"
#include "allocator/stats/heap_accounting.h"

namespace snugfit {

class PagePool;
class SegmentPool;

enum class PoolRole : std::uint8_t {
  kDefault,
  // Of a graph or a MemPool. While it is retained, nothing in it is remapped, transferred to
  // another stream or released.
  kPrivate,
  kHost,  // Provides host pages for blocks of the default pool.
};

// How a private pool is used. PoolRegistry maintains it.
struct PoolUsage {
  int use_count = 0;  // Graphs, MemPools and open scopes.
  bool use_on_oom = false;
  bool has_served_capture = false;
  // A graph may have replayed until this epoch, long after the pool's blocks were freed.
  Epoch release_epoch = 0;
};

// The state of CrossStreamReuse for one pool.
struct TransferState {
  // The completed epoch at the last transfer to the shared cache.
  Epoch last_transfer_epoch = 0;
  std::uint64_t next_fence_allocation_count = 0;
  std::uint64_t switches_since_miss = 0;
};

class Pool : protected BackingObserver {
 public:
  virtual ~Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  PoolRole get_role() const { return role_; }
  PoolId get_id() const { return id_; }
  std::size_t get_reserved_bytes() const override { return reserved_bytes_; }
  bool is_retained() const { return role_ == PoolRole::kPrivate && usage.use_count > 0; }

  virtual PagePool* as_page_pool() { return nullptr; }
  virtual SegmentPool* as_segment_pool() { return nullptr; }
  virtual bool is_paged() const = 0;
  virtual Backing& get_backing() const = 0;

  // A live block from the cache's free memory, or null.
  Block* try_allocate(StreamCache& cache, std::size_t size);
  // A live block from new memory, or null if the driver or the limit refuses.
  virtual Block* try_grow(StreamCache& cache, std::size_t size, GrowthMode mode,
                          HeapLock& lock) = 0;
  // Moves enough for a request of `size` from the shared cache to `cache`, if one block has it.
  virtual bool try_transfer_from_shared(StreamCache& cache, std::size_t size) = 0;
  // Whether another stream should get this free block before memory runs out.
  virtual bool is_worth_transferring(const Block* free_block) const = 0;
  // Coalesces the cache's free blocks, so that the free lists show all that can be released.
  virtual void coalesce_free_blocks(StreamCache& /*cache*/) noexcept {}
  // Like coalesce_free_blocks(), but may keep empty slabs, to bound the number of slab pages.
  virtual void coalesce_for_reuse(StreamCache& /*cache*/) noexcept {}

  // The whole pages, slab or segment within a run of adjacent free blocks. May be empty.
  virtual Extent find_whole_units(const Block* first, const Block* last) const;
  // The part of `range`, within `free_block`, that can be returned to the driver. May be empty.
  virtual Extent find_releasable_range(const Block* free_block, Extent range) const = 0;
  bool has_releasable_memory();

  // The BlockFlag bits for a newly allocated block.
  virtual std::uint8_t get_block_flags(const Block* block) const = 0;
  // The segment that contains `address`. Empty in a pool of pages.
  virtual std::optional<Extent> find_segment(Address /*address*/) const { return std::nullopt; }
  // The reserved bytes that PyTorch's statistics count as small.
  virtual std::size_t get_small_segment_bytes() const { return 0; }

  // Holds fenced memory, which any stream may take.
  StreamCache& get_shared_cache() { return shared_cache_; }
  std::size_t get_stream_count() const { return caches_.size(); }
  // Visits the shared cache too.
  template <typename Visitor>
  void for_each_cache(Visitor&& visit) {
    visit(shared_cache_);
    for (auto& [stream, cache] : caches_) visit(*cache);
  }

  // Visits every block in address order within each region, and a slab's blocks after the slab.
  template <typename Visitor>
  void for_each_block(Visitor&& visit) const {
    for (const Block* sentinel : get_backing().get_regions()) {
      for (Block* block = sentinel->next; block != sentinel; block = block->next) {
        visit(block);
        if (block->state != BlockState::kSlab) continue;
        for (Block* small = block->list_next->next; small != block->list_next;
             small = small->next) {
          visit(small);
        }
      }
    }
  }

  PoolUsage usage;
  TransferState transfer_state;

 protected:
  // `split_stats`, if given, counts the free blocks inside partly used regions.
  Pool(BlockRecordPool& records, HeapAccounting& accounting, PoolRole role, PoolId id,
       CountAndBytesStats* split_stats);

  virtual Block* allocate_from_free_list(StreamCache& cache, std::size_t size) = 0;

  BlockRecordPool& get_records() const { return records_; }
  HeapAccounting& get_accounting() const { return accounting_; }
  std::size_t get_remaining_limit() const override { return accounting_.get_remaining_limit(); }
  std::uint64_t get_allocation_count() const override {
    return accounting_.get_counters().get_allocation_count();
  }
  void add_reserved_bytes(std::size_t bytes) { reserved_bytes_ += bytes; }
  void remove_reserved_bytes(std::size_t bytes) { reserved_bytes_ -= bytes; }
  void emit_event(HeapEvent::Kind kind, Extent extent) const {
    accounting_.emit_event({kind, extent.begin, extent.size(), nullptr, id_});
  }

 private:
  friend class PoolRegistry;

  // Creating a cache may destroy others, the fast path's included, so only PoolRegistry calls this.
  StreamCache& get_or_create_cache(Stream stream);
  void remove_unused_caches();

  BlockRecordPool& records_;
  HeapAccounting& accounting_;
  PoolRole role_;
  PoolId id_;
  CountAndBytesStats* split_stats_;
  std::size_t reserved_bytes_ = 0;
  StreamCache shared_cache_;
  std::unordered_map<Stream, std::unique_ptr<StreamCache>> caches_;
  std::size_t cache_count_after_removal_ = 0;
};

inline Pool& get_owning_pool(const Block* block) { return get_owning_cache(block).pool; }

}  // namespace snugfit

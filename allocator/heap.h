// The allocator of one device. Any thread may call any method.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "allocator/common/errors.h"
#include "allocator/common/export.h"
#include "allocator/common/heap_types.h"
#include "allocator/common/options.h"
#include "allocator/external_memory.h"
#include "allocator/stats/statistics.h"

namespace snugfit {

// In a forked child every method throws UseAfterForkError, apart from those that only read or reset
// statistics, and snapshots.
class SNUGFIT_EXPORT Heap {
 public:
  struct AllocationInfo {
    Extent extent;
    std::size_t requested_size;
    Stream stream;
    PoolId pool;
    std::optional<Extent> segment;  // Empty for a block in pages.
  };

  // A heap that belongs to no Allocator. It first calls the driver when it needs memory.
  static std::unique_ptr<Heap> create(int device, Options options,
                                      FreeMemoryCallback free_memory_callback = {});
  // The device must have finished all work on the heap's memory.
  virtual ~Heap() = default;

  virtual int get_device() const = 0;

  // For use on `stream`. Zero bytes gives null. Throws OutOfMemoryError or DriverError.
  virtual void* allocate(std::size_t bytes, Stream stream) = 0;
  // Returns the block's size, or 0 if no live block of this heap starts at `pointer`.
  virtual std::size_t free(void* pointer) = 0;
  // The block will not be reused until the work submitted to `stream` before its free has
  // completed. False if there is no such block.
  virtual bool record_stream(void* pointer, int stream_device, Stream stream) = 0;
  // The size of the live block at `pointer`, or 0.
  virtual std::size_t get_allocation_size(void* pointer) = 0;
  // Empty if no live block starts at `pointer`.
  virtual std::optional<AllocationInfo> find_allocation(void* pointer) = 0;
  // The same for a `pointer` to any byte of a live block. May visit every live block.
  virtual std::optional<AllocationInfo> find_containing_allocation(const void* pointer) = 0;
  // Like allocate(), at addresses that are free for `stream`. Throws UsageError if they are not.
  virtual void allocate_at(void* pointer, std::size_t bytes, Stream stream) = 0;
  // Makes `runs` free memory of the pool, for allocate_at(), within the `range` of addresses that
  // an earlier process had reserved. Throws UsageError if `range` is in use, or OutOfMemoryError.
  virtual void restore_range(PoolId id, Stream stream, Extent range,
                             std::span<const Extent> runs) = 0;

  // For callers that report neither other streams nor graphs. A freed block is reused only after a
  // fence, and never if its stream was capturing when it was allocated or freed.
  virtual void* allocate_untracked(std::size_t bytes, Stream stream) = 0;
  virtual std::size_t free_untracked(void* pointer, Stream stream) = 0;

  // Creates the private pool if necessary, and increments the count that release_pool() decrements.
  virtual void retain_pool(PoolId id, std::optional<CustomSegmentAllocator> custom_allocator) = 0;
  void retain_pool(PoolId id) { retain_pool(id, std::nullopt); }
  // The same, and routes the streams that `filter` accepts to the pool until end_pool(). `filter`
  // runs under the heap's lock. If `may_capture`, a capture may start on any stream meanwhile.
  virtual void begin_pool(PoolId id, StreamFilter filter, bool may_capture) = 0;
  virtual void end_pool(PoolId id) = 0;
  virtual void release_pool(PoolId id) = 0;
  virtual int get_pool_use_count(PoolId id) = 0;
  // Of each private pool, destroyed ones included.
  virtual std::map<PoolId, StatArray> get_pool_reserved_bytes() = 0;
  // Lets the default pool use this pool's free blocks before it fails a request.
  virtual void set_use_on_oom(PoolId id, bool use_on_oom) = 0;
  virtual void set_no_split(PoolId id) = 0;
  virtual Checkpoint save_checkpoint(PoolId id) = 0;
  // Frees the pool's live blocks, allocates the saved ones, and returns the freed addresses.
  virtual std::vector<Address> restore_checkpoint(const Checkpoint& checkpoint) = 0;

  // Announce a capture, whether or not a pool is open for it.
  virtual void begin_capture() = 0;
  virtual void end_capture() = 0;
  // On any device of the process.
  virtual bool may_be_capturing() const = 0;

  // Synchronizes the device and returns idle memory to the driver. Does nothing during a capture.
  virtual void empty_cache() = 0;
  // The same for one private pool, if it exists and has been released.
  virtual void empty_pool(PoolId id) = 0;
  // Waits for all the work submitted so far. False if a capture prevents that.
  virtual bool try_synchronize() = 0;
  // One scan for idle pages. Returns the time until the next. Never waits for the device.
  virtual std::chrono::milliseconds release_idle(std::chrono::milliseconds now) = 0;

  // Lets device `peer` access this device's present and future pages.
  virtual void grant_peer_access(int peer) = 0;
  // The limit as a fraction of the device's capacity.
  virtual double get_memory_fraction() = 0;
  virtual void set_limit(Limit limit) = 0;
  // New memory comes from the selected backing. Live blocks are not affected.
  virtual void set_backing(bool expandable_segments, const SegmentOptions& segments) = 0;
  // Only for the options that describe the process.
  virtual void update_options(const std::function<void(Options&)>& update) = 0;
  virtual bool uses_pages() = 0;
  virtual void set_observer(EventObserver observer) = 0;
  // `shared_limit` applies to the heap and other libraries together. `cache` must outlive the heap.
  virtual ExternalMemoryClient& attach_external_cache(ExternalCache& cache,
                                                      std::size_t shared_limit) = 0;

  virtual bool is_initialized() = 0;
  virtual Statistics get_statistics() = 0;
  virtual LifetimeStats get_lifetime_stats() = 0;
  virtual void reset_peak_stats() = 0;
  virtual void reset_accumulated_stats() = 0;
  // The largest request that one free block or new device memory would serve.
  virtual std::size_t get_largest_available_size() = 0;
  virtual MemoryUsage get_memory_usage() = 0;
  virtual std::vector<SegmentInfo> get_segments() = 0;
  // Throws std::logic_error if the heap's blocks, indexes and counters disagree.
  virtual void check_consistency() = 0;
};

}  // namespace snugfit

// Composes the components of one device's heap, and owns the lock that guards them all. The methods
// are defined by topic: allocate.cpp, fixed_addresses.cpp, private_pools.cpp, external_memory.cpp
// and heap_impl.cpp.
#pragma once

#include "allocator/heap.h"
#include "allocator/heap/context_monitor.h"
#include "allocator/heap/slow_path.h"
#include "allocator/release/idle_page_releaser.h"

namespace snugfit {

class HeapImpl final : public Heap, ExternalMemoryClient, CaptureTracker::Listener {
 public:
  HeapImpl(int device, Options options, FreeMemoryCallback free_memory_callback,
           std::shared_ptr<CaptureTracker> captures);
  ~HeapImpl() override;
  HeapImpl(const HeapImpl&) = delete;
  HeapImpl& operator=(const HeapImpl&) = delete;

  // The fast path: no driver call, no host allocation, and no clock.
  [[gnu::flatten]] void* allocate(std::size_t bytes, Stream stream) override {
    mutex_.lock();
    StreamCache* cache = pools_.get_fast_path_cache();
    if (cache != nullptr && cache->stream == stream && bytes - 1 < kMaxRequestSize) [[likely]] {
      const std::size_t size = round_up(bytes, kAlignment);
      Block* block = size <= SizeClassCache::kMaxSize ? cache->size_class_cache.pop(size) : nullptr;
      if (block == nullptr && records_.has_free_record()) {
        block = size <= kMaxSmallSize
                    ? cache->small.allocate_best_fit(size)
                    : cache->large.allocate_best_fit(growth_rounding_.round_size(size));
      }
      if (block != nullptr) [[likely]] {
        void* pointer = register_allocation(block, bytes, 0);
        mutex_.unlock();
        return pointer;
      }
    }
    return allocate_slow_and_unlock(bytes, stream);
  }

  [[gnu::flatten]] std::size_t free(void* pointer) override {
    const auto address = reinterpret_cast<Address>(pointer);
    mutex_.lock();
    Block** link = live_blocks_.find(address);
    Block* block = *link;
    if (block == nullptr || block->flags != 0 || has_slow_frees_) [[unlikely]] {
      const std::size_t size = free_slow(link, address);
      mutex_.unlock();
      return size;
    }
    const std::size_t size = block->size;
    AddressTable::erase(link);
    accounting_.get_counters().on_free_completed(size, block->requested);
    if (size <= SizeClassCache::kMaxSize) {
      block->free_epoch = fences_.get_current_epoch();
      get_owning_cache(block).size_class_cache.push(block);
    } else {
      block->owner->insert_and_coalesce(block, fences_.get_current_epoch());
    }
    mutex_.unlock();
    return size;
  }

  int get_device() const override { return device_index_; }
  bool record_stream(void* pointer, int stream_device, Stream stream) override;
  std::size_t get_allocation_size(void* pointer) override;
  std::optional<AllocationInfo> find_allocation(void* pointer) override;
  std::optional<AllocationInfo> find_containing_allocation(const void* pointer) override;
  void* allocate_untracked(std::size_t bytes, Stream stream) override;
  std::size_t free_untracked(void* pointer, Stream stream) override;

  void allocate_at(void* pointer, std::size_t bytes, Stream stream) override;
  void restore_range(PoolId id, Stream stream, Extent range, std::span<const Extent> runs) override;
  Checkpoint save_checkpoint(PoolId id) override;
  std::vector<Address> restore_checkpoint(const Checkpoint& checkpoint) override;

  void retain_pool(PoolId id, std::optional<CustomSegmentAllocator> custom_allocator) override;
  void begin_pool(PoolId id, StreamFilter filter, bool may_capture) override;
  void end_pool(PoolId id) override;
  void release_pool(PoolId id) override;
  int get_pool_use_count(PoolId id) override;
  std::map<PoolId, StatArray> get_pool_reserved_bytes() override;
  void set_use_on_oom(PoolId id, bool use_on_oom) override;
  void set_no_split(PoolId id) override;
  void begin_capture() override;
  void end_capture() override;
  bool may_be_capturing() const override { return capture_state_.may_be_capturing(); }

  void empty_cache() override;
  void empty_pool(PoolId id) override;
  bool try_synchronize() override;
  std::chrono::milliseconds release_idle(std::chrono::milliseconds now) override;

  void grant_peer_access(int peer) override;
  double get_memory_fraction() override;
  void set_limit(Limit limit) override;
  void set_backing(bool expandable_segments, const SegmentOptions& segments) override;
  void update_options(const std::function<void(Options&)>& update) override;
  bool uses_pages() override;
  void set_observer(EventObserver observer) override;
  ExternalMemoryClient& attach_external_cache(ExternalCache& cache,
                                              std::size_t shared_limit) override;

  bool is_initialized() override;
  Statistics get_statistics() override;
  LifetimeStats get_lifetime_stats() override;
  void reset_peak_stats() override;
  void reset_accumulated_stats() override;
  std::size_t get_largest_available_size() override;
  MemoryUsage get_memory_usage() override;
  std::vector<SegmentInfo> get_segments() override;
  void check_consistency() override;

  void set_free_memory_callback(FreeMemoryCallback callback);
  void disable_after_fork() { mutex_.disable_after_fork(); }

 private:
  // ExternalMemoryClient.
  bool try_reserve_bytes(std::size_t bytes) override;
  void release_bytes(std::size_t bytes) override { accounting_.remove_external_bytes(bytes); }
  std::size_t get_remaining_limit() override { return accounting_.get_remaining_shared_limit(); }
  bool is_lock_contended(std::chrono::milliseconds timeout) override;
  void release_fenced_memory(std::chrono::milliseconds timeout) override;
  void begin_external_capture() override { captures_->begin_external_capture(); }
  void end_external_capture() override { captures_->end_external_capture(); }
  void prepare_for_reset() override;
  void finish_reset(bool has_succeeded) override;
  void add_context(CUctx_st* context) override;
  void remove_context(CUctx_st* context) override;

  void on_captures_changed() override;

  void* register_allocation(Block* block, std::size_t bytes, std::uint8_t flags)
      SNUGFIT_REQUIRES(mutex_) {
    block->requested = bytes;
    block->flags = flags;
    live_blocks_.insert(block);
    accounting_.get_counters().on_allocate(block->size, bytes);
    return reinterpret_cast<void*>(block->address);
  }
  void* register_allocation_slow(Block* block, std::size_t bytes, std::uint8_t flags)
      SNUGFIT_REQUIRES(mutex_);
  void* allocate_slow_and_unlock(std::size_t bytes, Stream stream) SNUGFIT_RELEASE(mutex_);
  void* allocate_slow(HeapLock& lock, std::size_t bytes, Stream stream, std::uint8_t flags)
      SNUGFIT_REQUIRES(mutex_);
  std::size_t free_slow(Block** link, Address address) noexcept SNUGFIT_REQUIRES(mutex_);
  // Without `may_route`, the default pool serves the request even while a scope is open.
  StreamCache& select_cache(Stream stream, bool may_route) SNUGFIT_REQUIRES(mutex_);
  // Grows the address table to match the number of Block records.
  void reserve_address_table() SNUGFIT_REQUIRES(mutex_) {
    live_blocks_.reserve(records_.get_capacity());
  }
  [[noreturn]] void throw_out_of_memory(std::size_t bytes, bool custom_allocator_failed = false)
      SNUGFIT_REQUIRES(mutex_);

  void retain_context() SNUGFIT_REQUIRES(mutex_);
  // Also finds out, on first use, whether virtual memory works.
  void initialize() SNUGFIT_REQUIRES(mutex_);
  // Retains the context, and without hooks looks for a reset and for other contexts.
  void refresh_contexts() SNUGFIT_REQUIRES(mutex_);
  void apply_limit() SNUGFIT_REQUIRES(mutex_);
  void update_slow_frees() SNUGFIT_REQUIRES(mutex_) {
    has_slow_frees_ = accounting_.has_observer() || context_monitor_.has_lost_blocks();
  }
  void release_idle_memory(HeapLock& lock, std::optional<PoolId> only_pool)
      SNUGFIT_REQUIRES(mutex_);
  MemoryUsage compute_memory_usage() const SNUGFIT_REQUIRES(mutex_);

  // What the fast path uses comes first, to share cache lines.
  SpinLock mutex_;
  bool has_slow_frees_ SNUGFIT_GUARDED_BY(mutex_) = false;
  GrowthRounding growth_rounding_ SNUGFIT_GUARDED_BY(mutex_);
  BlockRecordPool records_ SNUGFIT_GUARDED_BY(mutex_);
  AddressTable live_blocks_ SNUGFIT_GUARDED_BY(mutex_);
  HeapAccounting accounting_;  // Guarded by `mutex_`, except where its methods say otherwise.

  const int device_index_;
  const std::shared_ptr<CaptureTracker> captures_;
  Options options_ SNUGFIT_GUARDED_BY(mutex_);
  FreeMemoryCallback free_memory_callback_ SNUGFIT_GUARDED_BY(mutex_);
  driver::Device device_ SNUGFIT_GUARDED_BY(mutex_);
  CaptureState capture_state_;
  int announced_capture_count_ SNUGFIT_GUARDED_BY(mutex_) = 0;
  bool is_recording_references_ SNUGFIT_GUARDED_BY(mutex_) = false;

  // Each component depends only on those before it.
  FenceTracker fences_ SNUGFIT_GUARDED_BY(mutex_);
  PoolFactory pool_factory_ SNUGFIT_GUARDED_BY(mutex_);
  PoolRegistry pools_ SNUGFIT_GUARDED_BY(mutex_);
  GraphReferences references_ SNUGFIT_GUARDED_BY(mutex_);
  BlockRecycler recycler_ SNUGFIT_GUARDED_BY(mutex_);
  CrossStreamReuse cross_stream_reuse_ SNUGFIT_GUARDED_BY(mutex_);
  PageQuarantine quarantine_ SNUGFIT_GUARDED_BY(mutex_);
  ReleaseQueue releases_ SNUGFIT_GUARDED_BY(mutex_);
  Reclaimer reclaimer_ SNUGFIT_GUARDED_BY(mutex_);
  IdlePageReleaser idle_releaser_ SNUGFIT_GUARDED_BY(mutex_);
  ExternalCacheReleaser external_cache_ SNUGFIT_GUARDED_BY(mutex_);
  Remapper remapper_ SNUGFIT_GUARDED_BY(mutex_);
  HostSpiller spiller_ SNUGFIT_GUARDED_BY(mutex_);
  ContextMonitor context_monitor_ SNUGFIT_GUARDED_BY(mutex_);
  const SlowPathAllocator::Dependencies slow_path_dependencies_;
};

}  // namespace snugfit

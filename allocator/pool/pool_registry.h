// Owns a heap's pools, and routes each request to a pool and a stream cache.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "allocator/pool/pool_factory.h"
#include "allocator/sync/capture_tracker.h"
#include "allocator/sync/fence_tracker.h"

namespace snugfit {

class PoolRegistry {
 public:
  PoolRegistry(PoolFactory& factory, CaptureTracker& captures, const FenceTracker& fences)
      : factory_(factory), captures_(captures), fences_(fences) {}

  // The cache that the fast path may use, or null. It is null after any call that routes a request,
  // opens a scope or creates a cache.
  StreamCache* get_fast_path_cache() const { return fast_path_cache_; }
  // Does nothing unless `cache` is in the default page pool and every request goes to that pool.
  void try_enable_fast_path(StreamCache& cache);
  void disable_fast_path() { fast_path_cache_ = nullptr; }

  // The pool of the newest scope whose filter accepts `stream`, or else the default pool.
  Pool& select_pool(Stream stream);
  // Of the current backing. Creates it on first use.
  Pool& select_default_pool();
  StreamCache& get_or_create_cache(Pool& pool, Stream stream);
  // Call it after Options::expandable_segments or Options::segments has changed.
  void apply_backing_options(const SegmentOptions& options);

  // Each is null until it is first used.
  PagePool* get_default_page_pool() const { return page_pool_.get(); }
  SegmentPool* get_default_segment_pool() const { return segment_pool_.get(); }
  PagePool* get_host_pool() const { return host_pool_.get(); }
  // Null if the driver has no host pages.
  PagePool* get_or_create_host_pool();
  // Whether no request will be routed to `pool` again.
  bool is_unused(const Pool& pool) const;

  template <typename Visitor>
  void for_each_pool(Visitor&& visit) const {
    for (Pool* pool :
         std::initializer_list<Pool*>{page_pool_.get(), segment_pool_.get(), host_pool_.get()}) {
      if (pool != nullptr) visit(*pool);
    }
    for (const auto& [id, pool] : private_pools_) visit(*pool);
  }

  // Private pools. Each method that takes the id of an existing pool throws UsageError if there is
  // none, except find_private_pool().
  Pool* find_private_pool(PoolId id) const;
  Pool& get_private_pool(PoolId id) const;
  // Creates the pool if necessary, and increments its use count.
  void retain_pool(PoolId id, std::optional<CustomSegmentAllocator> custom_allocator);
  // The same, and routes the streams that `filter` accepts to the pool until end_scope().
  void begin_scope(PoolId id, StreamFilter filter, bool may_capture);
  void end_scope(PoolId id);
  // Returns whether the use count has reached zero.
  bool release_pool(PoolId id);
  bool has_scopes() const { return !scopes_.empty(); }
  bool has_capture_scope(PoolId id) const;
  void set_no_split(PoolId id);
  // Replaces an unused segment pool with a page pool, if its options allow pages.
  void prefer_pages(PoolId id);
  // A released pool that has no memory and no pinned cache, or null. The caller destroys it without
  // the lock, since its custom allocator may take other locks.
  std::unique_ptr<Pool> extract_unused_pool();
  // Of each private pool, destroyed ones included.
  std::map<PoolId, StatArray>& get_pool_reserved_bytes();

 private:
  struct Scope {
    PoolId id;
    StreamFilter filter;
    bool may_capture;
  };

  Pool& get_or_create_private_pool(PoolId id,
                                   std::optional<CustomSegmentAllocator> custom_allocator);
  void update_backing(PoolId id);
  // Only for a pool that has not been used.
  void replace_pool(std::unique_ptr<Pool> pool);
  void set_usage(Pool& pool, int use_count, bool has_served_capture);
  void remove_scope(std::vector<Scope>::iterator scope);
  void update_pool_stats(const Pool& pool);

  StreamCache* fast_path_cache_ = nullptr;
  PoolFactory& factory_;
  CaptureTracker& captures_;
  const FenceTracker& fences_;
  std::unique_ptr<PagePool> page_pool_;
  std::unique_ptr<SegmentPool> segment_pool_;
  std::unique_ptr<PagePool> host_pool_;
  std::map<PoolId, std::unique_ptr<Pool>> private_pools_;
  std::vector<Scope> scopes_;
  std::map<PoolId, StatArray> pool_reserved_bytes_;
};

}  // namespace snugfit

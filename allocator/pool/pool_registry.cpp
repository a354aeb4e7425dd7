#include "allocator/pool/pool_registry.h"

#include <algorithm>
#include <format>
#include <mutex>
#include <ranges>

#include "allocator/common/errors.h"
#include "allocator/common/log.h"

namespace snugfit {

void PoolRegistry::try_enable_fast_path(StreamCache& cache) {
  if (&cache.pool == page_pool_.get() && factory_.uses_pages() && !has_scopes()) {
    fast_path_cache_ = &cache;
  }
}

Pool& PoolRegistry::select_pool(Stream stream) {
  for (const Scope& scope : scopes_ | std::views::reverse) {
    if (scope.filter(stream)) return get_private_pool(scope.id);
  }
  return select_default_pool();
}

Pool& PoolRegistry::select_default_pool() {
  disable_fast_path();
  if (factory_.check_segment_requirement() && page_pool_) {
    page_pool_->usage.release_epoch = fences_.get_current_epoch();
  }
  if (factory_.uses_pages()) {
    if (!page_pool_) page_pool_ = factory_.create_page_pool(PoolRole::kDefault, {});
    return *page_pool_;
  }
  if (!segment_pool_) segment_pool_ = factory_.create_segment_pool(PoolRole::kDefault, {});
  return *segment_pool_;
}

StreamCache& PoolRegistry::get_or_create_cache(Pool& pool, Stream stream) {
  disable_fast_path();
  return pool.get_or_create_cache(stream);
}

void PoolRegistry::apply_backing_options(const SegmentOptions& options) {
  disable_fast_path();
  if (segment_pool_) segment_pool_->get_backing().set_options(options);
  if (page_pool_ && !factory_.uses_pages())
    page_pool_->usage.release_epoch = fences_.get_current_epoch();
}

PagePool* PoolRegistry::get_or_create_host_pool() {
  if (!host_pool_) host_pool_ = factory_.create_host_pool();
  return host_pool_.get();
}

bool PoolRegistry::is_unused(const Pool& pool) const {
  return pool.get_role() == PoolRole::kPrivate
             ? !pool.is_retained()
             : &pool == page_pool_.get() && !factory_.uses_pages();
}

Pool* PoolRegistry::find_private_pool(PoolId id) const {
  const auto entry = private_pools_.find(id);
  return entry != private_pools_.end() ? entry->second.get() : nullptr;
}

Pool& PoolRegistry::get_private_pool(PoolId id) const {
  Pool* pool = find_private_pool(id);
  if (pool == nullptr) throw UsageError(std::format("snugfit: there is no memory pool {}", id));
  return *pool;
}

Pool& PoolRegistry::get_or_create_private_pool(
    PoolId id, std::optional<CustomSegmentAllocator> custom_allocator) {
  if (id == PoolId{}) throw UsageError("snugfit: (0, 0) is the default memory pool");
  if (!private_pools_.contains(id)) {
    std::unique_ptr<Pool> pool;
    if (!custom_allocator && factory_.uses_pages_for_private_pools()) {
      pool = factory_.create_page_pool(PoolRole::kPrivate, id);
    } else {
      pool = factory_.create_segment_pool(PoolRole::kPrivate, id, std::move(custom_allocator));
    }
    pool_reserved_bytes_.try_emplace(id);
    private_pools_.emplace(id, std::move(pool));
  }
  Pool& pool = get_private_pool(id);
  if (!pool.is_retained()) update_pool_stats(pool);
  return pool;
}

void PoolRegistry::retain_pool(PoolId id, std::optional<CustomSegmentAllocator> custom_allocator) {
  Pool& pool = get_or_create_private_pool(id, std::move(custom_allocator));
  set_usage(pool, pool.usage.use_count + 1, pool.usage.has_served_capture);
}

void PoolRegistry::begin_scope(PoolId id, StreamFilter filter, bool may_capture) {
  disable_fast_path();
  get_or_create_private_pool(id, {});
  update_backing(id);
  scopes_.push_back({id, std::move(filter), may_capture});
  if (may_capture) captures_.add_announced_captures(+1);
  Pool& pool = get_private_pool(id);
  set_usage(pool, pool.usage.use_count + 1, pool.usage.has_served_capture || may_capture);
}

void PoolRegistry::end_scope(PoolId id) {
  const auto newest = std::ranges::find_last(scopes_, id, &Scope::id);
  if (newest.empty()) {
    throw UsageError(std::format("snugfit: not currently recording to memory pool {}", id));
  }
  remove_scope(newest.begin());
}

bool PoolRegistry::has_capture_scope(PoolId id) const {
  return std::ranges::any_of(
      scopes_, [&](const Scope& scope) { return scope.id == id && scope.may_capture; });
}

void PoolRegistry::remove_scope(std::vector<Scope>::iterator scope) {
  if (scope->may_capture) captures_.add_announced_captures(-1);
  scopes_.erase(scope);
}

bool PoolRegistry::release_pool(PoolId id) {
  Pool& pool = get_private_pool(id);
  if (!pool.is_retained()) {
    throw UsageError("snugfit: a memory pool was released more often than retained");
  }
  if (pool.usage.use_count == 1) update_pool_stats(pool);
  pool.usage.release_epoch = fences_.get_current_epoch();
  set_usage(pool, pool.usage.use_count - 1, pool.usage.has_served_capture);
  if (pool.is_retained()) return false;
  // A capture that failed may never have ended its scope.
  while (std::ranges::contains(scopes_, id, &Scope::id)) end_scope(id);
  return true;
}

void PoolRegistry::set_usage(Pool& pool, int use_count, bool has_served_capture) {
  const bool had_graphs = pool.usage.use_count > 0 && pool.usage.has_served_capture;
  const bool has_graphs = use_count > 0 && has_served_capture;
  pool.usage.use_count = use_count;
  pool.usage.has_served_capture = has_served_capture;
  captures_.add_graph_pools(static_cast<int>(has_graphs) - static_cast<int>(had_graphs));
}

// The program may have changed expandable_segments since the pool was created.
void PoolRegistry::update_backing(PoolId id) {
  if (factory_.uses_pages_for_private_pools()) return prefer_pages(id);
  const Pool& pool = get_private_pool(id);
  if (!pool.is_paged() || factory_.uses_pages()) return;
  if (pool.get_stream_count() == 0) {
    return replace_pool(factory_.create_segment_pool(PoolRole::kPrivate, id));
  }
  static std::once_flag warning_flag;
  std::call_once(warning_flag, log, LogLevel::kWarning,
                 "a graph pool or MemPool that was used before expandable_segments was turned off "
                 "goes on using pages; for cudaMalloc memory, use a new pool");
}

void PoolRegistry::prefer_pages(PoolId id) {
  const SegmentPool* pool = get_private_pool(id).as_segment_pool();
  if (pool == nullptr || pool->get_stream_count() > 0 ||
      pool->get_backing().has_custom_allocator() || !pool->get_backing().may_split() ||
      !factory_.get_page_kind() || !factory_.uses_pages()) {
    return;
  }
  replace_pool(factory_.create_page_pool(PoolRole::kPrivate, id));
}

void PoolRegistry::set_no_split(PoolId id) {
  // The caller expects a segment for each block, which pages cannot provide.
  if (const Pool& pool = get_private_pool(id); pool.is_paged()) {
    if (pool.get_stream_count() > 0)
      throw UsageError("snugfit: no_split cannot be set on a page pool that has been used");
    replace_pool(factory_.create_segment_pool(PoolRole::kPrivate, id));
  }
  get_private_pool(id).as_segment_pool()->get_backing().set_no_split();
}

void PoolRegistry::replace_pool(std::unique_ptr<Pool> pool) {
  std::unique_ptr<Pool>& entry = private_pools_.at(pool->get_id());
  pool->usage = entry->usage;
  entry = std::move(pool);
}

std::unique_ptr<Pool> PoolRegistry::extract_unused_pool() {
  for (auto& [id, pool] : private_pools_) {
    if (pool->is_retained() || pool->get_reserved_bytes() > 0) continue;
    bool is_pinned = false;
    pool->for_each_cache([&](const StreamCache& cache) { is_pinned |= cache.pin_count > 0; });
    if (is_pinned) continue;
    update_pool_stats(*pool);
    return std::move(private_pools_.extract(id).mapped());
  }
  return nullptr;
}

// A pool only grows while it is retained and only shrinks afterwards, so its peak is exact if this
// runs at each transition.
void PoolRegistry::update_pool_stats(const Pool& pool) {
  const auto small_bytes = static_cast<std::int64_t>(pool.get_small_segment_bytes());
  const auto large_bytes = static_cast<std::int64_t>(pool.get_reserved_bytes()) - small_bytes;
  StatArray& stats = pool_reserved_bytes_.at(pool.get_id());
  stats.update(kSmall, small_bytes - stats[kSmall].current);
  stats.update(kLarge, large_bytes - stats[kLarge].current);
}

std::map<PoolId, StatArray>& PoolRegistry::get_pool_reserved_bytes() {
  for (const auto& [id, pool] : private_pools_) update_pool_stats(*pool);
  return pool_reserved_bytes_;
}

}  // namespace snugfit

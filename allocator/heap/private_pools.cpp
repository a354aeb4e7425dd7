// The pools of graphs and MemPools, and the captures that PyTorch announces.
#include "allocator/heap/heap_impl.h"

namespace snugfit {

void HeapImpl::retain_pool(PoolId id, std::optional<CustomSegmentAllocator> custom_allocator) {
  {
    const HeapLock lock(mutex_);
    if (pools_.find_private_pool(id) == nullptr && id != PoolId{}) initialize();
    pools_.retain_pool(id, std::move(custom_allocator));
    // Notifying takes every heap's lock, and is needed only if a released graph pool is in use
    // again.
    const PoolUsage& usage = pools_.get_private_pool(id).usage;
    if (usage.use_count > 1 || !usage.has_served_capture) return;
  }
  captures_->notify_listeners();
}

void HeapImpl::begin_pool(PoolId id, StreamFilter filter, bool may_capture) {
  {
    const HeapLock lock(mutex_);
    if (pools_.find_private_pool(id) == nullptr && id != PoolId{}) initialize();
    pools_.begin_scope(id, std::move(filter), may_capture);
  }
  captures_->notify_listeners();
}

void HeapImpl::end_pool(PoolId id) {
  {
    const HeapLock lock(mutex_);
    pools_.end_scope(id);
    if (!pools_.has_capture_scope(id)) recycler_.on_capture_end(id);
  }
  captures_->notify_listeners();
}

void HeapImpl::release_pool(PoolId id) {
  {
    HeapLock lock(mutex_);
    if (!pools_.release_pool(id)) return;
    reclaimer_.destroy_unused_pools(lock);
  }
  captures_->notify_listeners();
}

int HeapImpl::get_pool_use_count(PoolId id) {
  const HeapLock lock(mutex_);
  const Pool* pool = pools_.find_private_pool(id);
  return pool != nullptr ? pool->usage.use_count : 0;
}

std::map<PoolId, StatArray> HeapImpl::get_pool_reserved_bytes() {
  const HeapReadLock lock(mutex_);
  return pools_.get_pool_reserved_bytes();
}

void HeapImpl::set_use_on_oom(PoolId id, bool use_on_oom) {
  const HeapLock lock(mutex_);
  if (Pool* pool = use_on_oom ? &pools_.get_private_pool(id) : pools_.find_private_pool(id)) {
    pool->usage.use_on_oom = use_on_oom;
  }
}

void HeapImpl::set_no_split(PoolId id) {
  const HeapLock lock(mutex_);
  pools_.set_no_split(id);
}

void HeapImpl::begin_capture() {
  {
    const HeapLock lock(mutex_);
    ++announced_capture_count_;
    captures_->add_announced_captures(+1);
  }
  captures_->notify_listeners();
}

void HeapImpl::end_capture() {
  {
    const HeapLock lock(mutex_);
    if (announced_capture_count_ == 0) return;
    --announced_capture_count_;
    captures_->add_announced_captures(-1);
  }
  captures_->notify_listeners();
}

// When a capture begins, every live block becomes one that its graph may reference.
void HeapImpl::on_captures_changed() {
  const HeapLock lock(mutex_);
  const bool is_capture_open = captures_->is_capture_open();
  references_.clear_if_expired(fences_);
  references_.set_has_graphs(is_capture_open || captures_->may_have_graphs(),
                             fences_.get_current_epoch());
  if (std::exchange(is_recording_references_, is_capture_open) || !is_capture_open) return;
  pools_.disable_fast_path();
  references_.add_all(live_blocks_);
}

}  // namespace snugfit

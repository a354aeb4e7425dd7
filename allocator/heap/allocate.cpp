// The allocations and frees that the fast path does not handle, and queries on live blocks.
#include <algorithm>
#include <bit>

#include "allocator/heap/heap_impl.h"

namespace snugfit {
namespace {

// Rounds `bytes` up as the roundup_power2_divisions setting specifies.
std::size_t round_request(std::size_t bytes, const std::vector<RoundingRange>& ranges) {
  const std::size_t size = round_up(bytes, kAlignment);
  const auto next = std::ranges::upper_bound(ranges, size, {}, &RoundingRange::from_bytes);
  if (next == ranges.begin() || std::prev(next)->divisions <= 1) return size;
  return round_up(size, std::max(kAlignment, std::bit_floor(size) / std::prev(next)->divisions));
}

std::optional<Heap::AllocationInfo> describe_block(const Block* block) {
  if (block == nullptr) return std::nullopt;
  const StreamCache& cache = get_owning_cache(block);
  return {{block->extent(), block->requested, cache.stream, cache.pool.get_id(),
           cache.pool.find_segment(block->address)}};
}

}  // namespace

[[gnu::noinline]] void* HeapImpl::allocate_slow_and_unlock(std::size_t bytes, Stream stream) {
  HeapLock lock(mutex_, std::adopt_lock);
  return allocate_slow(lock, bytes, stream, 0);
}

void* HeapImpl::allocate_slow(HeapLock& lock, std::size_t bytes, Stream stream,
                              std::uint8_t flags) {
  if (bytes == 0) return nullptr;
  if (bytes > kMaxRequestSize) throw_out_of_memory(bytes);
  // On a full device, creating the context, the probe and even a query can run out of memory.
  try {
    refresh_contexts();
    StreamCache& cache = select_cache(stream, /*may_route=*/(flags & kNeedsFence) == 0);
    Pool& pool = cache.pool;
    const ScopedCachePin pin(cache);
    cross_stream_reuse_.on_request(cache);
    if (cache.deferred_block_count > 0) recycler_.poll_with_backoff(cache);

    const std::size_t size = round_request(bytes, options_.segments.rounding);
    if (!options_.segments.rounding.empty()) growth_rounding_.reset();
    records_.reserve(1);
    reserve_address_table();
    const bool is_default_page_pool = &pool == pools_.get_default_page_pool();
    Block* block =
        pool.try_allocate(cache, is_default_page_pool ? growth_rounding_.round_size(size) : size);
    if (block == nullptr)
      block = SlowPathAllocator(slow_path_dependencies_, lock, cache, size).allocate();
    if (block == nullptr) {
      const SegmentPool* segment_pool = pool.as_segment_pool();
      throw_out_of_memory(
          bytes, segment_pool != nullptr && segment_pool->get_backing().has_custom_allocator());
    }

    if (const bool is_remapped = block->prev == nullptr; is_remapped) {
      block->owner = &cache.large;
      ++cache.pin_count;
      flags |= kRemapped;
    }
    if (cache.deferred_block_count == 0 && !has_slow_frees_ && !is_recording_references_ &&
        options_.segments.rounding.empty()) {
      pools_.try_enable_fast_path(cache);
    }
    return register_allocation_slow(block, bytes, flags);
  } catch (const DriverOutOfMemoryError&) {
    throw_out_of_memory(bytes);
  }
}

void* HeapImpl::register_allocation_slow(Block* block, std::size_t bytes, std::uint8_t flags) {
  const StreamCache& cache = get_owning_cache(block);
  const Pool& pool = cache.pool;
  flags |= pool.get_block_flags(block);
  if ((flags & kOversize) != 0) accounting_.get_counters().statistics.oversize_blocks.update(+1);
  if (is_recording_references_ && !pool.usage.has_served_capture) references_.add(block);
  accounting_.emit_event(
      {HeapEvent::kAllocate, block->address, bytes, cache.stream, pool.get_id()});
  return register_allocation(block, bytes, flags);
}

StreamCache& HeapImpl::select_cache(Stream stream, bool may_route) {
  initialize();
  Pool& pool = may_route ? pools_.select_pool(stream) : pools_.select_default_pool();
  if (pool.get_role() == PoolRole::kDefault) spiller_.check_support(pool);
  return pools_.get_or_create_cache(pool, stream);
}

// If a new block has the address of a lost one, the first free applies to the lost one, so that the
// new one is never freed early.
[[gnu::noinline]] std::size_t HeapImpl::free_slow(Block** link, Address address) noexcept {
  if (const std::optional<std::size_t> lost_size = context_monitor_.remove_lost_block(address)) {
    update_slow_frees();
    return *lost_size;
  }
  Block* block = *link;
  if (block == nullptr) return 0;
  const std::size_t size = block->size;
  const StreamCache* cache = &get_owning_cache(block);
  AddressTable::erase(link);
  const bool is_deferred = recycler_.free_block(block);
  // Only the slow path polls deferred blocks.
  if (is_deferred && cache == pools_.get_fast_path_cache()) pools_.disable_fast_path();
  return size;
}

void* HeapImpl::allocate_untracked(std::size_t bytes, Stream stream) {
  HeapLock lock(mutex_);
  recycler_.set_has_untracked_callers();
  try {
    retain_context();
  } catch (const DriverOutOfMemoryError&) {
    throw_out_of_memory(bytes);
  }
  const bool is_captured = device_.may_be_capturing(stream);
  return allocate_slow(lock, bytes, stream, is_captured ? kNeedsFence | kNeverReuse : kNeedsFence);
}

std::size_t HeapImpl::free_untracked(void* pointer, Stream stream) {
  const HeapLock lock(mutex_);
  const auto address = reinterpret_cast<Address>(pointer);
  Block** link = live_blocks_.find(address);
  if (Block* block = *link) {
    block->flags |= kNeedsFence;
    try {
      retain_context();
      if (device_.may_be_capturing(stream)) block->flags |= kNeverReuse;
    } catch (const DriverError&) {
      block->flags |= kNeverReuse;  // A free must not fail, even after the driver has shut down.
    }
  }
  return free_slow(link, address);
}

bool HeapImpl::record_stream(void* pointer, int stream_device, Stream stream) {
  const HeapLock lock(mutex_);
  Block* block = *live_blocks_.find(reinterpret_cast<Address>(pointer));
  if (block == nullptr) return false;
  if (stream != get_owning_cache(block).stream || stream_device != device_index_) {
    recycler_.get_deferred_queue().add_stream_use(block, stream_device, stream);
  }
  return true;
}

std::size_t HeapImpl::get_allocation_size(void* pointer) {
  const HeapLock lock(mutex_);
  const Block* block = *live_blocks_.find(reinterpret_cast<Address>(pointer));
  return block != nullptr ? block->size : 0;
}

std::optional<Heap::AllocationInfo> HeapImpl::find_allocation(void* pointer) {
  const HeapLock lock(mutex_);
  return describe_block(*live_blocks_.find(reinterpret_cast<Address>(pointer)));
}

std::optional<Heap::AllocationInfo> HeapImpl::find_containing_allocation(const void* pointer) {
  const HeapLock lock(mutex_);
  const auto address = reinterpret_cast<Address>(pointer);
  const Block* found = *live_blocks_.find(address);
  if (found != nullptr) return describe_block(found);
  live_blocks_.for_each([&](const Block* block) {
    if (block->extent().contains({address, address + 1})) found = block;
  });
  return describe_block(found);
}

void HeapImpl::throw_out_of_memory(std::size_t bytes, bool custom_allocator_failed) {
  ++accounting_.get_counters().statistics.oom_count;
  ++accounting_.get_counters().lifetime.oom_count;
  MemoryUsage usage = compute_memory_usage();
  usage.custom_allocator_failed = custom_allocator_failed;
  throw OutOfMemoryError(device_index_, bytes, usage);
}

}  // namespace snugfit

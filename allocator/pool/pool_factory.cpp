#include "allocator/pool/pool_factory.h"

#include <algorithm>
#include <format>

#include "allocator/common/internal_allocation.h"
#include "allocator/common/log.h"

namespace snugfit {
namespace {

SegmentSource make_custom_source(CustomSegmentAllocator custom_allocator) {
  const auto allocate = [call = std::move(custom_allocator.allocate)](std::size_t bytes) {
    const ScopedInternalAllocation marker;
    return reinterpret_cast<Address>(call(bytes));
  };
  const auto free = [call = std::move(custom_allocator.free)](Address address) {
    try {
      call(reinterpret_cast<void*>(address));
    } catch (const std::exception& error) {
      log(LogLevel::kError, error.what());  // A retry might free the segment twice.
    }
    return true;
  };
  return {allocate, free, /*is_custom=*/true};
}

SegmentSource make_interposable_source(const Options& options, const driver::Device& device) {
  const auto allocate = [&device, call = options.allocate_segment](std::size_t bytes) {
    const driver::ContextGuard scope(device);
    const ScopedInternalAllocation marker;
    return reinterpret_cast<Address>(call(bytes));
  };
  const auto free = [call = options.free_segment](Address address) {
    const ScopedInternalAllocation marker;
    return call(reinterpret_cast<void*>(address));
  };
  return {allocate, free};
}

}  // namespace

PoolFactory::PoolFactory(const Options& options, const driver::Device& device,
                         BlockRecordPool& records, HeapAccounting& accounting)
    : options_(options),
      accounting_(accounting),
      accessing_devices_{device.get_ordinal()},
      context_{device, records, accessing_devices_} {}

void PoolFactory::probe_virtual_memory() {
  if (is_probed_ || !options_.expandable_segments) return;
  const driver::ContextGuard scope(context_.device);
  page_kind_ = driver::probe_device_pages(context_.device);
  // cudaDeviceEnablePeerAccess does not cover pages, and without hooks the heap cannot see the
  // call.
  if (page_kind_ && !options_.has_hooks) {
    for (const int peer : driver::probe_peers(*page_kind_)) {
      if (!std::ranges::contains(accessing_devices_, peer)) accessing_devices_.push_back(peer);
    }
  }
  is_probed_ = true;
  if (page_kind_) return;
  log(LogLevel::kWarning,
      std::format("CUDA virtual memory does not work on GPU {}, so snugfit uses "
                  "cudaMalloc segments, which waste more memory",
                  context_.device.get_ordinal()));
}

bool PoolFactory::check_segment_requirement() {
  if (!uses_pages() || options_.segments.is_expandable_explicit || !options_.requires_segments) {
    return false;
  }
  return are_segments_required_ = options_.requires_segments();
}

std::unique_ptr<PagePool> PoolFactory::create_page_pool(PoolRole role, PoolId id) {
  AliasCache* aliases = role == PoolRole::kDefault ? &aliases_ : nullptr;
  return std::make_unique<PagePool>(context_, accounting_, role, id, page_kind_.value(), aliases);
}

std::unique_ptr<PagePool> PoolFactory::create_host_pool() {
  const driver::ContextGuard scope(context_.device);
  const std::optional<driver::PageKind> kind = driver::probe_host_pages(context_.device);
  if (!kind) return nullptr;
  return std::make_unique<PagePool>(context_, accounting_, PoolRole::kHost, PoolId{}, *kind,
                                    &aliases_);
}

std::unique_ptr<SegmentPool> PoolFactory::create_segment_pool(
    PoolRole role, PoolId id, std::optional<CustomSegmentAllocator> custom_allocator) {
  SegmentSource source = custom_allocator ? make_custom_source(*std::move(custom_allocator))
                         : options_.allocate_segment
                             ? make_interposable_source(options_, context_.device)
                             : make_driver_segment_source(context_.device);
  return std::make_unique<SegmentPool>(context_, accounting_, role, id, std::move(source),
                                       options_.segments);
}

}  // namespace snugfit

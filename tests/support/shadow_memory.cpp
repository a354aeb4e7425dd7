#include "tests/support/shadow_memory.h"

#include <algorithm>

namespace snugfit::test {
namespace {

// The simulator's handle for a page is its physical address. A segment has only one address.
std::uint64_t get_physical_page(Address mapping) {
  constexpr std::uint64_t kSegmentBit = std::uint64_t{1} << 63;
  if (snugfit_sim_counters().live_handles == 0) return mapping | kSegmentBit;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  CUmemGenericAllocationHandle handle = 0;
  check_cuda(cuThreadExchangeStreamCaptureMode(&mode));
  const bool is_page = cuMemRetainAllocationHandle(&handle, to_pointer(mapping)) == CUDA_SUCCESS;
  if (is_page) check_cuda(cuMemRelease(handle));
  check_cuda(cuThreadExchangeStreamCaptureMode(&mode));
  return is_page ? handle : mapping | kSegmentBit;
}

std::uint64_t& get_first_word(Extent extent) {
  return *static_cast<std::uint64_t*>(to_pointer(extent.begin));
}
std::uint64_t& get_last_word(Extent extent) {
  return static_cast<std::uint64_t*>(to_pointer(extent.end))[-1];
}

}  // namespace

const std::vector<ShadowMemory::PageSlice>& ShadowMemory::find_page_slices(Extent addresses) {
  slices_.clear();
  for (Address address = addresses.begin; address < addresses.end;
       address = slices_.back().addresses.end) {
    CUdeviceptr mapping = 0;
    std::size_t bytes = 0;
    check_condition(cuMemGetAddressRange(&mapping, &bytes, address) == CUDA_SUCCESS,
                    "memory in use is not mapped");
    const Address end = std::min<Address>(addresses.end, mapping + bytes);
    const std::uint64_t page = get_physical_page(mapping);
    slices_.push_back({{address, end}, page, {page + (address - mapping), page + (end - mapping)}});
  }
  return slices_;
}

ShadowMemory::Allocation ShadowMemory::add_allocation(Extent addresses,
                                                      std::uint64_t retaining_pool) {
  Allocation allocation{addresses, {}, ++last_stamp_};
  for (const PageSlice& slice : find_page_slices(addresses)) {
    const auto after = live_physical_extents_.lower_bound(slice.physical.end);
    check_condition(
        after == live_physical_extents_.begin() || std::prev(after)->second <= slice.physical.begin,
        "two live blocks share physical bytes");
    live_physical_extents_.emplace_hint(after, slice.physical.begin, slice.physical.end);
    allocation.physical.push_back(slice.physical);
    if (retaining_pool != 0)
      retained_pages_.try_emplace(slice.page, RetainedPage{retaining_pool, slice.addresses.begin});
    const auto retained = retained_pages_.find(slice.page);
    check_condition(retained == retained_pages_.end() || retained->second.pool == retaining_pool,
                    "a page that a private pool retains was allocated from another pool");
    if (has_real_bytes_) {
      get_first_word(slice.addresses) = get_last_word(slice.addresses) = allocation.stamp;
    }
  }
  return allocation;
}

void ShadowMemory::verify_allocation(const Allocation& allocation) {
  const std::vector<PageSlice>& slices = find_page_slices(allocation.addresses);
  check_condition(std::ranges::equal(slices, allocation.physical, {}, &PageSlice::physical),
                  "the physical pages of a live block changed");
  if (!has_real_bytes_) return;
  for (const PageSlice& slice : slices) {
    check_condition(get_first_word(slice.addresses) == allocation.stamp &&
                        get_last_word(slice.addresses) == allocation.stamp,
                    "a live block's bytes changed");
  }
}

void ShadowMemory::remove_allocation(const Allocation& allocation) {
  verify_allocation(allocation);
  for (const Extent extent : allocation.physical) live_physical_extents_.erase(extent.begin);
  for (Reference& reference : references_) {
    reference.is_freed |= reference.allocation.stamp == allocation.stamp;
  }
}

void ShadowMemory::add_reference(const Allocation& allocation, int device, Stream stream,
                                 std::uint64_t graph_pool) {
  references_.push_back({allocation, device, stream, graph_pool});
}

void ShadowMemory::verify_owner(const Allocation& allocation, Stream stream) const {
  for (const Reference& reference : references_) {
    if (!reference.is_freed || reference.stream == stream) continue;
    for (const Extent referenced : reference.allocation.physical) {
      const auto overlaps = [&](Extent extent) { return extent.overlaps(referenced); };
      check_condition(std::ranges::none_of(allocation.physical, overlaps),
                      "memory that a graph references was given to another stream");
    }
  }
}

void ShadowMemory::verify_references() {
  for (const Reference& reference : references_) {
    if (!reference.is_freed) continue;
    check_condition(std::ranges::equal(find_page_slices(reference.allocation.addresses),
                                       reference.allocation.physical, {}, &PageSlice::physical),
                    "an address that a graph references has other physical bytes");
  }
}

void ShadowMemory::remove_freed_references(int device) {
  std::erase_if(references_, [&](const Reference& reference) {
    return reference.is_freed && reference.device == device;
  });
}

std::size_t ShadowMemory::count_freed_references() const {
  return static_cast<std::size_t>(std::ranges::count_if(references_, &Reference::is_freed));
}

void ShadowMemory::verify_retained_pages() {
  for (const auto& [page, retained] : retained_pages_) {
    check_condition(
        find_page_slices({retained.mapped_address, retained.mapped_address + 1}).front().page ==
            page,
        "a page that a private pool retains was unmapped or replaced");
  }
}

void ShadowMemory::release_pool_pages(std::uint64_t pool) {
  std::erase_if(references_,
                [&](const Reference& reference) { return reference.graph_pool == pool; });
  std::erase_if(retained_pages_, [&](const auto& entry) { return entry.second.pool == pool; });
}

}  // namespace snugfit::test

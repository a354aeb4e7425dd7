#include "env/preload/service/paged_block_finder.h"

#include <cuda.h>

#include <array>
#include <format>

#include "allocator/common/log.h"

namespace snugfit::preload {
namespace {

constexpr std::chrono::seconds kHeapLockTimeout{10};

// The core calls the driver directly, so none of its mappings are here.
struct ExternalMappings {
  std::mutex mutex;
  std::map<Address, Address> end_by_begin;
};

// Never destroyed: programs unmap memory during static destruction.
ExternalMappings& get_external_mappings() {
  static auto* const instance = new ExternalMappings;
  return *instance;
}

bool is_in_external_mapping(Address address) {
  auto& [mutex, end_by_begin] = get_external_mappings();
  const std::lock_guard guard(mutex);
  const auto next = end_by_begin.upper_bound(address);
  return next != end_by_begin.begin() && address < std::prev(next)->second;
}

// False if the driver does not know `address`, or supports legacy IPC for it.
bool may_be_in_pages(Address address) {
  std::uint64_t memory_type = 0;
  std::uint64_t is_legacy_capable = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
  std::array<void*, 2> results{&memory_type, &is_legacy_capable};
  return Call::call_driver("cuPointerGetAttributes", attributes.size(), attributes.data(),
                           results.data(), address) == kSuccess &&
         memory_type != 0 && is_legacy_capable == 0;
}

}  // namespace

std::optional<PagedBlock> PagedBlockFinder::find_block(Address address) const {
  if (auto imported = ipc_.find_import(address)) return imported;
  if (is_in_external_mapping(address) || !may_be_in_pages(address)) return std::nullopt;
  for (DeviceCache& cache : caches_) {
    if (cache.get_heap().is_lock_contended(kHeapLockTimeout)) {
      throw HeapLockTimeout(std::format("the heap of device {} stayed locked for {} s",
                                        cache.get_device(), kHeapLockTimeout.count()));
    }
    Heap& heap = allocator_.get_heap(cache.get_device());
    if (const auto block =
            heap.find_containing_allocation(reinterpret_cast<const void*>(address))) {
      if (block->segment) return std::nullopt;
      return PagedBlock{.extent = block->extent, .heap = &heap};
    }
  }
  return std::nullopt;
}

void record_external_mapping(const Call& call) noexcept try {
  const auto begin = call.get_argument<Address>(0);
  const Address end = begin + call.get_argument<std::size_t>(1);
  auto& [mutex, end_by_begin] = get_external_mappings();
  const std::lock_guard guard(mutex);
  end_by_begin.erase(end_by_begin.lower_bound(begin), end_by_begin.lower_bound(end));
  if (call.get_hook().kind == HookKind::kMap) end_by_begin.emplace(begin, end);
} catch (const std::exception& error) {
  log(LogLevel::kDebug, error.what());
}

}  // namespace snugfit::preload

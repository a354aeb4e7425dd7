#include "env/preload/service/pointer_queries.h"

#include <cuda.h>

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "allocator/driver/external_context.h"
#include "env/preload/service/scoped_context.h"

namespace snugfit::preload {
namespace {

// Callers pass a bool or a wider integer for a flag. The driver has already written its own width.
void store_low_byte(void* result, bool value) {
  static_assert(std::endian::native == std::endian::little);
  *static_cast<std::uint8_t*>(result) = value ? 1 : 0;
}

CUctx_st* get_owning_context(const PagedBlock& block) {
  return block.import_context != nullptr
             ? block.import_context
             : driver::external::get_primary_context(block.heap->get_device());
}

// 0 if the driver cannot report them.
unsigned get_current_context_flags() {
  unsigned flags = 0;
  Call::call_driver("cuCtxGetFlags", &flags);
  return flags;
}

bool is_replaced_attribute(CUpointer_attribute attribute) {
  return attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR ||
         attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE ||
         attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE ||
         attribute == CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES ||
         attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
}

void replace_attribute(CUpointer_attribute attribute, void* result, const PagedBlock& block) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      *static_cast<CUdeviceptr*>(result) = block.extent.begin;
      return;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      *static_cast<std::size_t*>(result) = block.extent.size();
      return;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return store_low_byte(result, true);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return store_low_byte(result, false);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: {
      const ScopedContext scope(get_owning_context(block));
      return store_low_byte(result, (get_current_context_flags() & CU_CTX_SYNC_MEMOPS) != 0);
    }
    default:
      return;
  }
}

void replace_attributes(std::span<const CUpointer_attribute> attributes, void* const* results,
                        Address address, const PagedBlockFinder& finder) {
  if (std::ranges::none_of(attributes, is_replaced_attribute)) return;
  const std::optional<PagedBlock> block = finder.find_block(address);
  for (std::size_t index = 0; block && index < attributes.size(); ++index) {
    if (results[index] != nullptr) replace_attribute(attributes[index], results[index], *block);
  }
}

}  // namespace

int get_address_range(Call& call, const PagedBlockFinder& finder) {
  if (call.forward() != kSuccess) return call.get_or_forward_status();
  if (const auto block = finder.find_block(call.get_argument<Address>(2))) {
    if (auto* base = call.get_argument<Address*>(0)) *base = block->extent.begin;
    if (auto* bytes = call.get_argument<std::size_t*>(1)) *bytes = block->extent.size();
  }
  return kSuccess;
}

int get_pointer_attribute(Call& call, const PagedBlockFinder& finder) {
  if (call.forward() != kSuccess) return call.get_or_forward_status();
  void* const result = call.get_argument<void*>(0);
  replace_attributes(std::array{call.get_argument<CUpointer_attribute>(1)}, &result,
                     call.get_argument<Address>(2), finder);
  return kSuccess;
}

int get_pointer_attributes(Call& call, const PagedBlockFinder& finder) {
  if (call.forward() != kSuccess) return call.get_or_forward_status();
  replace_attributes(
      {call.get_argument<const CUpointer_attribute*>(1), call.get_argument<unsigned>(0)},
      call.get_argument<void**>(2), call.get_argument<Address>(3), finder);
  return kSuccess;
}

// The driver rejects SYNC_MEMOPS on pages, and the context's flag has the same effect. The flag is
// never cleared: other blocks may depend on it, and it only adds synchronization.
int set_pointer_attribute(Call& call, const PagedBlockFinder& finder) {
  const auto* value = call.get_argument<const std::uint8_t*>(0);
  const bool is_sync_memops =
      call.get_argument<CUpointer_attribute>(1) == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
  if (call.forward() == kSuccess || value == nullptr || !is_sync_memops) {
    return call.get_or_forward_status();
  }
  const std::optional<PagedBlock> block = finder.find_block(call.get_argument<Address>(2));
  if (!block) return call.get_or_forward_status();
  if (*value == 0) return kSuccess;
  const ScopedContext scope(get_owning_context(*block));
  const unsigned flags = get_current_context_flags() | CU_CTX_SYNC_MEMOPS;
  return Call::call_driver("cuCtxSetFlags", flags) == kSuccess ? kSuccess
                                                               : call.get_or_forward_status();
}

}  // namespace snugfit::preload

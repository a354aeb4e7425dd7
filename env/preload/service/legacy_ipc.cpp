#include "env/preload/service/legacy_ipc.h"

#include <format>

#include "allocator/common/log.h"
#include "allocator/ipc/exporter.h"

namespace snugfit::preload {
namespace {

std::string_view get_handle_bytes(const LegacyIpcHandle& handle) {
  return {handle.data(), handle.size()};
}

int forward_failure(Call& call, const std::exception& error) {
  log(LogLevel::kWarning, std::format("{} failed for {}: {}", call.get_hook().symbol,
                                      call.get_target().caller, error.what()));
  return call.forward();
}

}  // namespace

int LegacyIpc::export_block(Call& call, const PagedBlock& block) try {
  auto* result = call.get_argument<LegacyIpcHandle*>(0);
  if (result == nullptr) return call.forward();
  LegacyIpcHandle handle = block.import_handle;
  if (block.import_context == nullptr) {
    const std::string bytes =
        ipc::export_block(*block.heap, reinterpret_cast<void*>(block.extent.begin));
    bytes.copy(handle.data(), handle.size());
  }
  *result = handle;
  return kSuccess;
} catch (const std::exception& error) {
  return forward_failure(call, error);
}

bool LegacyIpc::has_snugfit_handle(const Call& open_call) {
  return ipc::is_ipc_handle(get_handle_bytes(*open_call.get_argument<const LegacyIpcHandle*>(1)));
}

int LegacyIpc::open_handle(Call& call, Heap& heap, CUctx_st* context) try {
  auto* result = call.get_argument<Address*>(0);
  if (result == nullptr) return call.forward();
  const LegacyIpcHandle& handle = *call.get_argument<const LegacyIpcHandle*>(1);
  const std::shared_ptr<void> mapping = importer_.import_block(heap, get_handle_bytes(handle));
  const auto begin = reinterpret_cast<Address>(mapping.get());
  const Extent extent{begin, begin + ipc::get_block_bytes(get_handle_bytes(handle))};
  const std::lock_guard guard(mutex_);
  imports_.emplace(begin, Import{{extent, &heap, context, handle}, mapping});
  *result = begin;
  return kSuccess;
} catch (const std::exception& error) {
  return forward_failure(call, error);
}

int LegacyIpc::close_handle(Call& call) {
  std::unique_lock guard(mutex_);
  Imports::node_type closed = imports_.extract(call.get_argument<Address>(0));
  guard.unlock();
  if (closed.empty()) return call.forward();
  closed = {};
  importer_.unmap_released_imports();
  return kSuccess;
}

std::optional<PagedBlock> LegacyIpc::find_import(Address address) {
  const std::lock_guard guard(mutex_);
  const auto next = imports_.upper_bound(address);
  if (next == imports_.begin()) return std::nullopt;
  const PagedBlock& block = std::prev(next)->second.block;
  return address < block.extent.end ? std::optional(block) : std::nullopt;
}

void LegacyIpc::close_imports_in(CUctx_st* context) {
  Imports closed;
  std::unique_lock guard(mutex_);
  for (auto next = imports_.begin(); next != imports_.end();) {
    const auto current = next++;
    if (current->second.block.import_context == context) closed.insert(imports_.extract(current));
  }
  guard.unlock();
  if (closed.empty()) return;
  closed.clear();
  importer_.unmap_released_imports();
}

}  // namespace snugfit::preload

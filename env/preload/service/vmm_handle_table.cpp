#include "env/preload/service/vmm_handle_table.h"

namespace snugfit::preload {

void VmmHandleTable::add(std::uint64_t handle, SharedUsage usage) {
  const std::lock_guard guard(mutex_);
  references_.emplace(handle, std::move(usage));
}

int VmmHandleTable::retain(Call& call) {
  if (call.forward() != kSuccess) return call.get_or_forward_status();
  const auto address = call.get_argument<Address>(1);
  const std::lock_guard guard(mutex_);
  const auto after = mappings_.upper_bound(address);
  if (after == mappings_.begin()) return kSuccess;
  const auto& [begin, mapping] = *std::prev(after);
  if (address - begin < mapping.bytes) {
    references_.emplace(*call.get_argument<std::uint64_t*>(0), mapping.usage);
  }
  return kSuccess;
}

int VmmHandleTable::release(Call& call) {
  std::unique_lock guard(mutex_);
  auto reference = references_.extract(call.get_argument<std::uint64_t>(0));
  guard.unlock();
  if (call.forward() == kSuccess) return kSuccess;
  guard.lock();
  references_.insert(std::move(reference));
  return call.get_or_forward_status();
}

int VmmHandleTable::map(Call& call) {
  if (call.forward() != kSuccess) return call.get_or_forward_status();
  const std::lock_guard guard(mutex_);
  const auto reference = references_.find(call.get_argument<std::uint64_t>(3));
  if (reference != references_.end()) {
    mappings_[call.get_argument<Address>(0)] = {call.get_argument<std::size_t>(1),
                                                reference->second};
  }
  return kSuccess;
}

int VmmHandleTable::unmap(Call& call) {
  const auto begin = call.get_argument<Address>(0);
  std::map<Address, Mapping> removed_mappings;
  std::unique_lock guard(mutex_);
  for (auto next = mappings_.lower_bound(begin);
       next != mappings_.end() && next->first - begin < call.get_argument<std::size_t>(1);) {
    removed_mappings.insert(mappings_.extract(next++));
  }
  guard.unlock();
  if (call.forward() == kSuccess) return kSuccess;
  guard.lock();
  mappings_.merge(removed_mappings);
  return call.get_or_forward_status();
}

}  // namespace snugfit::preload

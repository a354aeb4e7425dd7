#include "env/preload/service/usage_tracker.h"

namespace snugfit::preload {

UsageTracker::ScopedUsage::ScopedUsage(UsageTracker& tracker, std::size_t bytes,
                                       std::string_view library_name)
    : usage_tracker_(tracker), bytes_(bytes), library_name_(library_name) {
  const std::lock_guard guard(usage_tracker_.mutex_);
  usage_tracker_.bytes_by_library_[library_name_] += bytes_;
}

UsageTracker::ScopedUsage::~ScopedUsage() {
  usage_tracker_.heap_.release_bytes(bytes_);
  const std::lock_guard guard(usage_tracker_.mutex_);
  usage_tracker_.bytes_by_library_[library_name_] -= bytes_;
}

void UsageTracker::ScopedUsage::set_owner(std::string_view library_name) {
  const std::lock_guard guard(usage_tracker_.mutex_);
  usage_tracker_.bytes_by_library_[library_name] += bytes_;
  usage_tracker_.bytes_by_library_[std::exchange(library_name_, library_name)] -= bytes_;
}

std::unique_ptr<UsageTracker::ScopedUsage> UsageTracker::try_add_usage(
    std::size_t bytes, std::string_view library_name) {
  if (!heap_.try_reserve_bytes(bytes)) return nullptr;
  try {
    return std::make_unique<ScopedUsage>(*this, bytes, library_name);
  } catch (const std::bad_alloc&) {
    heap_.release_bytes(bytes);
    throw;
  }
}

std::vector<report::LibraryUsage> UsageTracker::get_library_usage() {
  std::vector<report::LibraryUsage> libraries;
  const std::lock_guard guard(mutex_);
  for (const auto& [library_name, bytes] : bytes_by_library_) {
    if (bytes > 0) libraries.push_back({std::string(library_name), bytes});
  }
  return libraries;
}

}  // namespace snugfit::preload

#include "allocator/ipc/imported_range.h"

#include <algorithm>
#include <array>

#include "allocator/common/errors.h"
#include "allocator/common/log.h"
#include "allocator/ipc/device_reset.h"

namespace snugfit::ipc {

ImportedRange::ImportedRange(int device, const IpcHandle& handle, std::span<const PageId> pages,
                             PageCache& cache)
    : device_(device) {
  const driver::ContextGuard scope(open_device());
  // Local until nothing can throw, so that a failure releases them inside `scope`.
  ImportedPages imported_pages = cache.import_pages(handle, pages);
  reservation_ =
      driver::reserve_addresses(pages.back().get_extent().end - pages.front().get_extent().begin);
  std::vector<driver::Mapping> mappings;
  for (Address address = get_address(); const auto& page : imported_pages) {
    mappings.push_back(driver::map({address, address + page->bytes}, page->handle));
    address += page->bytes;
  }
  grant_access(device);
  grant_peer_access();
  pages_ = std::move(imported_pages);
  mappings_ = std::move(mappings);
}

ImportedRange::~ImportedRange() {
  try {
    const driver::ContextGuard scope(open_device());
    events_.clear();
    mappings_.clear();
    pages_.clear();
  } catch (const std::exception& error) {
    log(LogLevel::kInfo, error.what());  // The driver may be shutting down.
  }
}

const driver::Device& ImportedRange::open_device() {
  if (reopen_after_reset(device_)) {
    for (auto& [stream, event] : events_) event.abandon();
    events_.clear();
  }
  return device_;
}

void ImportedRange::grant_access(int device) {
  if (granted_devices_.contains(device)) return;
  const driver::ContextGuard scope(open_device());
  driver::grant_access(reservation_.get(), std::array{device});
  granted_devices_.insert(device);
}

// cudaDeviceEnablePeerAccess does not cover these pages, and its callers may not be intercepted.
void ImportedRange::grant_peer_access() {
  const int device_count = driver::get_device_count();
  for (int peer = 0; peer < device_count; ++peer) {
    try {
      if (peer != device_.get_ordinal() && driver::can_access_peer(peer, device_.get_ordinal())) {
        grant_access(peer);
      }
    } catch (const DriverError& error) {
      log(LogLevel::kInfo, error.what());  // The program may never use this peer.
    }
  }
}

bool ImportedRange::record_event(Stream stream) {
  const driver::ContextGuard scope(open_device());
  if (device_.may_be_capturing(stream)) return false;
  events_[stream].record(stream);
  return true;
}

bool ImportedRange::are_events_complete() {
  const driver::ContextGuard scope(open_device());
  return std::ranges::all_of(events_, [](const auto& entry) { return entry.second.is_complete(); });
}

}  // namespace snugfit::ipc

// Consecutive pages of another process, mapped at consecutive addresses of this one.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "allocator/driver/event.h"
#include "allocator/driver/memory.h"
#include "allocator/ipc/page_cache.h"

namespace snugfit::ipc {

// Not thread-safe. The destructor unmaps the pages without waiting for the device.
class ImportedRange {
 public:
  // Maps the `pages` of `handle` for `device` and for every device that can access it.
  ImportedRange(int device, const IpcHandle& handle, std::span<const PageId> pages,
                PageCache& cache);
  ~ImportedRange();
  ImportedRange(const ImportedRange&) = delete;
  ImportedRange& operator=(const ImportedRange&) = delete;

  Address get_address() const { return reservation_.get().begin; }
  // Does nothing if `device` already has access.
  void grant_access(int device);

  // Records an event after the work submitted to `stream`. Returns false if it is capturing.
  bool record_event(Stream stream);
  bool are_events_complete();

 private:
  const driver::Device& open_device();
  void grant_peer_access();

  driver::Device device_;
  driver::Reservation reservation_;
  ImportedPages pages_;
  std::vector<driver::Mapping> mappings_;
  std::set<int> granted_devices_;
  std::map<Stream, driver::Event> events_;
};

}  // namespace snugfit::ipc

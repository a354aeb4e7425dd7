// Imports each page once, however many blocks lie in it.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "allocator/driver/memory.h"
#include "allocator/ipc/protocol.h"

namespace snugfit::ipc {

struct ImportedPage {
  std::size_t bytes = 0;
  driver::Handle handle;
};

using ImportedPages = std::vector<std::shared_ptr<const ImportedPage>>;

// Holds weak references only. Not thread-safe.
class PageCache {
 public:
  // Returns the `pages` of `handle`, importing those that are not cached. Needs a
  // driver::ContextGuard.
  ImportedPages import_pages(const IpcHandle& handle, std::span<const PageId> pages);

 private:
  // By server ID and page.
  std::map<std::pair<std::uint64_t, PageId>, std::weak_ptr<const ImportedPage>> pages_;
};

}  // namespace snugfit::ipc

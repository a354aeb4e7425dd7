#include "allocator/ipc/page_cache.h"

#include <ranges>

#include "allocator/ipc/client.h"
#include "allocator/ipc/unix_socket.h"

namespace snugfit::ipc {

ImportedPages PageCache::import_pages(const IpcHandle& handle, std::span<const PageId> pages) {
  std::erase_if(pages_, [](const auto& entry) { return entry.second.expired(); });
  std::map<PageId, std::shared_ptr<const ImportedPage>> imported_pages;
  std::vector<PageId> missing_pages;
  for (const PageId& page : pages) {
    const auto cached = pages_.find({handle.server_id, page});
    if (cached != pages_.end()) imported_pages[page] = cached->second.lock();
    if (imported_pages[page] == nullptr) missing_pages.push_back(page);
  }
  for (const auto batch : std::span(missing_pages) | std::views::chunk(kMaxDescriptorsPerMessage)) {
    const std::vector<driver::Descriptor> descriptors = request_descriptors(handle, batch);
    for (std::size_t index = 0; const PageId& page : batch) {
      imported_pages[page] = std::make_shared<const ImportedPage>(
          page.get_extent().size(), driver::import_page(descriptors.at(index++)));
      if (page.is_unique()) pages_[{handle.server_id, page}] = imported_pages[page];
    }
  }
  return imported_pages | std::views::values | std::ranges::to<ImportedPages>();
}

}  // namespace snugfit::ipc

// The blocks that this process has exported, and the pages that each handle gives access to.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "allocator/driver/memory.h"
#include "allocator/heap.h"
#include "allocator/ipc/protocol.h"

namespace snugfit::ipc {

// Thread-safe. It holds no reference to a page, so it never delays the release of one.
class ExportTable {
 public:
  ExportTable();

  std::uint64_t get_server_id() const { return server_id_; }

  // Throws UsageError unless `pointer` starts a live block in exportable pages of `heap`.
  IpcHandle add_block(Heap& heap, void* pointer);

  // These throw UsageError unless add_block() returned `handle` and its block is still live.
  PageList list_pages(const IpcHandle& handle, std::size_t first_page_index);
  std::vector<driver::Descriptor> export_pages(const IpcHandle& handle,
                                               std::span<const PageId> pages);

  // Returns those of `pages` that this process no longer maps.
  PageList find_released_pages(std::span<const PageId> pages);

 private:
  struct ExportedBlock {
    Heap* heap = nullptr;
    IpcHandle handle;
    std::vector<PageId> pages;  // In address order.

    bool is_live() const;
  };

  const ExportedBlock& get_live_block(const IpcHandle& handle) const;
  // Throws std::out_of_range unless a block of that device has been exported.
  const driver::Device& open_device(std::int64_t ordinal);
  bool is_mapped(const PageId& page);
  void erase_freed_blocks();

  const std::uint64_t server_id_;
  std::mutex mutex_;  // Guards the rest. Acquired before a heap's lock.
  std::map<std::int64_t, driver::Device> devices_;
  std::map<Address, ExportedBlock> blocks_;
  std::size_t block_count_after_erase_ = 0;
};

}  // namespace snugfit::ipc

#include "allocator/ipc/export_table.h"

#include <algorithm>
#include <format>
#include <random>

#include "allocator/ipc/device_reset.h"

namespace snugfit::ipc {
namespace {

constexpr const char* kFreedMessage =
    "the exporting process has freed it, or the handle is corrupt";

std::uint64_t generate_random_word() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source);
}

void check_exportable(Address address) {
  const driver::PageKind kind = driver::get_page_kind(driver::retain_page(address));
  if (kind.host_node) {
    throw UsageError(
        "snugfit: a tensor that has spilled to host memory cannot be shared with another process; "
        "free some device memory and share a clone");
  }
  if (!kind.exportable) {
    throw UsageError(
        "snugfit: this driver cannot share pages with another process; set "
        "SNUGFIT_CONF=expandable_segments:False");
  }
}

// Checks every page now, while the exporting program can still handle the error.
std::vector<PageId> get_exportable_pages(const driver::Device& device, Extent block) {
  const driver::ContextGuard scope(device);
  std::vector<PageId> pages;
  for (Address address = block.begin; address < block.end;) {
    const auto mapping = driver::identify_mapping(address);
    if (!mapping) throw UsageError(std::format("snugfit: address {:#x} is not mapped", address));
    check_exportable(address);
    pages.push_back({device.get_ordinal(), *mapping});
    address = mapping->extent.end;
  }
  return pages;
}

}  // namespace

ExportTable::ExportTable() : server_id_(generate_random_word()) {}

bool ExportTable::ExportedBlock::is_live() const {
  return heap->get_allocation_size(reinterpret_cast<void*>(handle.block.begin)) ==
         handle.block.size();
}

IpcHandle ExportTable::add_block(Heap& heap, void* pointer) {
  const auto address = reinterpret_cast<Address>(pointer);
  const Extent block{address, address + heap.get_allocation_size(pointer)};
  if (block.empty()) {
    throw UsageError(std::format("snugfit: cannot export {}: no live block starts there", pointer));
  }
  const std::scoped_lock lock(mutex_);
  devices_.try_emplace(heap.get_device(), heap.get_device());
  std::vector<PageId> pages = get_exportable_pages(open_device(heap.get_device()), block);

  erase_freed_blocks();
  const auto found = blocks_.find(address);
  if (found != blocks_.end() && found->second.handle.block == block &&
      found->second.pages == pages) {
    return found->second.handle;
  }
  IpcHandle handle{.server_id = server_id_, .block = block};
  std::ranges::generate(handle.token, generate_random_word);
  blocks_.insert_or_assign(address, ExportedBlock{&heap, handle, std::move(pages)});
  return handle;
}

// Runs each time that the table has doubled, so the amortized cost of an export is constant.
void ExportTable::erase_freed_blocks() {
  if (blocks_.size() <= 2 * block_count_after_erase_) return;
  std::erase_if(blocks_, [](const auto& entry) { return !entry.second.is_live(); });
  block_count_after_erase_ = blocks_.size();
}

const ExportTable::ExportedBlock& ExportTable::get_live_block(const IpcHandle& handle) const {
  const auto found = blocks_.find(handle.block.begin);
  if (found == blocks_.end() || found->second.handle != handle || !found->second.is_live()) {
    throw UsageError(kFreedMessage);
  }
  return found->second;
}

const driver::Device& ExportTable::open_device(std::int64_t ordinal) {
  driver::Device& device = devices_.at(ordinal);
  reopen_after_reset(device);
  return device;
}

bool ExportTable::is_mapped(const PageId& page) {
  const driver::ContextGuard scope(open_device(page.device));
  return driver::identify_mapping(page.get_extent().begin) == page.mapping;
}

PageList ExportTable::list_pages(const IpcHandle& handle, std::size_t first_page_index) {
  const std::scoped_lock lock(mutex_);
  const std::span pages = get_live_block(handle).pages;
  const PageList list(pages.subspan(std::min(first_page_index, pages.size())));
  // A later block can have the same extent on other pages, and the importer may cache the old ones.
  for (const PageId& page : list.get_pages()) {
    if (!is_mapped(page)) throw UsageError(kFreedMessage);
  }
  return list;
}

std::vector<driver::Descriptor> ExportTable::export_pages(const IpcHandle& handle,
                                                          std::span<const PageId> pages) {
  const std::scoped_lock lock(mutex_);
  const ExportedBlock& block = get_live_block(handle);
  const driver::ContextGuard scope(open_device(block.heap->get_device()));
  std::vector<driver::Descriptor> descriptors;
  for (const PageId& page : pages) {
    if (!std::ranges::binary_search(block.pages, page)) {
      throw UsageError(std::format("the page at {:#x} does not belong to the handle's block",
                                   page.get_extent().begin));
    }
    descriptors.push_back(driver::export_page(driver::retain_page(page.get_extent().begin)));
    // Checked after the export, in case another thread has replaced the page meanwhile.
    if (!is_mapped(page)) throw UsageError(kFreedMessage);
  }
  return descriptors;
}

PageList ExportTable::find_released_pages(std::span<const PageId> pages) {
  const std::scoped_lock lock(mutex_);
  std::vector<PageId> released_pages(pages.begin(), pages.end());
  std::erase_if(released_pages, [&](const PageId& page) { return is_mapped(page); });
  return PageList(released_pages);
}

}  // namespace snugfit::ipc

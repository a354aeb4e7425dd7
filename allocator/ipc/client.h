// The importing process's requests to an exporter.
#pragma once

#include <span>
#include <vector>

#include "allocator/driver/memory.h"
#include "allocator/ipc/protocol.h"

namespace snugfit::ipc {

// These throw std::runtime_error with the cause if the exporter is unreachable or rejects the
// request.

// Returns the pages under the block of `handle`, in address order.
std::vector<PageId> request_page_list(const IpcHandle& handle);
// Returns a descriptor for each of `pages`, of which there are at most kMaxDescriptorsPerMessage.
std::vector<driver::Descriptor> request_descriptors(const IpcHandle& handle,
                                                    std::span<const PageId> pages);
// Returns those of `pages` that the exporter no longer maps: all of them if it has exited.
std::vector<PageId> request_released_pages(std::uint64_t server_id, std::span<const PageId> pages);

}  // namespace snugfit::ipc

#pragma once

#include <memory>
#include <string_view>

#include "allocator/ipc/importer.h"

namespace snugfit::adapter {

// Imports the block of `handle` for use on PyTorch's streams, and returns its first byte.
std::shared_ptr<void> import_block(ipc::Importer& importer, Heap& heap, std::string_view handle);

}  // namespace snugfit::adapter

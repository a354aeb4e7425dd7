// Lets other processes of the same user map the pages under this process's live blocks.
#pragma once

#include <string>

#include "allocator/common/export.h"
#include "allocator/heap.h"

namespace snugfit::ipc {

// Returns a 64-byte handle for Importer::import_block().
// `pointer` starts a live block in the pages of `heap`, which must outlive the process's threads.
// The block must stay live while it is imported. The first call starts the server thread. Throws
// UsageError if the pages cannot be exported.
SNUGFIT_EXPORT std::string export_block(Heap& heap, void* pointer);

}  // namespace snugfit::ipc

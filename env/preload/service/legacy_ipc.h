// cudaIpcGetMemHandle, cudaIpcOpenMemHandle and cudaIpcCloseMemHandle for blocks in pages, which
// the driver rejects. The 64-byte handle contains an ipc::IpcHandle.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "allocator/heap.h"
#include "allocator/ipc/importer.h"
#include "env/preload/service/call.h"

struct CUctx_st;

namespace snugfit::preload {

// A block in pages. The hooks present it to other libraries as one cudaMalloc allocation.
struct PagedBlock {
  Extent extent;
  Heap* heap = nullptr;
  // These two are set only for a block that was opened from another process.
  CUctx_st* import_context = nullptr;
  LegacyIpcHandle import_handle{};
};

// A call that fails is forwarded, so that CUDA returns and records its own error code.
class LegacyIpc {
 public:
  static int export_block(Call& call, const PagedBlock& block);
  static bool has_snugfit_handle(const Call& open_call);
  int open_handle(Call& call, Heap& heap, CUctx_st* context);
  int close_handle(Call& call);

  std::optional<PagedBlock> find_import(Address address);
  void grant_access(int device, int peer) { importer_.grant_access(device, peer); }
  // CUDA closes the handles of a destroyed context.
  void close_imports_in(CUctx_st* context);

 private:
  struct Import {
    PagedBlock block;
    std::shared_ptr<void> mapping;
  };
  // One entry for each open call, so that each needs a close call.
  using Imports = std::multimap<Address, Import>;

  ipc::Importer importer_;
  std::mutex mutex_;  // Guards `imports_`. Never held while mapping or unmapping.
  Imports imports_;
};

}  // namespace snugfit::preload

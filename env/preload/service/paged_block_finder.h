// Finds the block in pages that contains an address, in this process's heaps or among its imports.
#pragma once

#include <stdexcept>

#include "allocator/allocator.h"
#include "env/preload/service/device_cache.h"
#include "env/preload/service/legacy_ipc.h"

namespace snugfit::preload {

// The calling thread probably holds the heap's lock itself, in an observer.
class HeapLockTimeout : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class PagedBlockFinder {
 public:
  PagedBlockFinder(Allocator& allocator, DeviceCaches& caches, LegacyIpc& ipc)
      : allocator_(allocator), caches_(caches), ipc_(ipc) {}

  // Takes no heap's lock for memory from cudaMalloc or from another library's cuMemMap: NCCL
  // queries new segments from within the heap's observer. Throws HeapLockTimeout.
  std::optional<PagedBlock> find_block(Address address) const;

 private:
  Allocator& allocator_;
  DeviceCaches& caches_;
  LegacyIpc& ipc_;
};

// Call it after every successful cuMemMap or cuMemUnmap. Uses neither a heap nor the settings.
void record_external_mapping(const Call& call) noexcept;

}  // namespace snugfit::preload

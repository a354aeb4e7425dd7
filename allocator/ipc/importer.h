// Maps blocks that other processes have exported.
//
// Blocks on the same pages share one mapping. Releasing a block never waits for the device or
// fences it, so its mapping stays cached, which costs no memory while the exporter maps the pages
// too. An unused mapping is removed:
// - by unmap_released_imports(), after a wait for the device; or
// - by a background thread, once the exporter has released one of its pages or has exited, and the
//   streams that were current at each release have completed. The exporter has then freed every
//   block of the mapping, so work on any other stream would be a use after free.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "allocator/common/export.h"
#include "allocator/heap.h"

namespace snugfit::ipc {

// Whether `handle` has the prefix of a handle from export_block().
SNUGFIT_EXPORT bool is_ipc_handle(std::string_view handle);
// Returns the size of the exported block. Throws UsageError if `handle` is malformed.
SNUGFIT_EXPORT std::size_t get_block_bytes(std::string_view handle);

// Thread-safe. It must outlive the imported blocks, and the heaps must outlive it.
class SNUGFIT_EXPORT Importer {
 public:
  // Returns the calling thread's current stream on the importing device.
  using StreamGetter = std::function<Stream()>;

  Importer();
  ~Importer();
  Importer(const Importer&) = delete;
  Importer& operator=(const Importer&) = delete;

  // Maps the block for the device of `heap`, and returns its first byte. Without
  // `get_current_stream`, only unmap_released_imports() unmaps it. Throws std::runtime_error with
  // the cause.
  std::shared_ptr<void> import_block(Heap& heap, std::string_view handle,
                                     StreamGetter get_current_stream = {});
  // Lets `peer` access the present and future imports of `device`.
  void grant_access(int device, int peer);
  // Waits for the device and unmaps the unused mappings, if there are any and no capture is open.
  void unmap_released_imports() noexcept;

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace snugfit::ipc

// Decides between pages and segments, and creates pools of either kind.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "allocator/common/options.h"
#include "allocator/pool/page_pool.h"
#include "allocator/pool/segment_pool.h"

namespace snugfit {

class PoolFactory {
 public:
  PoolFactory(const Options& options, const driver::Device& device, BlockRecordPool& records,
              HeapAccounting& accounting);

  // Finds out, once, whether virtual memory works. The device must be open.
  void probe_virtual_memory();
  bool is_probed() const { return is_probed_; }
  // Empty before the probe, and if virtual memory does not work.
  const std::optional<driver::PageKind>& get_page_kind() const { return page_kind_; }

  bool uses_pages() const {
    return options_.expandable_segments && (!is_probed_ || page_kind_) &&
           (!are_segments_required_ || options_.segments.is_expandable_explicit);
  }
  // Libraries export, register and pause the buffers of graphs and MemPools as cudaMalloc memory.
  bool uses_pages_for_private_pools() const {
    return uses_pages() && options_.segments.is_expandable_explicit;
  }
  // Asks Options::requires_segments. Returns true if that has just made uses_pages() false.
  bool check_segment_requirement();

  std::unique_ptr<PagePool> create_page_pool(PoolRole role, PoolId id);
  // Null if the driver has no host pages.
  std::unique_ptr<PagePool> create_host_pool();
  std::unique_ptr<SegmentPool> create_segment_pool(
      PoolRole role, PoolId id, std::optional<CustomSegmentAllocator> custom_allocator = {});

  // Shared by the default and host pools.
  AliasCache& get_aliases() { return aliases_; }
  // The devices that are granted access to new pages, this one first.
  std::vector<int>& get_accessing_devices() { return accessing_devices_; }

 private:
  const Options& options_;
  HeapAccounting& accounting_;
  std::vector<int> accessing_devices_;
  BackingContext context_;
  AliasCache aliases_{context_};
  bool is_probed_ = false;
  bool are_segments_required_ = false;
  std::optional<driver::PageKind> page_kind_;
};

}  // namespace snugfit

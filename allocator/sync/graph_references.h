// The memory outside its own pool that a captured graph may reference.
#pragma once

#include <optional>
#include <vector>

#include "allocator/backing/alias_cache.h"
#include "allocator/placement/address_table.h"
#include "allocator/placement/extent_set.h"
#include "allocator/sync/fence_tracker.h"

namespace snugfit {

// Whether an operation may unmap referenced memory, or transfer it to another stream.
enum class ReferencedMemory : std::uint8_t {
  kKeep,
  // Only directly after a device synchronization: a replay is not ordered before any free.
  kReclaim,
};

// Programs replay graphs that use freed blocks, such as autocast's weight cache. That works under
// PyTorch, where a freed block stays mapped and on its stream. So the addresses of all blocks that
// are live during a capture are recorded here, and stay recorded when the blocks are freed.
class GraphReferences {
 public:
  explicit GraphReferences(AliasCache& aliases) : aliases_(aliases) {}

  bool empty() const { return extents_.empty() && !covers_all_addresses_; }

  // `block` is live, or is a source of a live remapped block.
  void add(const Block* block) noexcept;
  void add_all(const AddressTable& live_blocks) noexcept {
    live_blocks.for_each([this](const Block* block) { add(block); });
  }
  // `extent` was reclaimed.
  void remove(Extent extent) noexcept;

  bool overlaps(Extent extent) const { return covers_all_addresses_ || extents_.overlaps(extent); }
  // The parts of `extent` that `mode` allows to unmap or transfer.
  std::vector<Extent> find_usable_parts(Extent extent, ReferencedMemory mode) const;

  // Once no graph exists, the references expire with the fence of `epoch`, which covers the last
  // replay.
  void set_has_graphs(bool has_graphs, Epoch epoch);
  bool is_expiring() const { return expiry_epoch_.has_value(); }
  void clear_if_expired(const FenceTracker& fences);

 private:
  AliasCache& aliases_;
  ExtentSet extents_;
  bool covers_all_addresses_ = false;  // Set when there is no host memory to record an extent.
  std::optional<Epoch> expiry_epoch_;
};

}  // namespace snugfit

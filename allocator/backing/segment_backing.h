// Fixed segments from cudaMalloc or from a MemPool's custom allocator.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "allocator/backing/backing.h"
#include "allocator/common/options.h"

namespace snugfit {

struct SegmentSource {
  // Returns 0 when there is no memory.
  std::function<Address(std::size_t)> allocate;
  std::function<bool(Address)> free;  // Returns whether it succeeded.
  bool is_custom = false;
};

// cudaMalloc and cudaFree.
SegmentSource make_driver_segment_source(const driver::Device& device);

class SegmentBacking final : public Backing {
 public:
  SegmentBacking(const BackingContext& context, BackingObserver& observer, SegmentSource source,
                 SegmentOptions options);
  ~SegmentBacking() override;

  // A live block from `free_list`, or null. Uses one record.
  Block* try_allocate(FreeList& free_list, std::size_t size) const;
  // Adds a segment of at least `size` to `free_list`, and returns it. Null if out of memory or over
  // the limit, and then nothing has changed. A custom allocator is called with `lock` released.
  Block* grow(FreeList& free_list, std::size_t size, GrowthMode mode, HeapLock& lock);
  std::unique_ptr<PendingRelease> prepare_release(Block* free_block, Extent part) override;
  std::vector<const Block*> get_regions() const override;

  bool has_custom_allocator() const { return source_.is_custom; }
  void set_options(SegmentOptions options) { options_ = std::move(options); }
  bool may_split() const { return may_split_; }
  void set_no_split() { may_split_ = false; }
  // From now on an idle segment is not split for a much smaller block, which could pin all of it.
  void set_memory_pressure() { is_under_pressure_ = true; }
  // Whether `segment` has at most the shared segment size, or at most `factor` times `size`.
  static bool is_acceptable_fit(const Block* segment, std::size_t size, std::size_t factor);
  bool is_oversize(std::size_t size) const {
    return options_.max_split_bytes && size >= *options_.max_split_bytes;
  }
  // Allocates `size` bytes of `free_block`, or all of it if it may not be split.
  Block* split_block(FreeList& free_list, Block* free_block, std::size_t size) const;
  // The segment that contains `address`.
  Extent find_segment(Address address) const;

 private:
  class SegmentRelease;

  Address allocate_segment(std::size_t bytes, HeapLock& lock) const;
  bool free_segment(Address address, HeapLock& lock) const;
  std::size_t get_segment_size(SizeCategory category, std::size_t size, GrowthMode mode) const;

  const BackingContext& context_;
  BackingObserver& observer_;
  SegmentSource source_;
  SegmentOptions options_;
  bool may_split_ = true;
  bool is_under_pressure_ = false;
  std::map<Address, const Block*> segments_;  // The sentinel of each.
};

}  // namespace snugfit

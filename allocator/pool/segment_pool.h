// A pool of fixed segments, from cudaMalloc or from a MemPool's custom allocator.
#pragma once

#include "allocator/backing/segment_backing.h"
#include "allocator/pool/pool.h"

namespace snugfit {

class SegmentPool final : public Pool {
 public:
  SegmentPool(const BackingContext& context, HeapAccounting& accounting, PoolRole role, PoolId id,
              SegmentSource source, const SegmentOptions& options);

  SegmentPool* as_segment_pool() override { return this; }
  bool is_paged() const override { return false; }
  SegmentBacking& get_backing() const override { return *backing_; }

  Block* try_grow(StreamCache& cache, std::size_t size, GrowthMode mode, HeapLock& lock) override;
  bool try_transfer_from_shared(StreamCache& cache, std::size_t size) override;
  bool is_worth_transferring(const Block* free_block) const override;
  Extent find_releasable_range(const Block* free_block, Extent range) const override;
  std::uint8_t get_block_flags(const Block* block) const override;
  std::optional<Extent> find_segment(Address address) const override;
  std::size_t get_small_segment_bytes() const override;

 private:
  Block* allocate_from_free_list(StreamCache& cache, std::size_t size) override;
  void on_reserved(Extent segment, SizeCategory category) noexcept override;
  void on_segment_releasing(Extent segment) noexcept override;
  void on_released(Extent segment, SizeCategory category) noexcept override;
  void count_oversize_segment(Extent segment, std::int64_t delta);

  std::unique_ptr<SegmentBacking> backing_;
};

}  // namespace snugfit

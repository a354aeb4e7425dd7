// Pages added for one request, which are released again unless the request succeeds.
#pragma once

#include <vector>

#include "allocator/pool/page_pool.h"
#include "allocator/release/release_queue.h"

namespace snugfit {

class PageGrowthTransaction {
 public:
  // `cache` must belong to a PagePool.
  PageGrowthTransaction(StreamCache& cache, ReleaseQueue& releases)
      : cache_(cache), releases_(releases) {}
  ~PageGrowthTransaction();
  PageGrowthTransaction(const PageGrowthTransaction&) = delete;
  PageGrowthTransaction& operator=(const PageGrowthTransaction&) = delete;

  // False if the driver or the limit refuses.
  bool try_add_pages(std::size_t bytes, GrowthMode mode);
  // As much of `bytes` as the driver gives. It may refuse the last bytes that it reports as free.
  void add_pages_up_to(std::size_t bytes);
  // Keeps the pages unless `block` is null. Returns `block`.
  Block* commit(Block* block) {
    if (block != nullptr) added_extents_.clear();
    return block;
  }

 private:
  PageBacking& get_backing() const { return cache_.pool.as_page_pool()->get_backing(); }
  void roll_back(Extent extent) noexcept;

  StreamCache& cache_;
  ReleaseQueue& releases_;
  std::vector<Extent> added_extents_;
};

}  // namespace snugfit

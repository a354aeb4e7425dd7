// A model of the physical bytes under each live block, built from queries to the simulated driver
// and independent of the allocator.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "tests/support/simulator_helpers.h"

namespace snugfit::test {

class ShadowMemory {
 public:
  struct Allocation {
    Extent addresses;
    std::vector<Extent> physical;
    std::uint64_t stamp = 0;
  };

  // If `has_real_bytes`, a stamp is written to both ends of each PageSlice and verified later.
  explicit ShadowMemory(bool has_real_bytes) : has_real_bytes_(has_real_bytes) {}

  // `retaining_pool` is the private pool that must keep these pages until its release, or 0.
  Allocation add_allocation(Extent addresses, std::uint64_t retaining_pool);
  void verify_allocation(const Allocation& allocation);
  void remove_allocation(const Allocation& allocation);

  // A graph of `graph_pool` may reference the live `allocation`, whose stream is `stream`.
  void add_reference(const Allocation& allocation, int device, Stream stream,
                     std::uint64_t graph_pool);
  // Requires that no other stream's referenced bytes lie under the new `allocation`.
  void verify_owner(const Allocation& allocation, Stream stream) const;
  // Requires that every referenced address still has the same physical bytes.
  void verify_references();
  // After empty_cache, or a request that would otherwise have failed.
  void remove_freed_references(int device);
  std::size_t count_freed_references() const;

  void verify_retained_pages();
  void release_pool_pages(std::uint64_t pool);

 private:
  // The part of a block that lies in one mapping.
  struct PageSlice {
    Extent addresses;
    std::uint64_t page;
    Extent physical;
  };
  struct RetainedPage {
    std::uint64_t pool;
    Address mapped_address;
  };

  struct Reference {
    Allocation allocation;
    int device;
    Stream stream;
    std::uint64_t graph_pool;
    bool is_freed = false;
  };

  const std::vector<PageSlice>& find_page_slices(Extent addresses);

  bool has_real_bytes_;
  std::uint64_t last_stamp_ = 0;
  std::map<Address, Address> live_physical_extents_;  // Maps begin to end.
  std::unordered_map<std::uint64_t, RetainedPage> retained_pages_;
  std::vector<Reference> references_;
  std::vector<PageSlice> slices_;
};

}  // namespace snugfit::test

// Finds a range of an existing alias whose bytes are all free, so that no driver call is needed.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "allocator/placement/remap_plan.h"

namespace snugfit {

// A second virtual range, starting at `address`, that maps several runs of pages contiguously.
struct AliasLayout {
  std::uint64_t serial = 0;
  Address address = 0;
  std::vector<Extent> runs;  // The primary addresses of each run.
};

class AliasIndex {
 public:
  // Stores a pointer to `alias`, which must remain valid until it is removed.
  void add(const AliasLayout& alias);
  void remove(const AliasLayout& alias);
  bool empty() const { return boundaries_.empty(); }

  // Returns the alias address of `size` free bytes, and stores their primary addresses in `slices`.
  // `candidates` must be sorted by address. Prefers the oldest alias, so that adding one never
  // changes the placement of a workload in steady state.
  std::optional<Address> find(std::span<const RemapCandidate> candidates, std::size_t size,
                              std::vector<RemapSlice>& slices) const;

 private:
  // Where one run of an alias ends and the next begins.
  struct RunBoundary {
    Address from;
    Address to;
    const AliasLayout* alias;
    std::size_t run;
  };

  std::vector<RunBoundary> boundaries_;  // Sorted by `from`.
};

}  // namespace snugfit

// A set of addresses, stored as disjoint extents.
#pragma once

#include <map>
#include <vector>

#include "allocator/common/units.h"

namespace snugfit {

// A call that throws std::bad_alloc leaves the set unchanged.
class ExtentSet {
 public:
  bool empty() const { return ends_.empty(); }
  void clear() { ends_.clear(); }

  void insert(Extent extent);
  void erase(Extent extent);
  bool overlaps(Extent extent) const;
  // The parts of `extent` that are not in the set, in address order.
  std::vector<Extent> find_gaps(Extent extent) const;

 private:
  using EndByBegin = std::map<Address, Address>;

  EndByBegin::const_iterator find_first_ending_after(Address address) const;

  EndByBegin ends_;
};

}  // namespace snugfit

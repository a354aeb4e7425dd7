#include "allocator/placement/extent_set.h"

#include <algorithm>

namespace snugfit {

ExtentSet::EndByBegin::const_iterator ExtentSet::find_first_ending_after(Address address) const {
  const auto next = ends_.upper_bound(address);
  return next != ends_.begin() && std::prev(next)->second > address ? std::prev(next) : next;
}

void ExtentSet::insert(Extent extent) {
  auto merged = ends_.upper_bound(extent.begin);
  if (merged != ends_.begin() && std::prev(merged)->second >= extent.begin) {
    --merged;
  } else {
    merged = ends_.emplace_hint(merged, extent.begin, extent.end);
  }
  const auto after = ends_.upper_bound(extent.end);
  merged->second = std::max(extent.end, std::prev(after)->second);
  ends_.erase(std::next(merged), after);
}

void ExtentSet::erase(Extent extent) {
  const auto last = find_first_ending_after(extent.end);
  if (last != ends_.end() && last->first < extent.end) ends_.emplace(extent.end, last->second);
  const auto first = ends_.erase(ends_.lower_bound(extent.begin), ends_.lower_bound(extent.end));
  if (first == ends_.begin()) return;
  Address& previous_end = std::prev(first)->second;
  previous_end = std::min(previous_end, extent.begin);
}

bool ExtentSet::overlaps(Extent extent) const {
  const auto first = find_first_ending_after(extent.begin);
  return first != ends_.end() && first->first < extent.end;
}

std::vector<Extent> ExtentSet::find_gaps(Extent extent) const {
  std::vector<Extent> gaps;
  for (auto next = find_first_ending_after(extent.begin);
       next != ends_.end() && next->first < extent.end; ++next) {
    if (next->first > extent.begin) gaps.push_back({extent.begin, next->first});
    extent.begin = next->second;
  }
  if (!extent.empty()) gaps.push_back(extent);
  return gaps;
}

}  // namespace snugfit

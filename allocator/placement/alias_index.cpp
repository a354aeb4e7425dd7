#include "allocator/placement/alias_index.h"

#include <algorithm>

namespace snugfit {
namespace {

const RemapCandidate* find_candidate_at(std::span<const RemapCandidate> candidates,
                                        Address address) {
  const auto found = std::ranges::upper_bound(
      candidates, address, {},
      [](const RemapCandidate& candidate) { return candidate.extent.end; });
  return found != candidates.end() && found->extent.begin <= address ? &*found : nullptr;
}

// Visits the slices of a block of `size` bytes that starts in `first`, in run `run_index` of
// `alias`. Returns false if fewer than `size` contiguous bytes of the alias are free.
template <typename Visit>
bool follow(const AliasLayout& alias, std::size_t run_index, const RemapCandidate& first,
            std::span<const RemapCandidate> candidates, std::size_t size, Visit&& visit) {
  const RemapCandidate* candidate = &first;
  Address begin = std::max(first.extent.begin, alias.runs[run_index].begin);
  for (;;) {
    const Address end = std::min({candidate->extent.end, alias.runs[run_index].end, begin + size});
    visit(RemapSlice{candidate->block, {begin, end}});
    size -= end - begin;
    if (size == 0) return true;
    if (end != alias.runs[run_index].end) return false;
    if (++run_index == alias.runs.size()) return false;
    begin = alias.runs[run_index].begin;
    candidate = find_candidate_at(candidates, begin);
    if (candidate == nullptr) return false;
  }
}

}  // namespace

void AliasIndex::add(const AliasLayout& alias) {
  const auto old_count = static_cast<std::ptrdiff_t>(boundaries_.size());
  boundaries_.resize(boundaries_.size() + alias.runs.size() - 1);
  auto boundary = boundaries_.begin() + old_count;
  for (std::size_t run = 0; run + 1 < alias.runs.size(); ++run) {
    *boundary++ = {alias.runs[run].end, alias.runs[run + 1].begin, &alias, run};
  }
  std::ranges::sort(boundaries_.begin() + old_count, boundaries_.end(), {}, &RunBoundary::from);
  std::ranges::inplace_merge(boundaries_, boundaries_.begin() + old_count, {}, &RunBoundary::from);
}

void AliasIndex::remove(const AliasLayout& alias) {
  std::erase_if(boundaries_, [&](const RunBoundary& boundary) { return boundary.alias == &alias; });
}

std::optional<Address> AliasIndex::find(std::span<const RemapCandidate> candidates,
                                        std::size_t size, std::vector<RemapSlice>& slices) const {
  const RunBoundary* best = nullptr;
  const RemapCandidate* best_candidate = nullptr;
  auto boundary = boundaries_.begin();
  for (const RemapCandidate& candidate : candidates) {
    boundary = std::ranges::upper_bound(boundary, boundaries_.end(), candidate.extent.begin, {},
                                        &RunBoundary::from);
    for (; boundary != boundaries_.end() && boundary->from <= candidate.extent.end; ++boundary) {
      if (find_candidate_at(candidates, boundary->to) == nullptr) continue;
      if (best != nullptr && std::pair(best->alias->serial, best->run) <
                                 std::pair(boundary->alias->serial, boundary->run)) {
        continue;
      }
      // An alias may begin and end with the same page, whose bytes must not be used twice.
      Extent first;
      bool overlaps = false;
      const bool is_large_enough = follow(*boundary->alias, boundary->run, candidate, candidates,
                                          size, [&](RemapSlice slice) {
                                            overlaps = overlaps || first.overlaps(slice.extent);
                                            if (first.empty()) first = slice.extent;
                                          });
      if (is_large_enough && !overlaps) {
        best = &*boundary;
        best_candidate = &candidate;
      }
    }
  }
  if (best == nullptr) return std::nullopt;

  slices.clear();
  const AliasLayout& alias = *best->alias;
  follow(alias, best->run, *best_candidate, candidates, size,
         [&](RemapSlice slice) { slices.push_back(slice); });
  Address address = alias.address + (slices.front().extent.begin - alias.runs[best->run].begin);
  for (std::size_t run = 0; run < best->run; ++run) address += alias.runs[run].size();
  return address;
}

}  // namespace snugfit

#include "allocator/placement/remap_plan.h"

#include <algorithm>

namespace snugfit {
namespace {

// The head and the tail of a candidate are its bytes before and after its whole pages.
Extent get_head(const RemapCandidate& candidate) {
  return {candidate.extent.begin, candidate.whole_pages.begin};
}
Extent tail_of(const RemapCandidate& candidate) {
  return {candidate.whole_pages.end, candidate.extent.end};
}
Extent remove_head(const RemapCandidate& candidate) {
  return {candidate.whole_pages.begin, candidate.extent.end};
}

// Returns the best fit for the last `size` bytes of the block, or null.
const RemapCandidate* find_best_last_candidate(std::span<const RemapCandidate> candidates,
                                               std::size_t size) {
  const RemapCandidate* best = nullptr;
  for (const RemapCandidate& candidate : candidates) {
    const std::size_t usable_bytes = remove_head(candidate).size();
    if (usable_bytes >= size && (best == nullptr || usable_bytes < remove_head(*best).size()))
      best = &candidate;
  }
  return best;
}

}  // namespace

std::size_t plan_remap(std::span<RemapCandidate> candidates, std::size_t size,
                       std::vector<RemapSlice>& slices) {
  slices.clear();
  const auto usable_end =
      std::partition(candidates.begin(), candidates.end(), [](const RemapCandidate& candidate) {
        return candidate.whole_pages.begin <= candidate.whole_pages.end;
      });
  candidates = {candidates.begin(), usable_end};
  if (candidates.empty()) return size;

  std::ranges::sort(candidates, [](const RemapCandidate& left, const RemapCandidate& right) {
    const std::size_t left_size = left.whole_pages.size();
    const std::size_t right_size = right.whole_pages.size();
    return left_size != right_size ? left_size > right_size : left.extent < right.extent;
  });
  // Only the first slice can start inside a page, so the candidate with the longest head is first.
  const auto get_head_size = [](const RemapCandidate& candidate) {
    return get_head(candidate).size();
  };
  const auto first = std::ranges::max_element(candidates, {}, get_head_size);
  std::rotate(candidates.begin(), first, first + 1);
  const auto get_tail_size = [](const RemapCandidate& candidate) {
    return tail_of(candidate).size();
  };
  const RemapCandidate& longest_tail = *std::ranges::max_element(candidates, {}, get_tail_size);

  const auto add_slice = [&](const RemapCandidate& candidate, Extent extent) {
    if (!extent.empty()) slices.push_back({candidate.block, extent});
    size -= extent.size();
  };
  const Address start = candidates.front().extent.begin;
  add_slice(candidates.front(),
            {start, std::min(candidates.front().whole_pages.end, start + size)});
  if (size == 0) return 0;
  for (auto remaining = candidates.subspan(1); !remaining.empty();
       remaining = remaining.subspan(1)) {
    const RemapCandidate& largest = remaining.front();
    if (size <= largest.whole_pages.size() + get_tail_size(longest_tail)) {
      if (const RemapCandidate* last = find_best_last_candidate(remaining, size)) {
        add_slice(*last, {last->whole_pages.begin, last->whole_pages.begin + size});
        return 0;
      }
    }
    add_slice(largest, largest.whole_pages);
  }
  const Extent tail = tail_of(longest_tail);
  add_slice(longest_tail, {tail.begin, tail.begin + std::min(size, tail.size())});
  return size;
}

}  // namespace snugfit

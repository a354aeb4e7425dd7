// Free blocks by size, with constant-time best fit.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "allocator/placement/block.h"

namespace snugfit {

// Each power of two has 32 bins, indexed by a two-level bitmap. The first kSortedCount blocks of a
// bin are sorted by size and address, so the fit is exact unless a bin has more, and then within
// about 6%. An exact fit makes placement depend only on the live blocks, so a repeating workload
// reaches a steady state.
class SizeIndex {
 public:
  bool empty() const { return used_words_ == 0; }

  void insert(Block* block) {
    const unsigned bin = get_bin_index(block->size);
    block->bin = static_cast<std::uint16_t>(bin);
    Block* previous = nullptr;
    Block* next = bins_[bin];
    for (int step = 0; next != nullptr && step < kSortedCount && precedes(next, block); ++step) {
      previous = next;
      next = next->list_next;
    }
    block->list_prev = previous;
    block->list_next = next;
    (previous != nullptr ? previous->list_next : bins_[bin]) = block;
    if (next != nullptr) next->list_prev = block;
    used_bins_[bin / 64] |= get_bit_mask(bin % 64);
    used_words_ |= get_bit_mask(bin / 64);
  }

  void remove(Block* block) {
    Block* previous = block->list_prev;
    Block* next = block->list_next;
    const unsigned bin = block->bin;
    (previous != nullptr ? previous->list_next : bins_[bin]) = next;
    if (next != nullptr) {
      next->list_prev = previous;
    } else if (previous == nullptr) {
      used_bins_[bin / 64] &= ~get_bit_mask(bin % 64);
      used_words_ &= ~(std::uint64_t{used_bins_[bin / 64] == 0} << (bin / 64));
    }
  }

  Block* find_best_fit(std::size_t size) const {
    const unsigned bin = get_bin_index(size);
    Block* block = bins_[bin];
    for (int step = 0; block != nullptr && step <= kSortedCount; ++step, block = block->list_next) {
      if (block->size >= size) return block;
    }
    return find_first_in_higher_bin(bin);
  }

  // Visits the blocks of at least `size` bytes in ascending bin order. `visit` may remove its
  // block.
  template <typename Visit>
  void for_each(std::size_t size, Visit&& visit) const {
    unsigned bin = get_bin_index(size);
    for (Block* block = bins_[bin] != nullptr ? bins_[bin] : find_first_in_higher_bin(bin);
         block != nullptr;) {
      bin = block->bin;
      Block* next = block->list_next;
      if (block->size >= size) visit(block);
      block = next != nullptr ? next : find_first_in_higher_bin(bin);
    }
  }

  // Visits the blocks of at least `size` bytes in descending bin order, until `visit` returns
  // false.
  template <typename Visit>
  void for_each_descending(std::size_t size, Visit&& visit) const {
    const unsigned min_bin = get_bin_index(size);
    for (auto word = static_cast<unsigned>(std::bit_width(used_words_)); word-- > 0;) {
      for (std::uint64_t bins = used_bins_[word]; bins != 0; bins ^= std::bit_floor(bins)) {
        const unsigned bin = word * 64 + static_cast<unsigned>(std::bit_width(bins)) - 1;
        if (bin < min_bin) return;
        for (Block* block = bins_[bin]; block != nullptr; block = block->list_next) {
          if (block->size >= size && !visit(block)) return;
        }
      }
    }
  }

 private:
  static constexpr int kSortedCount = 8;
  static constexpr unsigned kWordCount = 18;

  static constexpr std::uint64_t get_bit_mask(unsigned index) { return std::uint64_t{1} << index; }
  static constexpr unsigned get_bin_index(std::size_t size) {
    const std::size_t units = size / kAlignment;
    const auto shift = static_cast<unsigned>(std::bit_width(units | 32) - 6);
    return (shift << 5) + static_cast<unsigned>(units >> shift);
  }
  static bool precedes(const Block* left, const Block* right) {
    return left->size != right->size ? left->size < right->size : left->address < right->address;
  }

  Block* find_first_in_higher_bin(unsigned bin) const {
    static_assert(get_bin_index(4 * kMaxRequestSize) < kWordCount * 64);
    unsigned word = bin / 64;
    std::uint64_t bins = used_bins_[word] & (~std::uint64_t{1} << (bin % 64));
    if (bins == 0) {
      const std::uint64_t words = used_words_ & (~std::uint64_t{1} << word);
      if (words == 0) return nullptr;
      word = static_cast<unsigned>(std::countr_zero(words));
      bins = used_bins_[word];
    }
    return bins_[word * 64 + static_cast<unsigned>(std::countr_zero(bins))];
  }

  std::uint64_t used_words_ = 0;
  std::array<std::uint64_t, kWordCount> used_bins_{};
  std::array<Block*, std::size_t{kWordCount} * 64> bins_{};
};

}  // namespace snugfit

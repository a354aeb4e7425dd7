// Addresses, sizes and their arithmetic.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

struct CUstream_st;

namespace snugfit {

using Address = std::uint64_t;
using Stream = CUstream_st*;

// The number of a fence. No device work uses memory freed in epoch n once fence n has completed.
using Epoch = std::uint64_t;

inline constexpr std::size_t kKiB = std::size_t{1} << 10;
inline constexpr std::size_t kMiB = std::size_t{1} << 20;
inline constexpr std::size_t kGiB = std::size_t{1} << 30;

// Every block's address and size is a multiple of this.
inline constexpr std::size_t kAlignment = 512;
// PyTorch's boundary between its small and large statistics.
inline constexpr std::size_t kMaxSmallSize = kMiB;
// Far above any device's capacity, and sums of such sizes cannot overflow.
inline constexpr std::size_t kMaxRequestSize = std::size_t{1} << 45;

constexpr std::size_t round_down(std::size_t value, std::size_t step) {
  return value / step * step;
}
constexpr std::size_t round_up(std::size_t value, std::size_t step) {
  return round_down(value + step - 1, step);
}
constexpr std::size_t saturating_sub(std::size_t amount, std::size_t part) {
  return amount > part ? amount - part : 0;
}

struct Extent {
  Address begin = 0;
  Address end = 0;

  std::size_t size() const { return end - begin; }
  bool empty() const { return begin >= end; }
  bool contains(Extent other) const { return begin <= other.begin && other.end <= end; }
  bool overlaps(Extent other) const { return begin < other.end && other.begin < end; }
  auto operator<=>(const Extent&) const = default;
};

}  // namespace snugfit

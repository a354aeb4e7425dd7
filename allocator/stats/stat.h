// Counters with the structure of PyTorch's Stat and StatArray.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace snugfit {

struct Stat {
  std::int64_t current = 0;
  std::int64_t peak = 0;
  std::int64_t total_added = 0;
  std::int64_t total_removed = 0;

  void update(std::int64_t amount) {
    current += amount;
    peak = std::max(peak, current);
    (amount > 0 ? total_added : total_removed) += amount > 0 ? amount : -amount;
  }
};

enum SizeCategory : std::uint8_t { kSmall, kLarge, kAll };

// One Stat for each SizeCategory.
struct StatArray : std::array<Stat, 3> {
  void update(SizeCategory kind, std::int64_t amount) {
    (*this)[kind].update(amount);
    (*this)[kAll].update(amount);
  }
};

// The number of objects and their total size.
struct CountAndBytesStats {
  StatArray count;
  StatArray bytes;

  void add(SizeCategory kind, std::size_t size) {
    count.update(kind, 1);
    bytes.update(kind, static_cast<std::int64_t>(size));
  }
  void remove(SizeCategory kind, std::size_t size) {
    count.update(kind, -1);
    bytes.update(kind, -static_cast<std::int64_t>(size));
  }
};

}  // namespace snugfit

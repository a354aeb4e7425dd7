// Exact counters for one device.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "allocator/common/units.h"
#include "allocator/stats/statistics.h"

namespace snugfit {

constexpr SizeCategory get_size_category(std::size_t size) {
  return size > kMaxSmallSize ? kLarge : kSmall;
}

// The fast path counts active blocks only. The allocated ones differ by the deferred blocks, so
// their peaks are derived whenever those change.
class Counters {
 public:
  void on_allocate(std::size_t size, std::size_t requested) {
    const Amounts block = make_amounts(size, requested);
    FastPathCounters& counters = fast_path_counters_[get_size_category(size)];
#pragma GCC unroll 3
    for (std::size_t field = 0; field < kFields; ++field) {
      counters.added[field] += block[field];
      counters.increase(field, block[field]);
      fast_path_counters_[kAll].increase(field, block[field]);
    }
  }

  void on_free_completed(std::size_t size, std::size_t requested) {
    const Amounts block = make_amounts(size, requested);
    FastPathCounters& counters = fast_path_counters_[get_size_category(size)];
#pragma GCC unroll 3
    for (std::size_t field = 0; field < kFields; ++field) {
      counters.current[field] -= block[field];
      fast_path_counters_[kAll].current[field] -= block[field];
    }
  }

  // A block becomes deferred (+1), or stops being so (-1) just before on_free_completed().
  void on_deferred(std::size_t size, std::size_t requested, std::int64_t sign);

  void on_reserved(SizeCategory kind, std::size_t bytes);
  void on_released(SizeCategory kind, std::size_t bytes);
  // Reserved memory becomes a slab (+1) or stops being one (-1).
  void on_slab_changed(std::size_t bytes, std::int64_t sign);
  void on_host_bytes_changed(std::int64_t bytes);

  std::size_t get_reserved_bytes() const {
    return static_cast<std::size_t>(statistics.reserved.bytes[kAll].current);
  }
  std::size_t get_active_bytes(SizeCategory kind = kAll) const {
    return static_cast<std::size_t>(fast_path_counters_[kind].current[kBytes]);
  }
  std::size_t get_free_slab_bytes() const {
    return saturating_sub(static_cast<std::size_t>(statistics.reserved.bytes[kSmall].current),
                          get_active_bytes(kSmall));
  }
  std::size_t get_allocated_bytes() const {
    return get_active_bytes() -
           static_cast<std::size_t>(fast_path_counters_[kAll].deferred[kBytes]);
  }
  std::uint64_t get_allocation_count() const {
    return static_cast<std::uint64_t>(fast_path_counters_[kSmall].added[kCount] +
                                      fast_path_counters_[kLarge].added[kCount]);
  }
  // Changes whenever a block is allocated or freed.
  std::pair<std::uint64_t, std::size_t> get_version() const {
    return {get_allocation_count(), get_allocated_bytes()};
  }
  // Since reset_peak_demand().
  std::size_t get_peak_active_bytes() const {
    return std::max(peak_active_bytes_,
                    static_cast<std::size_t>(fast_path_counters_[kAll].recent_peak[kBytes]));
  }
  void reset_peak_demand();
  // The peak of the active bytes since the last call.
  std::size_t take_recent_peak_bytes();

  Statistics read_statistics();
  LifetimeStats read_lifetime_stats();
  void reset_peak_stats();
  void reset_accumulated_stats();

  // Written only outside the fast path.
  Statistics statistics;
  LifetimeStats lifetime;

 private:
  enum Field : std::uint8_t { kCount, kBytes, kRequested, kFields };
  using Amounts = std::array<std::int64_t, kFields>;

  struct FastPathCounters {
    Amounts current{};
    Amounts recent_peak{};  // Since the last flush.
    Amounts added{};        // Not kept for kAll.
    Amounts deferred{};

    void increase(std::size_t field, std::int64_t amount) {
      current[field] += amount;
      recent_peak[field] = std::max(recent_peak[field], current[field]);
    }
  };

  static Amounts make_amounts(std::size_t size, std::size_t requested) {
    return {1, static_cast<std::int64_t>(size), static_cast<std::int64_t>(requested)};
  }
  // Updates the allocated, active and requested values in `statistics`.
  void flush_fast_path_counters();

  std::array<FastPathCounters, 3> fast_path_counters_;
  std::array<Amounts, 3> flushed_added_{};
  std::size_t peak_active_bytes_ = 0;
  std::size_t recent_peak_bytes_ = 0;
};

}  // namespace snugfit

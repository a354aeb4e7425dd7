#include "allocator/stats/counters.h"

#include <utility>

namespace snugfit {
namespace {

template <typename Visit>
void for_each_stat(Statistics& statistics, Visit visit) {
  for (CountAndBytesStats* stats : {&statistics.allocated, &statistics.active, &statistics.reserved,
                                    &statistics.inactive_split}) {
    for (Stat& stat : stats->count) visit(stat);
    for (Stat& stat : stats->bytes) visit(stat);
  }
  for (Stat& stat : statistics.requested) visit(stat);
  visit(statistics.oversize_blocks);
  visit(statistics.oversize_segments);
  visit(statistics.host_bytes);
}

void advance_stat(Stat& stat, std::int64_t added, std::int64_t current, std::int64_t peak) {
  stat.total_added += added;
  stat.total_removed += stat.current + added - current;
  stat.current = current;
  stat.peak = std::max(stat.peak, peak);
}

void raise_peak(std::size_t& peak, std::int64_t counters) {
  peak = std::max(peak, static_cast<std::size_t>(counters));
}

}  // namespace

void Counters::flush_fast_path_counters() {
  FastPathCounters& all = fast_path_counters_[kAll];
  peak_active_bytes_ = get_peak_active_bytes();
  raise_peak(recent_peak_bytes_, all.recent_peak[kBytes]);
  raise_peak(lifetime.peak_live_bytes, all.recent_peak[kRequested] - all.deferred[kRequested]);
  for (std::size_t field = 0; field < kFields; ++field) {
    all.added[field] =
        fast_path_counters_[kSmall].added[field] + fast_path_counters_[kLarge].added[field];
  }
  for (const SizeCategory kind : {kSmall, kLarge, kAll}) {
    FastPathCounters& counters = fast_path_counters_[kind];
    const auto update = [&](StatArray& stats, Field field, std::int64_t excluded) {
      advance_stat(stats[kind], counters.added[field] - flushed_added_[kind][field],
                   counters.current[field] - excluded, counters.recent_peak[field] - excluded);
    };
    update(statistics.active.count, kCount, 0);
    update(statistics.active.bytes, kBytes, 0);
    update(statistics.requested, kRequested, 0);
    update(statistics.allocated.count, kCount, counters.deferred[kCount]);
    update(statistics.allocated.bytes, kBytes, counters.deferred[kBytes]);
    flushed_added_[kind] = counters.added;
    counters.recent_peak = counters.current;
  }
}

void Counters::on_deferred(std::size_t size, std::size_t requested, std::int64_t sign) {
  flush_fast_path_counters();
  const Amounts block = make_amounts(size, requested);
  for (const SizeCategory kind : {get_size_category(size), kAll}) {
    FastPathCounters& counters = fast_path_counters_[kind];
    for (std::size_t field = 0; field < kFields; ++field) {
      counters.deferred[field] += sign * block[field];
      if (sign < 0) counters.recent_peak[field] -= block[field];
    }
  }
}

void Counters::on_reserved(SizeCategory kind, std::size_t bytes) {
  statistics.reserved.add(kind, bytes);
  ++statistics.device_allocation_count;
  ++lifetime.device_allocation_count;
  raise_peak(lifetime.peak_reserved_bytes, statistics.reserved.bytes[kAll].current);
}

void Counters::on_released(SizeCategory kind, std::size_t bytes) {
  statistics.reserved.remove(kind, bytes);
  ++statistics.device_free_count;
}

void Counters::on_slab_changed(std::size_t bytes, std::int64_t sign) {
  statistics.reserved.bytes[kSmall].update(sign * static_cast<std::int64_t>(bytes));
  statistics.reserved.bytes[kLarge].update(-sign * static_cast<std::int64_t>(bytes));
}

void Counters::on_host_bytes_changed(std::int64_t bytes) {
  statistics.host_bytes.update(bytes);
  raise_peak(lifetime.peak_host_bytes, statistics.host_bytes.current);
}

void Counters::reset_peak_demand() {
  flush_fast_path_counters();
  peak_active_bytes_ = 0;
}

std::size_t Counters::take_recent_peak_bytes() {
  flush_fast_path_counters();
  return std::exchange(recent_peak_bytes_, 0);
}

Statistics Counters::read_statistics() {
  flush_fast_path_counters();
  return statistics;
}

LifetimeStats Counters::read_lifetime_stats() {
  flush_fast_path_counters();
  lifetime.allocation_count = get_allocation_count();
  return lifetime;
}

void Counters::reset_peak_stats() {
  flush_fast_path_counters();
  for_each_stat(statistics, [](Stat& stat) { stat.peak = stat.current; });
}

void Counters::reset_accumulated_stats() {
  flush_fast_path_counters();
  for_each_stat(statistics, [](Stat& stat) { stat.total_added = stat.total_removed = 0; });
  statistics.retry_count = statistics.oom_count = statistics.synchronize_count =
      statistics.device_allocation_count = statistics.device_free_count = 0;
}

}  // namespace snugfit

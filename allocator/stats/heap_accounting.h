// The counters, limits and event observer that all the pools of a heap share.
#pragma once

#include <algorithm>
#include <atomic>

#include "allocator/common/heap_types.h"
#include "allocator/stats/counters.h"

namespace snugfit {

class HeapAccounting {
 public:
  Counters& get_counters() { return counters_; }
  const Counters& get_counters() const { return counters_; }

  // Device memory was taken from the driver, or returned to it.
  void on_reserved(SizeCategory category, std::size_t bytes) {
    counters_.on_reserved(category, bytes);
    published_reserved_bytes_ = counters_.get_reserved_bytes();
  }
  void on_released(SizeCategory category, std::size_t bytes) {
    counters_.on_released(category, bytes);
    published_reserved_bytes_ = counters_.get_reserved_bytes();
  }

  // The limit on the heap's own device memory. SIZE_MAX means none, here and below.
  std::size_t get_limit() const { return limit_bytes_; }
  void set_limit(std::size_t bytes) { limit_bytes_ = bytes; }
  // The limit on the heap's and other libraries' device memory together.
  std::size_t get_shared_limit() const { return shared_limit_bytes_; }
  void set_shared_limit(std::size_t bytes) { shared_limit_bytes_ = bytes; }
  std::size_t get_host_limit() const { return host_limit_bytes_; }
  void set_host_limit(std::size_t bytes) { host_limit_bytes_ = bytes; }
  // The most that the heap may reserve now.
  std::size_t get_effective_limit() const {
    return std::min(limit_bytes_, saturating_sub(shared_limit_bytes_, external_bytes_));
  }
  std::size_t get_remaining_limit() const {
    return saturating_sub(get_effective_limit(), counters_.get_reserved_bytes());
  }

  // Other libraries' memory. These four need no lock, since a library may allocate from within the
  // event observer, as NCCL does.
  std::size_t get_external_bytes() const { return external_bytes_; }
  std::size_t get_remaining_shared_limit() const {
    return saturating_sub(shared_limit_bytes_, published_reserved_bytes_ + external_bytes_);
  }
  // False if `bytes` would exceed the shared limit.
  bool try_add_external_bytes(std::size_t bytes) {
    std::size_t current = external_bytes_;
    do {
      if (bytes > saturating_sub(shared_limit_bytes_, published_reserved_bytes_ + current))
        return false;
    } while (!external_bytes_.compare_exchange_weak(current, current + bytes));
    return true;
  }
  void remove_external_bytes(std::size_t bytes) { external_bytes_ -= bytes; }

  bool has_observer() const { return static_cast<bool>(observer_); }
  void swap_observer(EventObserver& observer) { observer_.swap(observer); }
  void emit_event(const HeapEvent& event) const {
    if (observer_) observer_(event);
  }

 private:
  Counters counters_;
  EventObserver observer_;
  std::size_t limit_bytes_ = SIZE_MAX;
  std::size_t host_limit_bytes_ = 0;
  std::atomic<std::size_t> shared_limit_bytes_ = SIZE_MAX;
  std::atomic<std::size_t> external_bytes_ = 0;
  std::atomic<std::size_t> published_reserved_bytes_ = 0;
};

}  // namespace snugfit

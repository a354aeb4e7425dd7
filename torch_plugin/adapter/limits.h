// Per-device memory limits set through PyTorch. They cannot exceed the limit in SNUGFIT_CONF.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "allocator/allocator.h"
#include "torch_plugin/adapter/fork.h"

namespace snugfit::adapter {

class Limits {
 public:
  explicit Limits(snugfit::Allocator& core) : core_(core), max_limit_(core.get_options().limit) {}

  // `initial_limit` applies to every device until set_fraction(), which `max_limit` bounds.
  void initialize(const Limit& initial_limit, const Limit& max_limit);
  // torch.cuda.set_per_process_memory_fraction.
  void set_fraction(int device, double fraction);
  // The limit of throw_on_cudamalloc_oom, for every device.
  void set_rejection_fraction(std::optional<double> fraction);

  // Returns whether the request failed at that limit, which PyTorch counts separately from OOMs.
  bool count_if_rejection(const OutOfMemoryError& failure, std::size_t capacity_bytes);
  std::int64_t get_rejection_count(int device);
  void reset_rejection_count(int device);
  void recover_in_forked_child() { reset_if_locked(mutex_, devices_); }

 private:
  struct DeviceLimit {
    std::optional<double> fraction;
    std::int64_t rejection_count = 0;
  };

  double get_effective_fraction(int device);
  void apply_limit(int device);

  snugfit::Allocator& core_;
  std::mutex mutex_;
  Limit initial_limit_;
  Limit max_limit_;
  std::optional<double> rejection_fraction_;
  std::map<int, DeviceLimit> devices_;
};

}  // namespace snugfit::adapter

#include "torch_plugin/adapter/limits.h"

#include <c10/cuda/CUDAFunctions.h>

#include <algorithm>

namespace snugfit::adapter {

double Limits::get_effective_fraction(int device) {
  return std::min(devices_[device].fraction.value_or(initial_limit_.device_fraction.value_or(1)),
                  max_limit_.device_fraction.value_or(1));
}

void Limits::apply_limit(int device) {
  Limit limit = max_limit_;
  limit.device_fraction = std::min(get_effective_fraction(device), rejection_fraction_.value_or(1));
  core_.get_heap(device).set_limit(limit);
}

void Limits::initialize(const Limit& initial_limit, const Limit& max_limit) {
  const std::lock_guard guard(mutex_);
  initial_limit_ = initial_limit;
  max_limit_ = max_limit;
  if (initial_limit.device_fraction == core_.get_options().limit.device_fraction) return;
  for (int device = 0; device < c10::cuda::device_count(); ++device) apply_limit(device);
}

void Limits::set_fraction(int device, double fraction) {
  const std::lock_guard guard(mutex_);
  devices_[device].fraction = fraction;
  apply_limit(device);
}

void Limits::set_rejection_fraction(std::optional<double> fraction) {
  const std::lock_guard guard(mutex_);
  if (std::exchange(rejection_fraction_, fraction) == fraction) return;
  for (int device = 0; device < c10::cuda::device_count(); ++device) apply_limit(device);
}

bool Limits::count_if_rejection(const OutOfMemoryError& failure, std::size_t capacity_bytes) {
  const std::lock_guard guard(mutex_);
  const double required_fraction =
      static_cast<double>(failure.usage.reserved_bytes + failure.request_bytes) /
      static_cast<double>(capacity_bytes);
  if (!rejection_fraction_ || required_fraction <= *rejection_fraction_) return false;
  // PyTorch checks the per-device fraction first.
  const double fraction = get_effective_fraction(failure.device);
  if (fraction < 1 && required_fraction > fraction) return false;
  ++devices_[failure.device].rejection_count;
  return true;
}

std::int64_t Limits::get_rejection_count(int device) {
  const std::lock_guard guard(mutex_);
  return devices_[device].rejection_count;
}

void Limits::reset_rejection_count(int device) {
  const std::lock_guard guard(mutex_);
  devices_[device].rejection_count = 0;
}

}  // namespace snugfit::adapter

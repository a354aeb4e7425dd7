// Converts a Limit to bytes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "allocator/common/options.h"

namespace snugfit {

// The lower of the byte limit and the fraction of `device_total_bytes`. SIZE_MAX if neither is set.
inline std::size_t get_limit_bytes(const Limit& limit, std::size_t device_total_bytes) {
  const std::size_t bytes = limit.bytes.value_or(SIZE_MAX);
  if (!limit.device_fraction) return bytes;
  const double fraction_bytes = *limit.device_fraction * static_cast<double>(device_total_bytes);
  return std::min(bytes, static_cast<std::size_t>(fraction_bytes));
}

}  // namespace snugfit

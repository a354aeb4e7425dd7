#pragma once

#include <expected>
#include <type_traits>

#include "allocator/common/errors.h"
#include "allocator/common/log.h"

namespace snugfit::driver {

// Runs a sequence of driver calls, any of which may run out of memory. That error is returned, and
// any other is thrown.
template <typename Calls>
std::expected<std::invoke_result_t<Calls>, DriverOutOfMemoryError> try_allocation(
    const Calls& calls) {
  try {
    return calls();
  } catch (const DriverOutOfMemoryError& error) {
    log(LogLevel::kDebug, error.what());
    return std::unexpected(error);
  }
}

}  // namespace snugfit::driver

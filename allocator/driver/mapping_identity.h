// Distinguishes a mapping from an earlier one at the same address.
#pragma once

#include <cstdint>
#include <optional>

#include "allocator/common/units.h"

namespace snugfit::driver {

inline constexpr std::uint64_t kUnknownBufferId = 0;

struct MappingIdentity {
  Extent extent;
  // CU_POINTER_ATTRIBUTE_BUFFER_ID, which a process never reuses.
  std::uint64_t buffer_id = kUnknownBufferId;

  auto operator<=>(const MappingIdentity&) const = default;
};

// Returns the mapping that contains `address`, if there is one. Needs a driver::ContextGuard.
std::optional<MappingIdentity> identify_mapping(Address address);

}  // namespace snugfit::driver

// The cost model: microseconds for each driver call. docs/benchmarks.md gives the sources.
#pragma once

#include <cstdint>

namespace snugfit::driver_cost {

inline constexpr std::uint64_t kCreateUs = 29;
inline constexpr std::uint64_t kCreateHostUsPerMiB = 115;
inline constexpr std::uint64_t kMapUs = 40;  // With its share of cuMemSetAccess.
inline constexpr std::uint64_t kUnmapUs = 34;
inline constexpr std::uint64_t kReleaseUs = 23;
inline constexpr std::uint64_t kMallocOrFreeUs = 100;
inline constexpr std::uint64_t kEventUs = 2;

inline constexpr std::uint64_t kNewPageUs = kCreateUs + kMapUs;
// To release and later reacquire each.
inline constexpr std::uint64_t kMappingCycleUs = kUnmapUs + kMapUs;
inline constexpr std::uint64_t kPageCycleUs = kMappingCycleUs + kReleaseUs + kCreateUs;
inline constexpr std::uint64_t kHostCycleUsPerMiB = 200;

}  // namespace snugfit::driver_cost

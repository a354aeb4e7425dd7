// The constants of the trace format, shared by the reader and the writer. See docs/traces.md.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace snugfit::trace {

inline constexpr uint64_t kVersion = 1;
inline constexpr std::string_view kVersionPrefix = "# snugfit trace ";
inline constexpr uint64_t kMaxLines = 100'000'000;

enum class Op : uint8_t {
  kAlloc,
  kFree,
  kRecordStream,
  kStep,
  kEmptyCache,
  kPoolCreate,
  kPoolBegin,
  kCaptureBegin,
  kPoolEnd,
  kPoolRelease,
};

// Indexed by Op.
inline constexpr std::array<std::string_view, 10> kOpNames = {
    "alloc",       "free",       "record_stream", "step",     "empty_cache",
    "pool_create", "pool_begin", "capture_begin", "pool_end", "pool_release"};

enum Column : uint8_t { kOp, kId, kBytes, kStream, kDevice, kPool };

// Indexed by Column. The columns from kDevice onward are optional.
inline constexpr std::array<std::string_view, 6> kColumnNames = {"op",     "id",     "bytes",
                                                                 "stream", "device", "pool"};

}  // namespace snugfit::trace

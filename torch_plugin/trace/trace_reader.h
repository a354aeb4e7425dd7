// A validated trace, laid out for fast replay: the file's ids become dense indexes.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "torch_plugin/trace/trace_format.h"

namespace snugfit::trace {

inline constexpr uint64_t kMaxTextBytes = uint64_t{4} << 30;
inline constexpr uint64_t kMaxLineBytes = 4096;
inline constexpr uint64_t kMaxBlockBytes = (uint64_t{1} << 48) - 1;
inline constexpr uint64_t kMaxLiveBlocks = 10'000'000;
inline constexpr uint64_t kMaxDevices = 16;
inline constexpr uint64_t kMaxStreams = 65'535;
inline constexpr uint64_t kMaxPools = 65'535;

struct Event {
  uint64_t bytes = 0;      // Set only for Op::kAlloc.
  uint32_t slot : 24 = 0;  // Index of the live block. Reused after its free.
  Op op : 8 = Op::kStep;
  uint16_t stream = 0;  // Index into Trace::streams.
  uint16_t pool = 0;    // Index into Trace::pool_devices; 0 is the default pool.
};
static_assert(sizeof(Event) == 16 && kMaxLiveBlocks < (1 << 24));

struct Stream {
  int device = 0;
  bool is_default = false;
};

struct Trace {
  std::vector<Event> events;
  std::vector<Stream> streams;
  std::vector<int> pool_devices = {0};
  size_t slot_count = 0;
  uint64_t allocation_count = 0;
  std::vector<uint64_t> peak_live_bytes = {0};  // Indexed by device.

  int device_count() const { return static_cast<int>(peak_live_bytes.size()); }
};

class TraceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Reads a plain or gzipped trace. A TraceError starts with "PATH:LINE: " or "PATH: ".
Trace read_trace(const std::string& path);

}  // namespace snugfit::trace

// The allocator's options. env/config reads them from the environment.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace snugfit {

// The `moves` setting: which free memory may be remapped.
enum class RemapMode : std::uint8_t {
  kEager,   // All that the requesting stream could reuse at its primary address.
  kFenced,  // Only memory whose fence has completed.
  kOff,
};

enum class LogLevel : std::uint8_t { kOff, kError, kWarning, kInfo, kDebug };

// A limit on the reserved memory of each device. When both are set, the lower one applies.
struct Limit {
  std::optional<std::size_t> bytes;
  std::optional<double> device_fraction;
};

// Requests from `from_bytes` up to the next entry round to one of `divisions` steps between
// neighbouring powers of two. 0 and 1 mean no rounding.
struct RoundingRange {
  std::size_t from_bytes = 0;
  std::size_t divisions = 0;
};

// PyTorch's keys that can change at run time. The first three apply to cudaMalloc segments only.
struct SegmentOptions {
  std::optional<std::size_t> max_split_bytes;
  std::size_t max_non_split_rounding_bytes = std::size_t{20} << 20;
  std::optional<double> garbage_collection_threshold;
  std::vector<RoundingRange> rounding;  // In ascending order.
  // graph_capture_record_stream_reuse.
  bool reuse_recorded_blocks_in_capture = false;
  // The user wrote expandable_segments:True. Then private pools use pages too, and no library
  // switches the heap to segments.
  bool is_expandable_explicit = false;
};

struct Options {
  bool expandable_segments = true;
  Limit limit;
  RemapMode remap_mode = RemapMode::kEager;
  // How long a page may stay unused before it is released. Empty disables the release.
  std::optional<std::chrono::milliseconds> idle_release;
  // The limit on host pages, for each device.
  std::size_t spill_bytes = 0;
  // The directory for each process's last out-of-memory report. Empty writes none.
  std::string report_dir;
  // The directory that contains proc/ and sys/, for host memory limits. Not a setting.
  std::string system_root = "/";
  LogLevel log = LogLevel::kWarning;
  SegmentOptions segments;

  // The rest describe the process, and are not settings.
  // The preload library reports every capture, context and peer of other libraries.
  bool has_hooks = false;
  // Whether a library needs cudaMalloc memory from now on. Runs under a heap's lock, on the slow
  // path.
  std::function<bool()> requires_segments;
  // Whether a library may cache RDMA registrations by address. If so, memory is unmapped only where
  // PyTorch would call cudaFree. Runs under a heap's lock.
  std::function<bool()> may_have_registrations = [] { return false; };
  // Replace cuMemAlloc and cuMemFree for segments. Both run under a heap's lock. The first returns
  // null when there is no memory, and the second whether it succeeded.
  std::function<void*(std::size_t)> allocate_segment;
  std::function<bool(void*)> free_segment;
  // An interposer of those may release a live segment's physical memory.
  bool can_segments_be_paused = false;
  // The monotonic clock that times driver calls for the remap budget.
  std::function<std::chrono::nanoseconds()> read_clock = [] {
    return std::chrono::steady_clock::now().time_since_epoch();
  };
};

}  // namespace snugfit

// All that is known about one device at one time. A report is a pure function of this.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "allocator/common/heap_types.h"
#include "allocator/driver/nvml.h"

namespace snugfit::report {

// A library in this process that allocates device memory outside the heap.
struct LibraryUsage {
  std::string name;
  std::size_t bytes = 0;
};

struct LiveBlock {
  std::size_t requested_bytes = 0;
  std::string source;  // "file:line", or empty.
};

struct BlockGroup {
  std::string source;           // When grouped by source line.
  std::size_t block_bytes = 0;  // When grouped by size.
  std::size_t count = 0;
  std::size_t bytes = 0;
};

struct FailedRequest {
  std::optional<std::size_t> request_bytes;  // Empty for a CUDA error, which has no size.
  bool is_external = false;         // A CUDA call by other code, which cannot use the heap's cache.
  bool is_device_inferred = false;  // A CUDA error does not identify the device.
};

// An NVML query's result, and the heap's reserved bytes at that time.
struct NvmlSample {
  driver::NvmlMemoryInfo usage;
  std::size_t reserved_bytes_at_sample = 0;
};

struct ReportInput {
  int device = 0;
  unsigned pid = 0;
  std::optional<std::string> rank;
  std::optional<FailedRequest> failure;

  std::size_t capacity_bytes = 0;         // From CUDA.
  std::optional<std::size_t> free_bytes;  // From CUDA. Empty without a context.
  std::optional<NvmlSample> nvml_sample;
  MemoryUsage heap_usage;
  bool is_remapping_disabled = false;
  std::size_t host_available_bytes = 0;
  std::vector<LibraryUsage> libraries;
  std::vector<BlockGroup> by_size;    // In descending order of bytes.
  std::vector<BlockGroup> by_source;  // Empty unless memory history is enabled.
};

}  // namespace snugfit::report

// Builds a ReportInput from a heap, the driver and NVML. The rest of this directory is pure.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <span>

#include "allocator/driver/device.h"
#include "allocator/heap.h"
#include "allocator/report/report_input.h"

namespace snugfit::report {

// Returns "file:line" or "" for each block, or an empty vector if memory history is disabled.
using SourceLookup =
    std::function<std::vector<std::string>(int device, std::span<const Address> blocks)>;
// Returns the libraries that have allocated memory on `device` outside snugfit's heaps.
using LibraryUsageProvider = std::function<std::vector<LibraryUsage>(int device)>;

class ReportCollector {
 public:
  void set_source_lookup(SourceLookup lookup);
  void set_library_usage_provider(LibraryUsageProvider provider);

  // Never creates a context or synchronizes the device. The caller must not hold the heap's lock.
  ReportInput collect(Heap& heap, const Options& options, const MemoryUsage& heap_usage,
                      std::optional<FailedRequest> failure);

 private:
  struct CachedNvmlSample {
    std::optional<NvmlSample> nvml_sample;
    std::optional<std::size_t>
        free_plus_reserved_bytes;  // The cache key. Empty if there was no context.
    std::chrono::steady_clock::time_point sample_time;
  };

  std::optional<NvmlSample> sample_nvml(const ReportInput& input);
  std::size_t get_host_available_bytes(const Options& options);
  bool has_host_pages(const driver::Device& device);

  std::mutex mutex_;
  SourceLookup source_lookup_;
  LibraryUsageProvider library_usage_provider_;
  std::map<int, CachedNvmlSample> nvml_cache_;
  std::size_t host_available_bytes_ = 0;
  std::chrono::steady_clock::time_point host_available_expiry_;
  std::optional<bool> has_host_pages_;
};

}  // namespace snugfit::report

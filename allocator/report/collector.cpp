#include "allocator/report/collector.h"

#include <unistd.h>

#include <algorithm>

#include "allocator/common/errors.h"
#include "allocator/common/log.h"
#include "allocator/driver/host_memory.h"
#include "allocator/driver/memory.h"
#include "allocator/report/block_groups.h"
#include "allocator/report/diagnosis.h"

namespace snugfit::report {
namespace {

constexpr std::chrono::seconds kCacheTtl(1);

// A DriverError must not replace the error that is being reported.
template <typename Query>
void ignore_driver_errors(const Query& query) {
  try {
    query();
  } catch (const DriverError& error) {
    log(LogLevel::kDebug, error.what());
  }
}

void add_block_groups(Heap& heap, const SourceLookup& lookup, ReportInput& input) {
  std::vector<Address> addresses;
  std::vector<LiveBlock> blocks;
  for (const SegmentInfo& segment : heap.get_segments()) {
    for (const BlockInfo& block : segment.blocks) {
      if (block.state != BlockInfo::kAllocated) continue;
      addresses.push_back(block.address);
      blocks.push_back({block.requested_size, {}});
    }
  }
  input.by_size = group_by_size(blocks);
  if (!lookup) return;
  std::vector<std::string> sources = lookup(input.device, addresses);
  if (sources.size() != blocks.size()) return;
  for (std::size_t index = 0; index < blocks.size(); ++index)
    blocks[index].source = std::move(sources[index]);
  input.by_source = group_by_source(blocks);
}

}  // namespace

void ReportCollector::set_source_lookup(SourceLookup lookup) {
  const std::lock_guard guard(mutex_);
  source_lookup_ = std::move(lookup);
}

void ReportCollector::set_library_usage_provider(LibraryUsageProvider provider) {
  const std::lock_guard guard(mutex_);
  library_usage_provider_ = std::move(provider);
}

// Cached, because NVML takes milliseconds and cuDNN causes many consecutive OOMs. A sample is valid
// for kCacheTtl, or until the memory usage outside the heap changes.
std::optional<NvmlSample> ReportCollector::sample_nvml(const ReportInput& input) {
  const auto now = std::chrono::steady_clock::now();
  const std::size_t free_plus_reserved_bytes =
      input.free_bytes.value_or(0) + input.heap_usage.reserved_bytes;
  const std::lock_guard guard(mutex_);
  CachedNvmlSample& cached = nvml_cache_[input.device];
  if (input.free_bytes && cached.free_plus_reserved_bytes == free_plus_reserved_bytes &&
      now - cached.sample_time < kCacheTtl) {
    return cached.nvml_sample;
  }
  cached = {std::nullopt, std::nullopt, now};
  if (auto usage = driver::query_memory_info(driver::get_pci_bus_id(input.device))) {
    cached.nvml_sample = NvmlSample{*std::move(usage), input.heap_usage.reserved_bytes};
  }
  if (input.free_bytes) cached.free_plus_reserved_bytes = free_plus_reserved_bytes;
  return cached.nvml_sample;
}

// Cached, because reading /proc and /sys would dominate the cost of a caught OOM.
std::size_t ReportCollector::get_host_available_bytes(const Options& options) {
  const auto now = std::chrono::steady_clock::now();
  const std::lock_guard guard(mutex_);
  // With spill set, this value may be the cause of the failure, so it must be current.
  if (options.spill_bytes > 0 || now >= host_available_expiry_) {
    host_available_bytes_ = driver::get_available_host_bytes(options.system_root);
    host_available_expiry_ = now + kCacheTtl;
  }
  return host_available_bytes_;
}

// Spilling is advised only if this is true. Cached, because the probe maps and unmaps a page.
bool ReportCollector::has_host_pages(const driver::Device& device) {
  const std::lock_guard guard(mutex_);
  if (!has_host_pages_) {
    const driver::ContextGuard scope(device);
    has_host_pages_ = driver::probe_host_pages(device).has_value();
  }
  return *has_host_pages_;
}

ReportInput ReportCollector::collect(Heap& heap, const Options& options,
                                     const MemoryUsage& heap_usage,
                                     std::optional<FailedRequest> failure) {
  ReportInput input;
  input.device = heap.get_device();
  input.pid = static_cast<unsigned>(getpid());
  input.failure = failure;
  input.heap_usage = heap_usage;
  input.is_remapping_disabled = options.remap_mode == RemapMode::kOff;
  if (failure) input.host_available_bytes = get_host_available_bytes(options);
  ignore_driver_errors([&] {
    input.capacity_bytes = driver::get_total_bytes(input.device);
    if (!driver::has_primary_context(input.device)) return;
    driver::Device device(input.device);
    device.open();
    input.free_bytes = device.get_free_bytes();
    if (failure && can_spill(input) && heap_usage.spill_limit == 0) {
      input.heap_usage.is_host_vmm_unsupported = !has_host_pages(device);
    }
  });
  ignore_driver_errors([&] { input.nvml_sample = sample_nvml(input); });

  // The callbacks may acquire the GIL, so they run without `mutex_`.
  std::unique_lock guard(mutex_);
  const SourceLookup lookup = source_lookup_;
  const LibraryUsageProvider provider = library_usage_provider_;
  guard.unlock();
  add_block_groups(heap, lookup, input);
  if (provider) input.libraries = provider(input.device);
  std::ranges::stable_sort(input.libraries, std::greater(), &LibraryUsage::bytes);
  return input;
}

}  // namespace snugfit::report

// All differences between the supported PyTorch releases. The oldest is 2.11.
#pragma once

#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/headeronly/version.h>

#define SNUGFIT_TORCH_RELEASE (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR)

// SNUGFIT_SINCE_2_N(code) is `code` from release 2.N on, and nothing before it.
#if SNUGFIT_TORCH_RELEASE >= 212
#define SNUGFIT_SINCE_2_12(...) __VA_ARGS__
#else
#define SNUGFIT_SINCE_2_12(...)
#endif
#if SNUGFIT_TORCH_RELEASE >= 213
#define SNUGFIT_SINCE_2_13(...) __VA_ARGS__
#else
#define SNUGFIT_SINCE_2_13(...)
#endif
#if SNUGFIT_TORCH_RELEASE >= 214
#define SNUGFIT_SINCE_2_14(...) __VA_ARGS__
#else
#define SNUGFIT_SINCE_2_14(...)
#endif
#if SNUGFIT_TORCH_RELEASE >= 216
#define SNUGFIT_SINCE_2_16(...) __VA_ARGS__
#else
#define SNUGFIT_SINCE_2_16(...)
#endif

// The methods added to CUDAAllocator after 2.11, as X(since, result, name, parameters, arguments).
// The adapter defines them all in every release, and the recorder forwards those that exist.
// clang-format off
#define SNUGFIT_NEWER_METHODS(X)                                                                   \
  X(SNUGFIT_SINCE_2_12, void, attachOomRejectionObserver,                                          \
    (caching::OutOfMemoryObserver observer), (std::move(observer)))                                \
  X(SNUGFIT_SINCE_2_12, std::shared_ptr<c10::GatheredContext>, getContextForPointer,               \
    (const void* pointer), (pointer))                                                              \
  X(SNUGFIT_SINCE_2_13, void, markCaptureBegin, (c10::DeviceIndex device), (device))               \
  X(SNUGFIT_SINCE_2_13, void, markCaptureEnd, (c10::DeviceIndex device), (device))                 \
  X(SNUGFIT_SINCE_2_14, bool, supportsUserMetadata, (), ())                                        \
  X(SNUGFIT_SINCE_2_14, void, annotateMemory,                                                      \
    (const void* pointer, const std::string& metadata), (pointer, metadata))                       \
  X(SNUGFIT_SINCE_2_16, bool, isCaptureContext, (c10::DeviceIndex device), (device))               \
  X(SNUGFIT_SINCE_2_16, void, restoreExpandableSegment,                                            \
    (c10::DeviceIndex device, cudaStream_t stream, c10::MempoolId_t pool, bool is_small,           \
     size_t address, size_t range_bytes, size_t page_bytes,                                        \
     caching::Expandable_Segments_Handle_Type handles, const torch_compat::MappedRanges& runs),                \
    (device, stream, pool, is_small, address, range_bytes, page_bytes, handles, runs))
// clang-format on

// Accessors for fields and settings added after 2.11. They do nothing in a release without them.
namespace snugfit::torch_compat {

namespace caching = c10::cuda::CUDACachingAllocator;

// A later release may compile and still add virtual methods, whose base versions would be called.
inline constexpr bool kIsTestedRelease = SNUGFIT_TORCH_RELEASE <= 216;

using MappedRanges = std::vector<std::pair<size_t, size_t>>;  // Offsets and sizes.

// The fraction of device memory above which requests are rejected, if that policy is enabled.
inline std::optional<double> get_rejection_fraction() {
  SNUGFIT_SINCE_2_12(
      using Config = caching::CUDAAllocatorConfig;
      if (Config::throw_on_cudamalloc_oom()) { return Config::per_process_memory_fraction(); })
  return std::nullopt;
}

inline void set_rejection_count([[maybe_unused]] caching::DeviceStats& stats,
                                [[maybe_unused]] int64_t count) {
  SNUGFIT_SINCE_2_12(stats.num_oom_rejections = count;)
}

inline void set_pool_bytes([[maybe_unused]] caching::DeviceStats& stats,
                           [[maybe_unused]] c10::MempoolId_t pool,
                           [[maybe_unused]] const c10::CachingAllocator::StatArray& bytes) {
  SNUGFIT_SINCE_2_13(stats.reserved_bytes_by_private_pools[pool] = bytes;)
}

inline void add_newer_settings([[maybe_unused]] caching::AllocatorConfigInfo& settings) {
  SNUGFIT_SINCE_2_13(using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;
                     settings.max_round_threshold = Config::pinned_max_round_threshold();
                     settings.max_cached_size = Config::pinned_max_cached_size();)
}

inline void set_address_range([[maybe_unused]] caching::SegmentInfo& segment,
                              [[maybe_unused]] size_t base, [[maybe_unused]] size_t bytes) {
  SNUGFIT_SINCE_2_16(segment.expandable_segment_base = base;
                     segment.expandable_reservation_size = bytes;
                     segment.expandable_segment_size = 2 << 20;)  // Every page is a multiple.
}

inline std::optional<caching::TraceEntry::Action> get_annotate_action() {
  return {SNUGFIT_SINCE_2_14(caching::TraceEntry::ANNOTATE)};
}

}  // namespace snugfit::torch_compat

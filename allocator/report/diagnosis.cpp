#include "allocator/report/diagnosis.h"

#include <algorithm>
#include <array>

namespace snugfit::report {
namespace {

constexpr std::size_t kMaxContextBytes = 768 * kMiB;

// Exceeds any device's capacity, and does not overflow in the sums below.
constexpr std::size_t kMaxRequestBytes = std::size_t{1} << 63;

void compute_required_bytes(const ReportInput& input, const MemoryBreakdown& breakdown,
                            Diagnosis& diagnosis) {
  const std::size_t granularity = input.heap_usage.granularity;
  const std::optional<std::size_t> request = input.failure.value().request_bytes;
  diagnosis.required_bytes = round_up(std::min(request.value_or(0), kMaxRequestBytes), granularity);
  diagnosis.is_estimate = !request || !has_context(input);
  if (!diagnosis.is_estimate) return;
  diagnosis.required_bytes += round_up(estimate_context_bytes(input.capacity_bytes), granularity);
  // The failure shows that more than the free memory was required, unless any context would fit.
  if (breakdown.free_bytes < kMaxContextBytes) {
    diagnosis.required_bytes = std::max(
        diagnosis.required_bytes, round_down(breakdown.free_bytes, granularity) + granularity);
  }
}

struct LimitUsage {
  std::size_t limit_bytes = SIZE_MAX;
  std::size_t used_bytes = 0;

  std::size_t get_available_bytes() const { return saturating_sub(limit_bytes, used_bytes); }
};

// External requests are subject only to the limit that libraries share with the heap.
LimitUsage find_strictest_limit(const ReportInput& input) {
  const MemoryUsage& heap_usage = input.heap_usage;
  const LimitUsage shared{heap_usage.shared_limit,
                          heap_usage.reserved_bytes + heap_usage.external_bytes};
  const bool is_heap_limit_stricter =
      heap_usage.limit < saturating_sub(shared.limit_bytes, heap_usage.external_bytes);
  return is_heap_limit_stricter && !input.failure.value().is_external
             ? LimitUsage{heap_usage.limit, heap_usage.reserved_bytes}
             : shared;
}

std::size_t compute_library_bytes(const ReportInput& input, const MemoryBreakdown& breakdown) {
  std::size_t attributed_bytes = 0;
  for (const LibraryUsage& library : input.libraries) attributed_bytes += library.bytes;
  return std::max(
      std::min(attributed_bytes, breakdown.this_process_bytes),
      saturating_sub(breakdown.this_process_bytes, estimate_context_bytes(input.capacity_bytes)));
}

}  // namespace

std::string_view get_cause_name(OomCause cause) {
  constexpr std::array<std::string_view, 9> kNames = {
      "request_too_large", "does_not_fit",  "other_processes", "other_libraries", "limit",
      "private_pools",     "fragmentation", "driver_refused",  "custom_allocator"};
  return kNames.at(static_cast<std::size_t>(cause));
}

// Larger devices have more multiprocessors, and a context grows with them.
std::size_t estimate_context_bytes(std::size_t capacity) {
  return std::min(capacity / 16, kMaxContextBytes);
}

bool can_spill(const ReportInput& input) {
  const MemoryUsage& heap_usage = input.heap_usage;
  return !input.failure.value().is_external && has_context(input) && heap_usage.is_paged &&
         !heap_usage.is_capturing && !heap_usage.is_pool_open &&
         !heap_usage.is_host_vmm_unsupported;
}

Diagnosis diagnose(const ReportInput& input, const MemoryBreakdown& breakdown) {
  const MemoryUsage& heap_usage = input.heap_usage;
  const bool is_external = input.failure.value().is_external;
  Diagnosis diagnosis;
  compute_required_bytes(input, breakdown, diagnosis);

  // The heap reclaims idle and deferred memory for its own requests, except during a capture.
  const std::size_t releasable_bytes = breakdown.idle_bytes + breakdown.deferred_bytes;
  const std::size_t reusable_bytes = is_external || heap_usage.is_capturing ? 0 : releasable_bytes;
  const std::size_t growth_bytes = saturating_sub(diagnosis.required_bytes, reusable_bytes);
  const std::size_t capacity_excess = saturating_sub(growth_bytes, breakdown.free_bytes);
  const LimitUsage limit = find_strictest_limit(input);
  // A lowered limit may already be below the reserved bytes.
  const std::size_t limit_excess =
      saturating_sub(saturating_sub(limit.used_bytes, reusable_bytes) + diagnosis.required_bytes,
                     limit.limit_bytes);
  diagnosis.limit_bytes = limit.limit_bytes;
  diagnosis.required_limit_bytes = limit_excess > 0 ? limit.limit_bytes + limit_excess : 0;
  diagnosis.exceeds_capacity = capacity_excess > 0;
  diagnosis.exceeds_limit = limit_excess > 0;

  // Host pages can cover an excess over either the capacity or the limit.
  const std::size_t device_shortfall = std::max(capacity_excess, limit_excess);
  const std::size_t idle_host_bytes =
      saturating_sub(heap_usage.host_reserved_bytes, heap_usage.spilled_bytes);
  std::size_t spill_available_bytes = 0;
  if (can_spill(input)) {
    const std::size_t spill_bytes =
        round_up(std::min(device_shortfall, diagnosis.required_bytes), heap_usage.granularity);
    if (spill_bytes > 0 && spill_bytes <= input.host_available_bytes &&
        heap_usage.host_reserved_bytes + spill_bytes > heap_usage.spill_limit) {
      diagnosis.required_spill_bytes = heap_usage.host_reserved_bytes + spill_bytes;
    }
    spill_available_bytes = round_down(
        idle_host_bytes +
            std::min(input.host_available_bytes,
                     saturating_sub(heap_usage.spill_limit, heap_usage.host_reserved_bytes)),
        heap_usage.granularity);
  }
  diagnosis.shortfall_bytes = saturating_sub(device_shortfall, spill_available_bytes);

  if (diagnosis.shortfall_bytes == 0) {
    diagnosis.cause =
        heap_usage.custom_allocator_failed ? OomCause::kCustomAllocator : OomCause::kDriverRefused;
  } else if (input.failure.value().request_bytes.value_or(0) > input.capacity_bytes) {
    diagnosis.cause = OomCause::kRequestTooLarge;
  } else {
    const auto consider_cause = [&](OomCause cause, std::size_t bytes, bool is_sufficient) {
      if (!is_sufficient || bytes <= diagnosis.reclaimable_bytes) return;
      diagnosis.cause = cause;
      diagnosis.reclaimable_bytes = bytes;
    };
    const auto consider_heap_cause = [&](OomCause cause, std::size_t bytes) {
      consider_cause(cause, bytes, bytes >= diagnosis.shortfall_bytes);
    };
    const auto consider_external_cause = [&](OomCause cause, std::size_t bytes) {
      consider_cause(cause, bytes,
                     bytes >= diagnosis.shortfall_bytes && limit_excess <= spill_available_bytes);
    };
    // A process without a context has no device memory, so unknown memory belongs to others.
    consider_external_cause(
        OomCause::kOtherProcesses,
        breakdown.other_process_bytes + (has_context(input) ? 0 : breakdown.unknown_bytes));
    consider_external_cause(OomCause::kOtherLibraries, compute_library_bytes(input, breakdown));
    consider_cause(OomCause::kLimit,
                   saturating_sub(breakdown.free_bytes, limit.get_available_bytes()),
                   capacity_excess <= spill_available_bytes);
    consider_heap_cause(
        OomCause::kPrivatePools,
        breakdown.private_pool_bytes + (heap_usage.is_capturing ? releasable_bytes : 0));
    consider_heap_cause(OomCause::kFragmentation,
                        breakdown.partly_used_bytes +
                            (is_external && !heap_usage.is_capturing ? releasable_bytes : 0));
  }
  return diagnosis;
}

}  // namespace snugfit::report

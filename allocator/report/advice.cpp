#include "allocator/report/advice.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "allocator/report/format.h"

namespace snugfit::report {
namespace {

// PyTorch's message, which programs match.
constexpr const char* kCustomAllocatorFailure =
    "The custom allocator backing this MemPool returned nullptr.";

std::string format_cause(const ReportInput& input, const MemoryBreakdown& breakdown,
                         const Diagnosis& diagnosis) {
  const std::string reclaimable = format_bytes(diagnosis.reclaimable_bytes);
  switch (diagnosis.cause) {
    case OomCause::kRequestTooLarge:
      return "The request exceeds the GPU's total capacity.";
    case OomCause::kDoesNotFit:
      if (breakdown.unknown_bytes < diagnosis.shortfall_bytes) {
        return std::format("{} is already allocated.",
                           format_bytes(breakdown.get_allocated_bytes()));
      }
      return std::format("{} is allocated, and {} unaccounted for.",
                         format_bytes(breakdown.get_allocated_bytes()),
                         format_bytes(breakdown.unknown_bytes));
    case OomCause::kOtherProcesses:
      return has_context(input) ? std::format("Other processes use {}.", reclaimable)
                                : "Other processes leave no memory for a CUDA context.";
    case OomCause::kOtherLibraries:
      return std::format("Other code in this process uses about {}.", reclaimable);
    case OomCause::kLimit:
      return std::format("The GPU has enough free memory, but the limit is {}.",
                         format_bytes(diagnosis.limit_bytes));
    case OomCause::kPrivatePools:
      return std::format("CUDA graphs or memory pools reserve {} of free memory.", reclaimable);
    case OomCause::kFragmentation:
      return std::format("{} is reserved, but this request cannot use it.", reclaimable);
    case OomCause::kDriverRefused:
      return "The driver reports enough free memory, but the call failed.";
    case OomCause::kCustomAllocator:
      return kCustomAllocatorFailure;
  }
  return {};
}

std::string get_fragmentation_advice(const ReportInput& input) {
  const MemoryUsage& heap_usage = input.heap_usage;
  if (input.failure.value().is_external) return "Call torch.cuda.empty_cache() before this call.";
  if (!heap_usage.is_paged && !heap_usage.is_vmm_unsupported) {
    return "Set SNUGFIT_CONF=expandable_segments:True, so that free blocks can be remapped.";
  }
  if (!heap_usage.is_paged) {
    return "CUDA virtual memory management is unavailable. Try SNUGFIT_CONF=max_split_size_mb:128.";
  }
  if (input.is_remapping_disabled)
    return "Set SNUGFIT_CONF=moves:eager, so that free blocks can be remapped.";
  return "Live tensors keep those pages partly used. Allocate long-lived tensors first, or in one "
         "buffer.";
}

std::string get_capacity_advice(const MemoryBreakdown& breakdown, const Diagnosis& diagnosis) {
  const std::size_t other_bytes = breakdown.get_cached_bytes() - breakdown.idle_bytes -
                                  breakdown.deferred_bytes + breakdown.other_process_bytes +
                                  breakdown.unknown_bytes;
  if (!diagnosis.exceeds_limit && breakdown.unknown_bytes >= diagnosis.shortfall_bytes) {
    return "Find the unknown memory with nvidia-smi, on the host if this is a container.";
  }
  if (diagnosis.exceeds_limit && diagnosis.exceeds_capacity) {
    return std::format("Use less memory: both the GPU and the limit of {} are too small.",
                       format_bytes(diagnosis.limit_bytes));
  }
  if (other_bytes >= diagnosis.shortfall_bytes) {
    return "No single category above covers the shortfall, but freeing several of them would.";
  }
  return "Use less memory (smaller batches, checkpointing, lower precision) or a larger GPU.";
}

// Rounds up to a multiple of 0.01.
double compute_capacity_fraction(std::size_t bytes, const ReportInput& input) {
  const double fraction = static_cast<double>(bytes) / static_cast<double>(input.capacity_bytes);
  return std::min(std::ceil(100 * fraction) / 100, 1.0);
}

std::string get_driver_advice(const ReportInput& input) {
  if (input.failure.value().request_bytes) {
    return "Some free memory may be unusable, or was freed after the failure. Leave more free, or "
           "retry.";
  }
  return "The call may have requested more than the free memory, or pinned host memory.";
}

std::string get_primary_advice(const ReportInput& input, const MemoryBreakdown& breakdown,
                               const Diagnosis& diagnosis) {
  const MemoryUsage& heap_usage = input.heap_usage;
  switch (diagnosis.cause) {
    case OomCause::kRequestTooLarge:
      return "Check this tensor's shape, or compute it in pieces.";
    case OomCause::kDoesNotFit:
      return get_capacity_advice(breakdown, diagnosis);
    case OomCause::kOtherProcesses:
      return "Stop the other processes, or choose another GPU with CUDA_VISIBLE_DEVICES.";
    case OomCause::kOtherLibraries:
      return "Free or limit it (TensorFlow: TF_FORCE_GPU_ALLOW_GROWTH=true; JAX: "
             "XLA_PYTHON_CLIENT_PREALLOCATE=false).";
    case OomCause::kLimit:
      return std::format(
          "Raise the limit to at least SNUGFIT_CONF=limit:{}, and any memory fraction to {:.2f}.",
          format_size_option(diagnosis.required_limit_bytes),
          compute_capacity_fraction(diagnosis.required_limit_bytes, input));
    case OomCause::kPrivatePools:
      return heap_usage.is_capturing && breakdown.private_pool_bytes < diagnosis.shortfall_bytes
                 ? "A capture cannot use idle memory. Call torch.cuda.empty_cache() before it."
                 : "Delete unused graphs and MemPools, or share one: torch.cuda.graph(g, "
                   "pool=...).";
    case OomCause::kFragmentation:
      return get_fragmentation_advice(input);
    case OomCause::kDriverRefused:
      return get_driver_advice(input);
    case OomCause::kCustomAllocator:
      return "Check preceding allocator warnings or logs: it may have a limit or an error of its "
             "own.";
  }
  return {};
}

std::string get_secondary_advice(const ReportInput& input, const MemoryBreakdown& breakdown,
                                 const Diagnosis& diagnosis) {
  if (input.failure.value().is_device_inferred) {
    return "CUDA does not report which GPU failed. This GPU is full, and the current GPU is not.";
  }
  // A request above the limit fails before the custom allocator is called.
  if (input.heap_usage.custom_allocator_failed && diagnosis.shortfall_bytes > 0 &&
      !diagnosis.exceeds_limit) {
    return kCustomAllocatorFailure;
  }
  // Reclaiming under 5% of the allocated bytes may satisfy this request but not the next.
  if (diagnosis.reclaimable_bytes > 0 &&
      diagnosis.reclaimable_bytes < breakdown.get_allocated_bytes() / 20) {
    return "That frees little memory, since live tensors fill the GPU. Use less memory too.";
  }
  return {};
}

std::string get_spill_advice(const ReportInput& input, const Diagnosis& diagnosis) {
  const MemoryUsage& heap_usage = input.heap_usage;
  if (diagnosis.required_spill_bytes) {
    return std::format(
        "Spilling would have satisfied this request, slowly: SNUGFIT_CONF=spill:{} or more.",
        format_size_option(*diagnosis.required_spill_bytes));
  }
  if (heap_usage.spill_limit == 0 && diagnosis.cause == OomCause::kDriverRefused &&
      can_spill(input) && diagnosis.required_bytes <= input.host_available_bytes) {
    return std::format("Spilling may satisfy this request, slowly: SNUGFIT_CONF=spill:{} or more.",
                       format_size_option(diagnosis.required_bytes));
  }
  if (heap_usage.spill_limit == 0 || input.failure.value().is_external || !has_context(input))
    return {};
  if (!heap_usage.is_paged)
    return "spill is set, but it needs expandable_segments:True and virtual memory.";
  if (heap_usage.is_host_vmm_unsupported) {
    return "spill is set, but the driver cannot create host pages. They need CUDA 12.2, and may be "
           "disabled.";
  }
  if (!can_spill(input)) return "spill is set, but graphs and memory pools never spill.";
  if (diagnosis.cause == OomCause::kDriverRefused)
    return "The driver also failed to create host pages for spill.";
  return std::format("spill is set, but the host or its cgroup has only {} available.",
                     format_bytes(input.host_available_bytes));
}

}  // namespace

std::string format_summary(const ReportInput& input, const MemoryBreakdown& breakdown,
                           const Diagnosis& diagnosis) {
  const std::string shortfall =
      diagnosis.shortfall_bytes == 0
          ? "no shortfall"
          : std::format("{}{} short", diagnosis.is_estimate ? "about " : "",
                        format_bytes(diagnosis.shortfall_bytes));
  return std::format("Verdict: {}, {}. {}", get_cause_name(diagnosis.cause), shortfall,
                     format_cause(input, breakdown, diagnosis));
}

std::vector<std::string> build_advice(const ReportInput& input, const MemoryBreakdown& breakdown,
                                      const Diagnosis& diagnosis) {
  std::vector<std::string> lines = {get_primary_advice(input, breakdown, diagnosis),
                                    get_secondary_advice(input, breakdown, diagnosis),
                                    get_spill_advice(input, diagnosis)};
  std::erase(lines, "");
  return lines;
}

}  // namespace snugfit::report

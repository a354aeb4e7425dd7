#include "allocator/policy/remap_budget.h"

#include <algorithm>
#include <cmath>

#include "allocator/common/driver_costs.h"
#include "allocator/common/units.h"

namespace snugfit {
namespace {

constexpr auto kMappingUs = static_cast<double>(driver_cost::kMapUs);
constexpr auto kNewPageUs = static_cast<double>(driver_cost::kNewPageUs);

// Added to the allocation count, so that the warm-up rates apply for about this many allocations.
constexpr double kWarmupAllocationCount = 2000;

// Refill rates. Growing by pages of 20 MiB, as PyTorch does, costs half of the first.
constexpr double kWarmupBudgetUsPerMiB = 6.9;
constexpr double kSteadyBudgetUsPerMiB = kWarmupBudgetUsPerMiB / 5;
constexpr double kUsPerAllocation = 0.2;
constexpr double kMaxBudgetUs = 100'000;

constexpr std::size_t kNegligibleWaste = 16 * kMiB;
// Above this waste, remapping may make the balance negative.
constexpr double kWasteThresholdFraction = 0.015;
constexpr std::size_t kWasteThresholdBytes = 48 * kMiB;
// The first steps set a job's peak, so the warm-up may spend this on each MiB above the threshold.
constexpr double kWarmupUsPerExcessMiB = 30;

double get_offset_allocation_count(std::uint64_t allocation_count) {
  return static_cast<double>(allocation_count) + kWarmupAllocationCount;
}

double get_max_deficit_us(const RemapBudget::Request& request) {
  return kUsPerAllocation * get_offset_allocation_count(request.allocation_count);
}

// By how much growing would make the waste exceed `fraction` of the demand plus `bytes`.
double get_excess_mib(const RemapBudget::Request& request, double fraction, std::size_t bytes) {
  const double allowed = static_cast<double>(request.demand_bytes) * (1 + fraction) + bytes;
  return (static_cast<double>(request.reserved_bytes_after_growth) - allowed) / kMiB;
}

}  // namespace

void RemapBudget::refill_budget(const Request& request) {
  const double previous_count = get_offset_allocation_count(allocation_count_);
  const double current_count = get_offset_allocation_count(request.allocation_count);
  if (balance_us_ > 0) {
    // The integral of a constant refill, while the balance decays with the square of the count.
    const double decay_factor = std::pow(previous_count / current_count, 2);
    balance_us_ = balance_us_ * decay_factor +
                  kUsPerAllocation * (current_count - previous_count * decay_factor) / 3;
  } else {
    balance_us_ += kUsPerAllocation * (current_count - previous_count);
  }

  const double warmup_weight = std::min(1.0, 2 * kWarmupAllocationCount / current_count);
  const double grown_mib =
      static_cast<double>(saturating_sub(request.demand_bytes, demand_bytes_)) / kMiB;
  balance_us_ += grown_mib * std::lerp(kSteadyBudgetUsPerMiB, kWarmupBudgetUsPerMiB, warmup_weight);
  balance_us_ -= kNewPageUs * static_cast<double>(request.page_count - page_count_);
  balance_us_ = std::clamp(balance_us_, -get_max_deficit_us(request), kMaxBudgetUs);

  allocation_count_ = request.allocation_count;
  page_count_ = request.page_count;
  demand_bytes_ = request.demand_bytes;  // It falls after a release, so regrowth refills too.
}

bool RemapBudget::is_growth_waste_negligible(const Request& request) {
  refill_budget(request);
  // An alias for a growing size would soon be too short.
  return get_excess_mib(request, 0, kNegligibleWaste) <= 0 ||
         (request.is_growing_size && get_excess_mib(request, kWasteThresholdFraction, 0) <= 0);
}

bool RemapBudget::is_within_budget(const Request& request, std::size_t mapping_count,
                                   std::ptrdiff_t saved_page_count) const {
  const double cost_us = static_cast<double>(mapping_count) * get_mapping_us() -
                         static_cast<double>(saved_page_count) * kNewPageUs;
  double budget_us = balance_us_;
  if (const double excess = get_excess_mib(request, kWasteThresholdFraction, kWasteThresholdBytes);
      excess > 0) {
    const double warmup_weight =
        std::pow(kWarmupAllocationCount / get_offset_allocation_count(request.allocation_count), 3);
    budget_us += get_max_deficit_us(request) + kWarmupUsPerExcessMiB * excess * warmup_weight;
  }
  return cost_us <= std::max(0.0, budget_us);
}

void RemapBudget::record_remap_cost(std::size_t mapping_count, double elapsed_us) {
  std::shift_right(recent_mapping_us_.begin(), recent_mapping_us_.end(), 1);
  recent_mapping_us_.front() = elapsed_us / static_cast<double>(mapping_count);
  balance_us_ -= static_cast<double>(mapping_count) * get_mapping_us();
}

// Uses the minimum of several measurements, since one may include a preemption of the thread.
double RemapBudget::get_mapping_us() const {
  return std::max(kMappingUs, std::ranges::min(recent_mapping_us_));
}

}  // namespace snugfit

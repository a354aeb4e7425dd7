// Weighs the driver time that remapping costs against the memory that it saves.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace snugfit {

// A token bucket of driver time. Growth of the peak and allocations refill it, and new pages and
// mappings drain it. The balance decays, so that a long-running job spends little.
class RemapBudget {
 public:
  struct Request {
    std::size_t demand_bytes;  // The peak of the active bytes, this request included.
    std::size_t reserved_bytes_after_growth;  // If the request is served from new pages alone.
    std::uint64_t allocation_count;           // Cumulative.
    std::uint64_t page_count;                 // Cumulative.
    bool is_growing_size;                     // As detected by GrowthRounding.
  };

  // Whether growing wastes so little that no remapping should be planned. Call it first for each
  // request, since it refills the budget.
  bool is_growth_waste_negligible(const Request& request);
  // Whether to create `mapping_count` mappings in order to avoid `saved_page_count` new pages.
  bool is_within_budget(const Request& request, std::size_t mapping_count,
                        std::ptrdiff_t saved_page_count) const;
  // Charges for mappings that were created, and records their measured duration.
  void record_remap_cost(std::size_t mapping_count, double elapsed_us);

 private:
  void refill_budget(const Request& request);
  double get_mapping_us() const;

  double balance_us_ = 0;
  std::uint64_t allocation_count_ = 0;
  std::uint64_t page_count_ = 0;
  std::size_t demand_bytes_ = 0;
  std::array<double, 3> recent_mapping_us_{};
};

}  // namespace snugfit

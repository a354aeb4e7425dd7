#include "allocator/report/limit_estimate.h"

#include <utility>
#include <vector>

#include "tests/allocator/report/simulated_heap.h"

namespace snugfit::report {
namespace {

class LimitEstimate : public SimulatedHeap, public testing::WithParamInterface<std::uint64_t> {
 protected:
  // A model of training: weights, activations of varying length, gradients and optimizer state.
  LifetimeStats run_training(std::size_t capacity_mib, std::uint64_t seed) {
    TearDown();
    create_heap(capacity_mib);
    test::Random random(seed);
    const auto draw_sizes = [&] {
      std::vector<std::size_t> sizes(random.next_between(2, 6));
      for (std::size_t& size : sizes)
        size = random.next_between(16 * kMiB, 32 * kMiB) >> random.next_below(6);
      return sizes;
    };
    const std::vector<std::size_t> weights = draw_sizes();
    const std::vector<std::size_t> activations = draw_sizes();
    const std::size_t layer_count = random.next_between(20, 60) * weights.size();
    const auto allocate_parameters = [&] {
      for (std::size_t index = 0; index < layer_count; ++index)
        allocate_and_write(weights[index % weights.size()] / 2);
    };
    allocate_parameters();
    for (int step = 0; step < 8; ++step) {
      const std::size_t percent = random.next_between(20, 100);
      std::vector<void*> saved(layer_count);
      for (std::size_t index = 0; index < layer_count; ++index) {
        void* input =
            allocate_and_write(activations[(index + 1) % activations.size()] * percent / 100);
        saved[index] = allocate_and_write(activations[index % activations.size()] * percent / 100);
        heap->free(input);
      }
      for (std::size_t index = layer_count; index-- > 0;) {
        heap->free(
            std::exchange(saved[index], allocate_and_write(weights[index % weights.size()] / 2)));
      }
      if (step == 0) allocate_parameters();
      for (void* gradient : saved) heap->free(gradient);
      snugfit_sim_finish_all();
    }
    return heap->get_lifetime_stats();
  }
};

TEST_P(LimitEstimate, JobSucceedsAtEstimatedLimit) {
  const LifetimeStats unconstrained = run_training(81920, GetParam());
  const std::size_t min_limit = estimate_min_limit(unconstrained);
  EXPECT_LT(min_limit, unconstrained.peak_live_bytes + unconstrained.peak_live_bytes / 10);
  EXPECT_NO_THROW(run_training(min_limit / kMiB, GetParam()));
}

// These leave more pages partly used on the small device than on the large one.
INSTANTIATE_TEST_SUITE_P(Seeds, LimitEstimate, testing::Values(47, 95, 279));

}  // namespace
}  // namespace snugfit::report

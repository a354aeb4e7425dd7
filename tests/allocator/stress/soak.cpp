// Runs training-like steps with drifting sizes and short-lived streams. The heap's usage of each
// resource must stay bounded, and its waste must stay within the target.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cmath>
#include <print>

#include "allocator/heap.h"
#include "tests/support/host_allocation_hooks.h"
#include "tests/support/simulator_helpers.h"

namespace snugfit::test {
namespace {

class TrainingWorkload {
 public:
  static constexpr std::size_t kLayerCount = 100;
  static constexpr std::size_t kAllocationsPerStep = 4 * kLayerCount + 1;

  TrainingWorkload(std::uint64_t seed, const Options& options)
      : random_(seed), heap_(Heap::create(0, options)) {
    for (std::size_t& width : widths_) width = std::size_t{256} << random_.next_below(10);
    for (std::size_t layer = 0; layer < kLayerCount; ++layer) {
      heap_->allocate(widths_[layer] * 512, nullptr);  // Weights.
    }
  }

  Heap& heap() { return *heap_; }

  void run_step() {
    if (step_count_++ % kStepsPerStream == 0) replace_stream();
    const std::size_t token_count = get_next_sequence_length();
    std::array<void*, kLayerCount> activations{};
    for (std::size_t layer = 0; layer < kLayerCount; ++layer) {
      void* scratch = heap_->allocate(random_.next_between(1, 16 * kKiB), worker_stream_);
      activations[layer] = heap_->allocate(widths_[layer] * token_count, worker_stream_);
      heap_->free(scratch);
    }
    for (std::size_t layer = kLayerCount; layer-- > 0;) {
      void* gradient = heap_->allocate(widths_[layer] * token_count, worker_stream_);
      heap_->free(activations[layer]);
      heap_->free(heap_->allocate(random_.next_between(1, 200 * kKiB), worker_stream_));
      heap_->free(gradient);
    }
    // A result that another stream reads, and that outlives its own stream.
    void* result = heap_->allocate(random_.next_between(1, random_.one_in(2) ? kKiB : 3 * kMiB),
                                   worker_stream_);
    snugfit_sim_touch(worker_stream_, to_address(result), 1);
    order_streams(worker_stream_, nullptr);
    snugfit_sim_read(nullptr, to_address(result), 1);
    heap_->record_stream(result, 0, nullptr);
    heap_->free(std::exchange(random_.pick(results_), result));

    snugfit_sim_finish_all();
    if (step_count_ % 8 == 0) heap_->release_idle(step_count_ * std::chrono::milliseconds(100));
  }

 private:
  static constexpr std::size_t kStepsPerStream = 10;

  void replace_stream() {
    if (worker_stream_ != nullptr) check_cuda(cudaStreamDestroy(worker_stream_));
    worker_stream_ = create_stream();
  }

  // A sine wave plus noise, between 200 and 2,000. Its period is independent of the other
  // intervals.
  std::size_t get_next_sequence_length() {
    const double wave = std::sin(static_cast<double>(step_count_) / 37);
    return static_cast<std::size_t>(1000 + 800 * wave) + random_.next_below(200);
  }

  Random random_;
  std::unique_ptr<Heap> heap_;
  std::array<std::size_t, kLayerCount> widths_{};
  std::array<void*, 32> results_{};
  Stream worker_stream_ = nullptr;
  std::size_t step_count_ = 0;
};

struct Resource {
  const char* name;
  std::uint64_t (*get_usage)();
  std::array<std::uint64_t, 4> peak_in_quarter{};

  // Any steady leak doubles the usage between the second quarter and the last.
  bool is_bounded() const {
    const std::uint64_t first_half_peak = std::max(peak_in_quarter[0], peak_in_quarter[1]);
    return peak_in_quarter[3] <= first_half_peak + first_half_peak / 4 + 4;
  }
};

int run_soak_test(std::uint64_t allocation_count, std::uint64_t seed, const Options& options) {
  const std::uint64_t steps_per_quarter =
      allocation_count / TrainingWorkload::kAllocationsPerStep / 4 + 1;
  SnugfitSimConfig config = make_two_device_config(80 * kGiB);
  config.devices = 1;
  snugfit_sim_reset(&config);
  check_cuda(cudaSetDevice(0));
  TrainingWorkload workload(seed, options);

  std::array resources{
      Resource{"host KiB", [] { return get_host_bytes_in_use() / kKiB; }},
      Resource{"device MiB", [] { return snugfit_sim_held_bytes(0) / kMiB; }},
      Resource{"address MiB", [] { return snugfit_sim_counters().reserved_address_bytes / kMiB; }},
      Resource{"mappings", [] { return snugfit_sim_counters().live_mappings; }},
      Resource{"events", [] { return snugfit_sim_counters().live_events; }}};
  for (std::uint64_t step = 0; step < 4 * steps_per_quarter; ++step) {
    workload.run_step();
    for (Resource& resource : resources) {
      std::uint64_t& peak = resource.peak_in_quarter[step / steps_per_quarter];
      peak = std::max(peak, resource.get_usage());
    }
  }
  workload.heap().check_consistency();
  check_no_violations();

  bool has_passed = true;
  std::println("Peak in each quarter of the run:");
  for (const Resource& resource : resources) {
    std::print("{:>12}", resource.name);
    for (const std::uint64_t peak : resource.peak_in_quarter) std::print(" {:10}", peak);
    std::println("{}", resource.is_bounded() ? "" : "  still growing");
    has_passed = has_passed && resource.is_bounded();
  }
  const LifetimeStats lifetime = workload.heap().get_lifetime_stats();
  const std::size_t waste_bytes = lifetime.peak_reserved_bytes - lifetime.peak_live_bytes;
  const std::size_t max_waste_bytes = lifetime.peak_live_bytes / 50 + 64 * kMiB;
  std::println("{} allocations, {} host waits; peak live {} MiB, waste {} MiB of {} allowed",
               lifetime.allocation_count, snugfit_sim_counters().host_waits,
               lifetime.peak_live_bytes / kMiB, waste_bytes / kMiB, max_waste_bytes / kMiB);
  return has_passed && waste_bytes <= max_waste_bytes ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace snugfit::test

int main(int argc, char** argv) {
  std::uint64_t allocation_count = 40'000'000;
  std::uint64_t seed = 1;
  const CLI::Range positive_integer(std::int64_t{1}, INT64_MAX);
  CLI::App app("Checks that the heap's resource usage stays bounded over a long run.");
  app.option_defaults()->always_capture_default();
  app.add_option("ALLOCATIONS", allocation_count, "Number of allocations")->check(positive_integer);
  app.add_option("SEED", seed, "Random seed")->check(positive_integer);
  bool has_idle_release = false;
  app.add_flag("--idle-release", has_idle_release, "Run with idle_release:10s");
  CLI11_PARSE(app, argc, argv);
  snugfit::Options options;
  options.has_hooks = true;
  if (has_idle_release) options.idle_release = std::chrono::seconds(10);
  return snugfit::test::run_soak_test(allocation_count, seed, options);
}

#include "bench/suites/support.h"

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <random>
#include <stdexcept>

#include "env/simulator/control.h"
#include "torch_plugin/replay/cost_timer.h"

namespace snugfit::suites {

std::vector<std::size_t> sample_sizes(SizeRange sizes) {
  std::mt19937_64 generator(sizes.max_bytes);
  std::uniform_real_distribution exponent(std::log(static_cast<double>(sizes.min_bytes)),
                                          std::log(static_cast<double>(sizes.max_bytes)));
  std::vector<std::size_t> samples(kPairsPerBatch);
  for (std::size_t& bytes : samples) bytes = std::lround(std::exp(exponent(generator)));
  return samples;
}

Stream get_side_stream(std::size_t index) {
  static std::vector<Stream> streams;
  while (streams.size() <= index) {
    if (cudaStreamCreateWithFlags(&streams.emplace_back(), cudaStreamNonBlocking) != cudaSuccess) {
      throw std::runtime_error("cannot create a stream");
    }
  }
  return streams[index];
}

void start_next_work(Stream stream) {
  snugfit_sim_finish_all();
  snugfit_sim_submit(stream);
}

double get_resident_bytes() {
  double total_pages = 0;
  double resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  return resident_pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

void time_batches(benchmark::State& state, const std::function<void()>& batch) {
  constexpr int kWarmUpBatches = 16;
  for (int i = 0; i < kWarmUpBatches; ++i) batch();
  std::vector<double> times_ns;
  const replay::CostTimer total_timer;
  while (state.KeepRunning()) {
    snugfit_sim_finish_all();
    const replay::CostTimer timer;
    batch();
    const auto elapsed_ns = static_cast<double>(timer.get_elapsed_ns());
    times_ns.push_back(elapsed_ns - static_cast<double>(timer.get_costs().simulator_ns));
    state.SetIterationTime(times_ns.back() / 1e9);
  }
  std::ranges::sort(times_ns);
  state.counters["ns_per_pair"] = times_ns[times_ns.size() / 2] / kPairsPerBatch;
  state.counters["driver_us_per_pair"] = static_cast<double>(total_timer.get_costs().driver_us) /
                                         static_cast<double>(times_ns.size() * kPairsPerBatch);
}

benchmark::internal::Benchmark* register_scenario(const char* name,
                                                  void (*scenario)(benchmark::State&, SizeRange),
                                                  SizeRange sizes, void (*tear_down)()) {
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library keeps what it registers.
  return benchmark::RegisterBenchmark(name, [=](benchmark::State& state) {
    scenario(state, sizes);
    tear_down();
  });
}

}  // namespace snugfit::suites

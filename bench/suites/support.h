// Scenario helpers that do not depend on the interface being timed.
#pragma once

#include <benchmark/benchmark.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

struct CUstream_st;

namespace snugfit::suites {

using Stream = CUstream_st*;

// Short, so that the median batch is one that the scheduler did not interrupt.
inline constexpr std::size_t kPairsPerBatch = 1024;
inline constexpr int kBatchCount = 161;

// Sizes are sampled from a log-uniform distribution over this range.
struct SizeRange {
  std::size_t min_bytes;
  std::size_t max_bytes;
};
inline constexpr SizeRange kTiny{4, 8 << 10};
inline constexpr SizeRange kSmall{512, 1 << 20};
inline constexpr SizeRange kJustAboveSmall{(1 << 20) + 1, 3 << 20};
inline constexpr SizeRange kLarge{(1 << 20) + 1, 256 << 20};
inline constexpr SizeRange kMixed{512, 256 << 20};

// Returns one size for each pair of a batch, from a fixed seed.
std::vector<std::size_t> sample_sizes(SizeRange sizes);

// Generates seeded random indexes below `count`, cheaply enough to use inside the timed loop.
class RandomIndexGenerator {
 public:
  explicit RandomIndexGenerator(std::size_t count) : count_(count) {}
  std::size_t next() {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return (state_ >> 32) * count_ >> 32;
  }

 private:
  std::uint64_t count_;
  std::uint64_t state_ = 1;
};

inline std::size_t get_argument(const benchmark::State& state) {
  return static_cast<std::size_t>(state.range(0));
}

Stream get_side_stream(std::size_t index);
// Finishes all device work, then submits new work to `stream`.
void start_next_work(Stream stream);
double get_resident_bytes();

// Warms up, then times `batch`, excluding time inside the simulator. ns_per_pair is the median.
void time_batches(benchmark::State& state, const std::function<void()>& batch);

benchmark::internal::Benchmark* register_scenario(const char* name,
                                                  void (*scenario)(benchmark::State&, SizeRange),
                                                  SizeRange sizes, void (*tear_down)());

}  // namespace snugfit::suites

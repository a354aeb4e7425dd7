// The allocation patterns that are timed on every interface.
#pragma once

#include <benchmark/benchmark.h>

#include <barrier>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

#include "bench/suites/support.h"

namespace snugfit::suites {

// A Subject has a movable Block type, which is empty by default, and these static functions:
// set_stream(stream), allocate(bytes, stream), free(block), record_stream(block, stream) and
// empty_cache().
template <typename Subject>
class Blocks {
 public:
  Blocks(std::size_t count, SizeRange sizes) : blocks_(count), sizes_(sample_sizes(sizes)) {}
  ~Blocks() { free_all(); }
  Blocks(const Blocks&) = delete;
  Blocks& operator=(const Blocks&) = delete;

  typename Subject::Block& operator[](std::size_t slot) { return blocks_[slot]; }

  void replace(std::size_t slot, Stream stream = nullptr) {
    Subject::free(blocks_[slot]);
    blocks_[slot] = Subject::allocate(sizes_[next_size_index_++ % kPairsPerBatch], stream);
  }
  void replace_all() {
    for (std::size_t slot = 0; slot < blocks_.size(); ++slot) replace(slot);
  }
  void free_all() {
    for (auto& block : blocks_) Subject::free(block);
  }

 private:
  std::vector<typename Subject::Block> blocks_;
  std::vector<std::size_t> sizes_;
  std::size_t next_size_index_ = 0;
};

inline constexpr std::size_t kWorkingSetBlocks = 64;

// Each pair frees a random one of `count` live blocks, and replaces it with a block of another
// size.
template <typename Subject>
void replace_at_random(benchmark::State& state, SizeRange sizes, std::size_t count) {
  Blocks<Subject> blocks(count, sizes);
  blocks.replace_all();
  RandomIndexGenerator slots(count);
  time_batches(state, [&] {
    for (std::size_t i = 0; i < kPairsPerBatch; ++i) blocks.replace(slots.next());
  });
}

template <typename Subject>
void run_working_set(benchmark::State& state, SizeRange sizes) {
  replace_at_random<Subject>(state, sizes, kWorkingSetBlocks);
}

// With many blocks, this mostly measures the processor's cache misses.
template <typename Subject>
void run_random_replacement(benchmark::State& state, SizeRange sizes) {
  replace_at_random<Subject>(state, sizes, get_argument(state));
}

// A working set plus many long-lived blocks, with a free block after every second one.
template <typename Subject>
void run_with_long_lived_blocks(benchmark::State& state, SizeRange sizes) {
  const std::size_t count = get_argument(state) * 3 / 2;
  Blocks<Subject> long_lived(count, sizes);
  long_lived.replace_all();
  for (std::size_t slot = 2; slot < count; slot += 3) Subject::free(long_lived[slot]);
  run_working_set<Subject>(state, sizes);
}

template <typename Subject>
void run_multi_stream(benchmark::State& state, SizeRange sizes) {
  constexpr std::size_t kPairsPerStream = 8;
  const std::size_t count = get_argument(state);
  Blocks<Subject> blocks(count * kPairsPerStream, sizes);
  time_batches(state, [&] {
    for (std::size_t round = 0; round < kPairsPerBatch / kPairsPerStream; ++round) {
      const std::size_t stream_index = round % count;
      Stream stream = get_side_stream(stream_index);
      Subject::set_stream(stream);
      for (std::size_t i = 0; i < kPairsPerStream; ++i) {
        blocks.replace(stream_index * kPairsPerStream + i, stream);
      }
    }
  });
  Subject::set_stream(nullptr);
}

// Every block is also recorded on a second stream, which has unfinished work.
template <typename Subject>
void run_record_stream(benchmark::State& state, SizeRange sizes) {
  Blocks<Subject> blocks(kWorkingSetBlocks, sizes);
  Stream side_stream = get_side_stream(0);
  time_batches(state, [&] {
    for (std::size_t i = 0; i < kPairsPerBatch; ++i) {
      if (i % kWorkingSetBlocks == 0) start_next_work(side_stream);
      blocks.replace(i % kWorkingSetBlocks);
      Subject::record_stream(blocks[i % kWorkingSetBlocks], side_stream);
    }
  });
}

// One thread allocates a batch while another frees the previous batch.
template <typename Subject>
void run_cross_thread_free(benchmark::State& state, SizeRange sizes) {
  Blocks<Subject> first(kPairsPerBatch, sizes);
  Blocks<Subject> second(kPairsPerBatch, sizes);
  Blocks<Subject>* filling = &first;
  Blocks<Subject>* draining = &second;
  std::barrier barrier_point(2);
  std::thread free_thread([&] {
    for (barrier_point.arrive_and_wait(); draining != nullptr; barrier_point.arrive_and_wait()) {
      draining->free_all();
      barrier_point.arrive_and_wait();
    }
  });
  time_batches(state, [&] {
    barrier_point.arrive_and_wait();
    filling->replace_all();
    barrier_point.arrive_and_wait();
    std::swap(filling, draining);
  });
  draining = nullptr;
  barrier_point.arrive_and_wait();
  free_thread.join();
}

// Valid only in a new process, because allocators reuse their block metadata.
template <typename Subject>
void measure_host_memory(benchmark::State& state, SizeRange sizes) {
  Blocks<Subject> blocks(get_argument(state), sizes);
  blocks.replace(0);  // Exclude initialization.
  const double initial_bytes = get_resident_bytes();
  while (state.KeepRunning()) blocks.replace_all();
  state.counters["host_bytes_per_block"] =
      (get_resident_bytes() - initial_bytes) / static_cast<double>(get_argument(state));
}

template <typename Subject>
void register_scenarios() {
  const auto add_scenario = [](const char* name, void (*scenario)(benchmark::State&, SizeRange),
                               SizeRange sizes) {
    return register_scenario(name, scenario, sizes, Subject::empty_cache);
  };
  const auto add_timed_scenario = [&](const char* name, auto scenario, SizeRange sizes) {
    return add_scenario(name, scenario, sizes)->Iterations(kBatchCount)->UseManualTime();
  };
  add_scenario("host_memory/tiny", measure_host_memory<Subject>, kTiny)
      ->Arg(1'000'000)
      ->Iterations(1);
  add_scenario("host_memory/large", measure_host_memory<Subject>, kJustAboveSmall)
      ->Arg(30'000)
      ->Iterations(1);
  add_timed_scenario("sizes/small", run_working_set<Subject>, kSmall);
  add_timed_scenario("sizes/large", run_working_set<Subject>, kLarge);
  add_timed_scenario("sizes/mixed", run_working_set<Subject>, kMixed);
  for (const auto& [name, scenario] :
       {std::pair{"beside_live/tiny", &run_with_long_lived_blocks<Subject>},
        std::pair{"among_live/tiny", &run_random_replacement<Subject>}}) {
    add_timed_scenario(name, scenario, kTiny)->RangeMultiplier(100)->Range(100, 1'000'000);
  }
  add_timed_scenario("beside_live/large", run_with_long_lived_blocks<Subject>, kJustAboveSmall)
      ->Arg(100)
      ->Arg(20'000);
  add_timed_scenario("among_live/large", run_random_replacement<Subject>, kJustAboveSmall)
      ->Arg(100)
      ->Arg(20'000);
  add_timed_scenario("streams/mixed", run_multi_stream<Subject>, kMixed)
      ->Arg(1)
      ->Arg(2)
      ->Arg(8)
      ->Arg(32);
  add_timed_scenario("freed_elsewhere/small", run_cross_thread_free<Subject>, kSmall);
  add_timed_scenario("record_stream/mixed", run_record_stream<Subject>, kMixed);
}

}  // namespace snugfit::suites

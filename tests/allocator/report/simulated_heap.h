// One heap on the simulated GPU, with a fake clock.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <memory>

#include "allocator/heap.h"
#include "tests/support/simulator_helpers.h"

namespace snugfit::report {

using namespace std::chrono_literals;

class SimulatedHeap : public testing::Test {
 protected:
  using Duration = std::chrono::milliseconds;

  void create_heap(std::size_t capacity_mib) {
    config.card_bytes = capacity_mib * kMiB;
    snugfit_sim_reset(&config);
    heap = Heap::create(0, options);
    stream = test::create_stream();
  }

  void TearDown() override {
    if (!heap) return;
    heap->check_consistency();
    test::check_cuda(cudaDeviceSynchronize());
    heap.reset();
    test::check_no_violations();
    test::check_no_leaks();
  }

  // Leaves a pending write to the block on `stream`.
  void* allocate_and_write(std::size_t bytes) {
    void* block = heap->allocate(bytes, stream);
    snugfit_sim_touch(stream, test::to_address(block), bytes);
    return block;
  }

  // Calls release_idle() as the background thread would, and `run_step` before each call.
  template <typename Step>
  void run_for(Duration time, Step run_step) {
    for (const Duration end = now + time; now < end;) {
      run_step();
      now = std::min(end, now + heap->release_idle(now));
    }
  }
  void idle_for(Duration time) { run_for(time, snugfit_sim_finish_all); }

  std::size_t get_reserved_bytes() const { return heap->get_memory_usage().reserved_bytes; }

  SnugfitSimConfig config = test::make_two_device_config(0);
  Options options = [] {
    Options defaults;
    defaults.idle_release = 10s;
    defaults.has_hooks = true;
    return defaults;
  }();
  std::unique_ptr<Heap> heap;
  Stream stream = nullptr;
  Duration now = 1h;
};

}  // namespace snugfit::report

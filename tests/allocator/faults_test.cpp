// Fails each driver call and each host allocation of a scenario, one position at a time.
#include "allocator/common/errors.h"
#include "tests/support/backing_suite.h"
#include "tests/support/host_allocation_hooks.h"

namespace snugfit::test {
namespace {

constexpr std::size_t kSmallCapacity = 64 * kMiB;
constexpr PoolId kPool{1, 0};

struct Scenario {
  const char* name;
  void (*run)(HeapFixture&);
  void (*configure)(Options&, SnugfitSimConfig&) = [](Options&, SnugfitSimConfig&) {};
};

void grow_and_trim(HeapFixture& fixture) {
  fixture.allocate(100);
  void* block = fixture.allocate(20 * kMiB);
  fixture.allocate(3 * kMiB);
  fixture.free(block);
  fixture.call_heap([&] { fixture.heap().empty_cache(); });
  fixture.allocate(30 * kMiB);
}

void remap_free_blocks(HeapFixture& fixture) {
  const std::array blocks{fixture.allocate(20 * kMiB), fixture.allocate(12 * kMiB),
                          fixture.allocate(20 * kMiB)};
  fixture.free(blocks[0]);
  fixture.free(blocks[2]);
  fixture.free(fixture.allocate(34 * kMiB));
  fixture.call_heap([&] { fixture.heap().grant_peer_access(1); });
  fixture.free(fixture.allocate(34 * kMiB));
  fixture.call_heap([&] { fixture.heap().empty_cache(); });
}

void share_between_streams(HeapFixture& fixture) {
  void* block = fixture.allocate(40 * kMiB);
  fixture.read(block, nullptr, fixture.side_stream);
  fixture.call_heap([&] { fixture.heap().record_stream(block, 0, fixture.side_stream); });
  fixture.free(block);
  fixture.free(fixture.allocate(40 * kMiB, fixture.third_stream));
  fixture.allocate(100, fixture.side_stream);
  fixture.allocate(40 * kMiB);
}

void capture_and_release(HeapFixture& fixture) {
  void* recorded_block = fixture.allocate(kMiB);
  fixture.call_heap([&] { fixture.heap().record_stream(recorded_block, 0, fixture.third_stream); });
  cudaGraphExec_t graph = fixture.capture(kPool, fixture.side_stream, [&] {
    fixture.free(fixture.allocate(36 * kMiB, fixture.side_stream));
    fixture.free(recorded_block);
  });
  check_cuda(cudaGraphLaunch(graph, fixture.side_stream));
  fixture.call_heap(
      [&] { fixture.heap().restore_checkpoint(fixture.heap().save_checkpoint(kPool)); });
  fixture.call_heap([&] { fixture.heap().release_pool(kPool); });
  fixture.allocate(40 * kMiB);
}

void release_when_idle(HeapFixture& fixture) {
  fixture.free(fixture.allocate(40 * kMiB));
  for (int hour = 0; hour < 4; ++hour) {
    fixture.call_heap([&] { fixture.heap().release_idle(std::chrono::hours(hour)); });
    snugfit_sim_finish_all();
  }
  fixture.allocate(50 * kMiB, fixture.side_stream);
}

void exceed_capacity(HeapFixture& fixture) {
  fixture.allocate(30 * kMiB);
  if (void* block = fixture.try_allocate(36 * kMiB)) fixture.free(block);
  if (void* block = fixture.try_allocate(32 * kMiB)) fixture.free(block);
  fixture.allocate(20 * kMiB);
}

const std::array kScenarios = {
    Scenario{"grow and trim", grow_and_trim},
    Scenario{"remap free blocks", remap_free_blocks},
    Scenario{"remap fenced free blocks", remap_free_blocks,
             [](Options& options, SnugfitSimConfig&) { options.remap_mode = RemapMode::kFenced; }},
    Scenario{"share between streams", share_between_streams},
    Scenario{"share on an old driver", share_between_streams,
             [](Options&, SnugfitSimConfig& config) { config.absent = kSimContextEvents; }},
    Scenario{"capture and release", capture_and_release},
    Scenario{"release when idle", release_when_idle},
    Scenario{"out of memory during growth", exceed_capacity,
             [](Options&, SnugfitSimConfig& config) { config.unusable_tail_bytes = 8 * kMiB; }},
    Scenario{"spill", exceed_capacity,
             [](Options& options, SnugfitSimConfig&) { options.spill_bytes = 8 * kMiB; }},
};

// Fails one driver call or host allocation, counting only those made inside run_with_fault().
class FaultInjector {
 public:
  static constexpr int kHostAllocationError = 0;

  FaultInjector(int error, bool is_persistent, std::uint64_t countdown)
      : error_(error), plan_{countdown, is_persistent} {}

  bool was_injected() const { return plan_.was_injected; }
  void disable() { plan_.countdown = 0; }

  // Returns the exception that `call` threw, or null.
  std::exception_ptr run_with_fault(const HeapFixture::Action& call) {
    const SnugfitSimCounters before = snugfit_sim_counters();
    if (error_ == kHostAllocationError) {
      exchange_host_fault(plan_);
    } else if (plan_.countdown > 0) {
      snugfit_sim_fail(nullptr, plan_.countdown, error_, plan_.is_persistent ? 1 : 0);
    }
    std::exception_ptr exception;
    try {
      call();
    } catch (...) {
      exception = std::current_exception();
    }
    if (error_ == kHostAllocationError) {
      plan_ = exchange_host_fault({});
    } else if (plan_.countdown > 0) {
      snugfit_sim_clear_faults();
      const SnugfitSimCounters after = snugfit_sim_counters();
      plan_.was_injected = plan_.was_injected || after.faults_injected > before.faults_injected;
      plan_.countdown = was_injected()
                            ? (plan_.is_persistent ? 1 : 0)
                            : plan_.countdown - (after.driver_calls - before.driver_calls);
    }
    return exception;
  }

 private:
  int error_;
  FaultPlan plan_;
};

class Faults : public BackingTest {
 protected:
  template <typename Run>
  void inject_at_every_position(int error, bool is_persistent, const Run& run) {
    for (const Scenario& scenario : kScenarios) {
      Options heap_options = get_options();
      SnugfitSimConfig config = make_two_device_config(kSmallCapacity);
      scenario.configure(heap_options, config);
      for (std::uint64_t position = 1;; ++position) {
        FaultInjector injector(error, is_persistent, position);
        HeapFixture fixture(heap_options, config);
        try {
          run(scenario, fixture, injector);
        } catch (const std::exception& failure) {
          ADD_FAILURE() << scenario.name << ", position " << position << ": " << failure.what();
          break;
        }
        if (injector.was_injected()) continue;
        EXPECT_GT(position, 4) << scenario.name;
        break;
      }
    }
  }

  // Checks that a retry of the failed call succeeds, and so does the rest of the scenario.
  static void run_with_retry(const Scenario& scenario, HeapFixture& fixture,
                             FaultInjector& injector) {
    fixture.call_heap = [&](const HeapFixture::Action& call) {
      const bool was_injected_before = injector.was_injected();
      const std::exception_ptr exception = injector.run_with_fault(call);
      if (injector.was_injected()) injector.disable();
      if (!exception) return;
      if (was_injected_before || !injector.was_injected()) std::rethrow_exception(exception);
      fixture.check_invariants();
      call();
    };
    scenario.run(fixture);
    fixture.free_all_and_check_leaks();
  }

  // Checks that after a sticky error, blocks can still be freed and the statistics read.
  static void run_after_context_loss(const Scenario& scenario, HeapFixture& fixture,
                                     FaultInjector& injector) {
    fixture.call_heap = [&](const HeapFixture::Action& call) {
      if (const std::exception_ptr exception = injector.run_with_fault(call)) {
        std::rethrow_exception(exception);
      }
    };
    try {
      scenario.run(fixture);
    } catch (const DriverError& error) {
      check_condition(error.get_code() == CUDA_ERROR_ILLEGAL_ADDRESS, error.what());
    }
    if (!injector.was_injected()) return;
    fixture.heap().check_consistency();
    for (const SegmentInfo& segment : fixture.heap().get_segments()) {
      for (const BlockInfo& block : segment.blocks) {
        if (block.state == BlockInfo::kAllocated) fixture.free(to_pointer(block.address));
      }
    }
    fixture.check_invariants();
  }
};
INSTANTIATE_TEST_SUITE_P(, Faults, testing::Bool(), get_backing_name);

TEST_P(Faults, RecoversFromDriverOutOfMemory) {
  inject_at_every_position(CUDA_ERROR_OUT_OF_MEMORY, false, run_with_retry);
}

TEST_P(Faults, RecoversFromDriverError) {
  inject_at_every_position(CUDA_ERROR_UNKNOWN, false, run_with_retry);
}

TEST_P(Faults, FreesBlocksAfterStickyError) {
  inject_at_every_position(CUDA_ERROR_ILLEGAL_ADDRESS, true, run_after_context_loss);
}

TEST_P(Faults, RecoversFromOneFailedHostAllocation) {
  inject_at_every_position(FaultInjector::kHostAllocationError, false, run_with_retry);
}

TEST_P(Faults, RecoversFromPersistentHostAllocationFailure) {
  inject_at_every_position(FaultInjector::kHostAllocationError, true, run_with_retry);
}

}  // namespace
}  // namespace snugfit::test

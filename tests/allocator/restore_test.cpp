// Restores memory at the addresses that it had in an earlier process.
#include "tests/support/backing_suite.h"

namespace snugfit::test {
namespace {

// The simulator honors an address hint only if `real_bytes` is set.
SnugfitSimConfig make_address_hint_config() {
  SnugfitSimConfig config = make_two_device_config(kDeviceCapacity);
  config.real_bytes = 1;
  return config;
}

class RestoredRange : public testing::Test {
 protected:
  RestoredRange() {
    void* block = fixture_.allocate(4 * kMiB);
    range_ = fixture_.heap().get_segments().at(0).range;
    fixture_.free(block);
    fixture_.heap().empty_cache();
  }

  Extent make_run(std::size_t begin_offset, std::size_t end_offset) const {
    return {range_.begin + begin_offset, range_.begin + end_offset};
  }
  void restore_runs(const std::vector<Extent>& runs, PoolId pool = {}) {
    fixture_.heap().restore_range(pool, nullptr, range_, runs);
  }

  HeapFixture fixture_{{}, make_address_hint_config()};
  Extent range_;
};

TEST_F(RestoredRange, MapsPagesOfEachRunOnce) {
  restore_runs({make_run(11 * kMiB, 15 * kMiB), make_run(40 * kMiB, 42 * kMiB)});
  restore_runs({make_run(15 * kMiB, 17 * kMiB)});
  EXPECT_EQ(fixture_.get_reserved_bytes(), 10 * kMiB);
  auto* block = reinterpret_cast<void*>(range_.begin + 11 * kMiB);
  fixture_.heap().allocate_at(block, 6 * kMiB, nullptr);
  snugfit_sim_touch(nullptr, range_.begin + 11 * kMiB, 6 * kMiB);
  fixture_.heap().check_consistency();
  fixture_.heap().free(block);
  fixture_.free_all_and_check_leaks();
}

TEST_F(RestoredRange, RejectsReservedRangeAndRunOutsideRange) {
  EXPECT_THROW(restore_runs({{range_.end, range_.end + 2 * kMiB}}), UsageError);
  restore_runs({make_run(0, 2 * kMiB)});
  fixture_.heap().retain_pool({0, 1});
  EXPECT_THROW(restore_runs({make_run(0, 2 * kMiB)}, {0, 1}), UsageError);
  fixture_.heap().release_pool({0, 1});
  EXPECT_EQ(fixture_.get_reserved_bytes(), 2 * kMiB);
  fixture_.free_all_and_check_leaks();
}

TEST_F(RestoredRange, FreesReservationIfMappingFails) {
  const std::vector runs{make_run(10 * kMiB, 50 * kMiB)};
  snugfit_sim_fail("cuMemCreate", 2, CUDA_ERROR_OUT_OF_MEMORY, 0);
  EXPECT_THROW(restore_runs(runs), OutOfMemoryError);
  snugfit_sim_fail("cuMemSetAccess", 1, CUDA_ERROR_UNKNOWN, 0);
  EXPECT_THROW(restore_runs(runs), DriverError);
  EXPECT_EQ(snugfit_sim_counters().reserved_address_bytes, 0);
  EXPECT_EQ(fixture_.get_reserved_bytes(), 0);
  restore_runs(runs);
  fixture_.free_all_and_check_leaks();
}

// Empty stream caches are destroyed when the 65th is created, so the fast path's cached pointer
// must be reset. AddressSanitizer detects a use after free.
TEST_F(RestoredRange, MayDestroyFastPathStreamCache) {
  for (int index = 0; index < 62; ++index) {
    fixture_.free(fixture_.allocate(4 * kMiB, create_stream()));
    fixture_.heap().empty_cache();
  }
  fixture_.free(fixture_.allocate(4 * kMiB, fixture_.side_stream));
  fixture_.heap().empty_cache();
  fixture_.heap().restore_range({}, fixture_.third_stream, range_,
                                std::array{make_run(0, 4 * kMiB)});
  EXPECT_EQ(fixture_.heap()
                .find_allocation(fixture_.allocate(4 * kMiB, fixture_.side_stream))
                .value()
                .stream,
            fixture_.side_stream);
  fixture_.free_all_and_check_leaks();
}

}  // namespace
}  // namespace snugfit::test

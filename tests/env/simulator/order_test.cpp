#include <array>
#include <random>
#include <vector>

#include "tests/env/simulator/fixture.h"

namespace snugfit::sim_test {
namespace {

using Progress = SimulatorTest;
using Races = SimulatorTest;
using Unmapping = SimulatorTest;

void launch_kernel(CUstream stream) {
  EXPECT_OK(cudaLaunchKernel(nullptr, {}, {}, nullptr, 0, stream));
}

CUevent record_fence() {
  CUevent event = create_event();
  EXPECT_OK(cuCtxRecordEvent(get_current_context(), event));
  return event;
}

TEST_F(Progress, FinishStreamCompletesOnlyItsDependencies) {
  EXPECT_OK(cuEventQuery(record_event(first_stream_)));
  snugfit_sim_submit(first_stream_);
  CUevent early_event = record_event(first_stream_);
  add_dependency(first_stream_, second_stream_);
  snugfit_sim_submit(first_stream_);
  for (int poll = 0; poll < 100; ++poll) EXPECT_EQ(cuEventQuery(early_event), CUDA_ERROR_NOT_READY);
  snugfit_sim_finish_stream(second_stream_);
  EXPECT_OK(cuEventQuery(early_event));
  EXPECT_EQ(cuStreamQuery(first_stream_), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(snugfit_sim_counters().host_waits, 0);
}

TEST_F(Progress, ContextEventCoversEveryStreamOfOneDevice) {
  EXPECT_OK(cuEventQuery(record_fence()));
  snugfit_sim_submit(first_stream_);
  snugfit_sim_submit(second_stream_);
  CUevent event = record_fence();
  snugfit_sim_finish_stream(first_stream_);
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  EXPECT_OK(cudaSetDevice(1));
  EXPECT_OK(cuEventQuery(record_fence()));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  snugfit_sim_finish_stream(second_stream_);
  EXPECT_OK(cuEventQuery(event));
}

TEST_F(Progress, LaggingModeCompletesAfterLaterWorkOrPolling) {
  snugfit_sim_set_progress(kSimLagging);
  snugfit_sim_submit(first_stream_);
  CUevent event = record_event(first_stream_);
  for (int later = 1; later < config_.lag; ++later) snugfit_sim_submit(second_stream_);
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  snugfit_sim_submit(second_stream_);
  EXPECT_OK(cuEventQuery(event));

  int poll_count = 0;
  while (cuStreamQuery(second_stream_) == CUDA_ERROR_NOT_READY) ASSERT_LT(++poll_count, 8);
  EXPECT_GT(poll_count, 0);
}

TEST_F(Races, AreDetectedByPhysicalAddressAcrossAliases) {
  const Handle handle = create_handle();
  const CUdeviceptr first_alias = map_handle(handle);
  const CUdeviceptr second_alias = map_handle(handle);
  snugfit_sim_touch(first_stream_, first_alias, 512);
  snugfit_sim_touch(second_stream_, second_alias + 512, 512);
  snugfit_sim_touch(first_stream_, second_alias, 512);
  expect_no_violation();
  snugfit_sim_touch(second_stream_, first_alias + 511, 1);
  expect_violation("race");
}

TEST_F(Races, OrderingIsTransitive) {
  const CUdeviceptr address = allocate();
  CUstream third_stream = create_stream();
  snugfit_sim_touch(first_stream_, address, kPage);
  add_dependency(first_stream_, second_stream_);
  add_dependency(second_stream_, third_stream);
  EXPECT_OK(cuMemsetD8Async(address, 0, 8, third_stream));
  expect_no_violation();
  EXPECT_OK(cuMemsetD8Async(address, 0, 8, first_stream_));
  expect_violation("race");
}

TEST_F(Races, OnlyBlockingStreamsSynchronizeWithDefaultStream) {
  const CUdeviceptr address = allocate();
  snugfit_sim_touch(nullptr, address, 1);
  snugfit_sim_touch(create_stream(CU_STREAM_DEFAULT), address, 1);
  snugfit_sim_touch(nullptr, address, 1);
  expect_no_violation();
  snugfit_sim_touch(first_stream_, address, 1);
  expect_violation("race");
}

TEST_F(Races, MatchPerByteReferenceModel) {
  constexpr uint64_t kBytes = 8192;
  struct Byte {
    int writer = -1;
    std::array<bool, 2> read_by{};
  };
  const CUdeviceptr address = allocate();
  std::vector<Byte> model(kBytes);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): reproducible
  uint64_t race_count = 0;
  for (int step = 1; step <= 20'000; ++step) {
    const int stream = static_cast<int>(random() % 2);
    const bool is_write = random() % 3 == 0;
    const uint64_t size = 1 + random() % 24;
    const uint64_t begin = random() % (kBytes - size);
    bool is_race = false;
    for (uint64_t offset = begin; offset < begin + size; ++offset) {
      Byte& byte = model[offset];
      is_race |= byte.writer == 1 - stream || (is_write && byte.read_by[1 - stream]);
      if (is_write) byte = {.writer = stream};
      byte.read_by[stream] |= !is_write;
    }
    const auto touch = is_write ? snugfit_sim_touch : snugfit_sim_read;
    touch(stream == 0 ? first_stream_ : second_stream_, address + begin, size);
    race_count += is_race ? 1 : 0;
    ASSERT_EQ(snugfit_sim_breach_count(), race_count) << "at step " << step;
    if (step % 1000 != 0) continue;
    snugfit_sim_finish_all();
    model.assign(kBytes, {});
  }
  EXPECT_GT(race_count, 1000);
  reset_simulator();
}

TEST_F(Races, AbortUnlessCollected) {
  config_.collect_breaches = 0;
  reset_simulator();
  const CUdeviceptr address = allocate();
  snugfit_sim_touch(first_stream_, address, 1);
  EXPECT_DEATH(snugfit_sim_read(second_stream_, address, 1), "snugfit simulator: violation: race");
}

TEST_F(Unmapping, IsViolationOnlyForMappingInUse) {
  const Handle handle = create_handle();
  const CUdeviceptr idle = map_handle(handle);
  const CUdeviceptr busy = map_handle(handle);
  snugfit_sim_read(first_stream_, busy, 1);
  EXPECT_OK(cuMemUnmap(idle, kPage));
  EXPECT_OK(cuMemRelease(handle));
  expect_no_violation();
  EXPECT_OK(cuMemUnmap(busy, kPage));
  expect_violation("during unfinished work");
}

TEST_F(Unmapping, DuringOpaqueKernelsRequiresFenceAfterMapping) {
  const CUdeviceptr unfenced = map_handle(create_handle());
  const CUdeviceptr fenced = map_handle(create_handle());
  launch_kernel(first_stream_);
  EXPECT_OK(
      cuMemUnmap(map_handle(create_handle()), kPage));  // The kernel is older than this mapping.
  expect_no_violation();
  CUevent event = record_fence();
  EXPECT_OK(cuMemUnmap(unfenced, kPage));
  expect_violation("during unfinished kernels");

  snugfit_sim_finish_all();
  launch_kernel(first_stream_);
  EXPECT_OK(cuEventQuery(event));
  EXPECT_OK(cuMemUnmap(fenced, kPage));
}

TEST_F(Unmapping, BlockingUnmapStillReportsViolation) {
  config_.blocking_mapping = 1;
  reset_simulator();
  const CUdeviceptr address = map_handle(create_handle());
  EXPECT_EQ(snugfit_sim_counters().host_waits, 0);
  snugfit_sim_submit(first_stream_);
  EXPECT_OK(set_access(address, kPage));
  EXPECT_OK(cuStreamQuery(first_stream_));
  snugfit_sim_touch(first_stream_, address, 1);
  EXPECT_OK(cuMemUnmap(address, kPage));
  expect_violation("during unfinished work");
  EXPECT_EQ(snugfit_sim_counters().host_waits, 2);
}

TEST_F(Unmapping, MemFreeSynchronizesDevice) {
  const CUdeviceptr address = allocate();
  snugfit_sim_touch(first_stream_, address, 1);
  EXPECT_OK(cuMemFree(address));
  EXPECT_OK(cuStreamQuery(first_stream_));
  EXPECT_EQ(snugfit_sim_counters().host_waits, 1);
}

}  // namespace
}  // namespace snugfit::sim_test

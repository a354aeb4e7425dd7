#include <functional>
#include <thread>
#include <vector>

#include "tests/env/simulator/fixture.h"

namespace snugfit::sim_test {
namespace {

constexpr CUstreamCaptureMode kGlobal = CU_STREAM_CAPTURE_MODE_GLOBAL;
constexpr CUstreamCaptureMode kThreadLocal = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
constexpr CUstreamCaptureMode kRelaxed = CU_STREAM_CAPTURE_MODE_RELAXED;

using Call = std::function<CUresult()>;

class Capture : public SimulatorTest {
 protected:
  void begin_capture(CUstreamCaptureMode mode = kGlobal) {
    EXPECT_OK(cuStreamBeginCapture(first_stream_, mode));
  }

  CUresult end_capture() { return cuStreamEndCapture(first_stream_, &graph_); }

  CUgraphExec end_capture_and_instantiate() {
    EXPECT_OK(end_capture());
    CUgraphExec executable = nullptr;
    EXPECT_OK(cuGraphInstantiateWithFlags(&executable, graph_, 0));
    return executable;
  }

  // Runs `call` during a capture, and returns whether it succeeded. Expects that the capture is
  // invalidated exactly when the call fails.
  bool succeeds_during_capture(const Call& call, CUstreamCaptureMode capture_mode,
                               CUstreamCaptureMode caller_mode, bool is_other_thread) {
    CUresult result = CUDA_SUCCESS;
    const auto run = [&] {
      EXPECT_OK(cudaSetDevice(0));
      EXPECT_OK(cuThreadExchangeStreamCaptureMode(&caller_mode));
      result = call();
      EXPECT_OK(cuThreadExchangeStreamCaptureMode(&caller_mode));
    };
    begin_capture(capture_mode);
    is_other_thread ? std::thread(run).join() : run();
    const bool is_allowed = result == CUDA_SUCCESS;
    EXPECT_EQ(end_capture(), is_allowed ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return is_allowed;
  }

 private:
  CUgraph graph_ = nullptr;
};

TEST_F(Capture, UnsafeCallsDependOnCaptureAndThreadModes) {
  CUevent event = record_event(second_stream_);
  const Call query = [&] { return cuEventQuery(event); };
  EXPECT_FALSE(succeeds_during_capture(query, kGlobal, kGlobal, true));
  EXPECT_FALSE(succeeds_during_capture(query, kThreadLocal, kGlobal, false));
  EXPECT_FALSE(succeeds_during_capture(query, kGlobal, kThreadLocal, false));
  EXPECT_TRUE(succeeds_during_capture(query, kGlobal, kThreadLocal, true));
  EXPECT_TRUE(succeeds_during_capture(query, kThreadLocal, kGlobal, true));
  EXPECT_TRUE(succeeds_during_capture(query, kRelaxed, kGlobal, false));
  EXPECT_EQ(snugfit_sim_counters().invalidated_captures, 3);
}

TEST_F(Capture, MemoryCallsAndWaitsNeedRelaxedMode) {
  CUdeviceptr block = 0;
  const Handle handle = create_handle();
  const CUdeviceptr mapped = map_handle(handle);
  const std::vector<Call> calls = {
      [&] { return cuMemAlloc(&block, 1); },
      [&] { return cuMemFree(block); },
      [&] { return cuMemUnmap(mapped, kPage); },
      [&] { return cuMemRelease(handle); },
      [&] { return cuMemAddressFree(mapped, kPage); },
      [&] { return cuStreamSynchronize(second_stream_); },
  };
  for (const Call& call : calls) {
    EXPECT_FALSE(succeeds_during_capture(call, kGlobal, kGlobal, false));
    EXPECT_TRUE(succeeds_during_capture(call, kGlobal, kRelaxed, false));
  }
}

TEST_F(Capture, SomeCallsInvalidateCaptureInEveryMode) {
  CUevent uncaptured = record_event(second_stream_);
  const std::vector<Call> calls = {
      [&] { return cuStreamWaitEvent(first_stream_, uncaptured, 0); },
      [&] { return cuCtxRecordEvent(get_current_context(), uncaptured); },
      [&] { return cuCtxSynchronize(); },
      [&] { return cuStreamQuery(first_stream_); },
      [&] { return cuEventQuery(record_event(first_stream_)); },
  };
  for (const Call& call : calls)
    EXPECT_FALSE(succeeds_during_capture(call, kRelaxed, kRelaxed, true));
}

TEST_F(Capture, StreamsJoinedByEventsMustRejoinOrigin) {
  begin_capture();
  add_dependency(first_stream_, second_stream_);
  CUstreamCaptureStatus status{};
  EXPECT_OK(cuStreamIsCapturing(second_stream_, &status));
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  snugfit_sim_submit(second_stream_);
  EXPECT_EQ(end_capture(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  EXPECT_OK(cuStreamIsCapturing(second_stream_, &status));
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_NONE);
}

TEST_F(Capture, LaunchAccessesCapturedAddresses) {
  const CUdeviceptr address = map_handle(create_handle());
  begin_capture();
  EXPECT_OK(cuMemsetD8Async(address, 5, 1, first_stream_));
  CUgraphExec graph = end_capture_and_instantiate();
  EXPECT_EQ(*to_host_pointer(address), 0);
  EXPECT_OK(cuGraphLaunch(graph, first_stream_));
  EXPECT_EQ(*to_host_pointer(address), 5);

  snugfit_sim_touch(second_stream_, address, 1);  // As if an allocator had reused it.
  expect_violation("race");
  snugfit_sim_finish_all();
  EXPECT_OK(cuMemUnmap(address, kPage));
  EXPECT_EQ(cuGraphLaunch(graph, first_stream_), CUDA_ERROR_ILLEGAL_ADDRESS);
  expect_violation("not mapped");
}

TEST_F(Capture, DetectsRaceBetweenGraphBranches) {
  const CUdeviceptr address = allocate();
  begin_capture();
  snugfit_sim_touch(first_stream_, address, 2);
  add_dependency(first_stream_, second_stream_);
  snugfit_sim_touch(second_stream_, address, 2);
  snugfit_sim_touch(first_stream_, address + 1, 1);
  add_dependency(second_stream_, first_stream_);
  snugfit_sim_touch(first_stream_, address, 2);
  CUgraphExec graph = end_capture_and_instantiate();
  expect_no_violation();
  EXPECT_OK(cuGraphLaunch(graph, nullptr));
  expect_violation("writes 1 bytes");
}

}  // namespace
}  // namespace snugfit::sim_test

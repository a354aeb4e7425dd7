#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "tests/env/simulator/fixture.h"

namespace snugfit::sim_test {
namespace {

using FaultInjection = SimulatorTest;
using Counters = SimulatorTest;
using Contexts = SimulatorTest;
using Nvml = SimulatorTest;

template <typename... Arguments>
int call_nvml(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

TEST_F(FaultInjection, NthCallFailsWithoutSideEffects) {
  snugfit_sim_fail("cuMemAlloc", 2, CUDA_ERROR_UNKNOWN, 0);
  allocate();
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_UNKNOWN);
  allocate();
  EXPECT_EQ(snugfit_sim_held_bytes(0), 2 * kPage);
  EXPECT_EQ(snugfit_sim_calls("cuMemAlloc"), 3);
  EXPECT_EQ(snugfit_sim_counters().faults_injected, 1);
}

TEST_F(FaultInjection, StickyFaultFailsEveryDriverCallUntilCleared) {
  snugfit_sim_fail(nullptr, 2, CUDA_ERROR_OUT_OF_MEMORY, 1);
  create_handle();
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(try_create_handle(kPage), CUDA_ERROR_OUT_OF_MEMORY);
  const char* name = nullptr;
  EXPECT_OK(cuGetErrorName(CUDA_ERROR_OUT_OF_MEMORY, &name));
  EXPECT_STREQ(name, "CUDA_ERROR_OUT_OF_MEMORY");
  snugfit_sim_clear_faults();
  EXPECT_OK(try_create_handle(kPage));
}

TEST_F(FaultInjection, AppliesToLockFreeCalls) {
  snugfit_sim_fail("cudaGetDevice", 1, cudaErrorUnknown, 0);
  int device = 0;
  EXPECT_EQ(cudaGetDevice(&device), cudaErrorUnknown);
}

TEST_F(FaultInjection, EachFeatureCanBeDisabled) {
  for (const auto absent : {kSimHostPages, kSimContextEvents, kSimNvml, kSimPeerAccess}) {
    config_.absent = absent;
    reset_simulator();
    EXPECT_EQ(try_create_handle(kPage, make_properties(CU_MEM_LOCATION_TYPE_HOST_NUMA)) != 0,
              absent == kSimHostPages);
    EXPECT_EQ(cuCtxRecordEvent(get_current_context(), create_event()) != 0,
              absent == kSimContextEvents);
    EXPECT_EQ(call_nvml("nvmlInit_v2") != 0, absent == kSimNvml);
    EXPECT_EQ(set_access(map_handle(create_handle()), kPage, 1) != 0, absent == kSimPeerAccess);
  }
  config_.absent = kSimVirtualMemory;
  reset_simulator();
  int supported = 1;
  EXPECT_OK(
      cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0));
  EXPECT_EQ(supported, 0);
  EXPECT_EQ(try_create_handle(kPage), CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(Counters, MatchCostModel) {
  const CUdeviceptr range = reserve_addresses(2 * kPage);
  const Handle handle = create_handle();
  map_handle_at(range, handle);
  map_handle_at(range + kPage, handle);
  EXPECT_OK(cuMemUnmap(range, 2 * kPage));
  EXPECT_OK(cuMemRelease(handle));
  EXPECT_OK(cuMemFree(allocate()));
  EXPECT_OK(cuEventQuery(record_event(first_stream_)));

  const SnugfitSimCounters counters = snugfit_sim_counters();
  EXPECT_EQ(counters.unmaps, 2);
  EXPECT_EQ(counters.memory_calls, 11);
  EXPECT_EQ(counters.modelled_memory_us, 29 + 2 * 40 + 2 * 34 + 23 + 2 * 100);
  EXPECT_EQ(counters.modelled_event_us, 4);
  EXPECT_EQ(counters.live_events, 1);
  EXPECT_GT(counters.inside_ns, 0);
}

TEST_F(Counters, CountCopyToPageableMemoryAsHostWait) {
  const CUdeviceptr address = allocate();
  void* pinned = nullptr;
  EXPECT_OK(cuMemHostAlloc(&pinned, 1, 0));
  EXPECT_OK(cuMemcpyDtoHAsync(pinned, address, 1, first_stream_));
  EXPECT_EQ(snugfit_sim_counters().host_waits, 0);
  char pageable = 0;
  EXPECT_OK(cuMemcpyDtoHAsync(&pageable, address, 1, first_stream_));
  EXPECT_EQ(snugfit_sim_counters().host_waits, 1);
}

TEST_F(Counters, AreExactAcrossThreads) {
  const auto work = [] {
    EXPECT_OK(cudaSetDevice(0));
    for (int round = 0; round < 200; ++round) EXPECT_OK(cuMemFree(allocate()));
  };
  std::thread worker(work);
  work();
  worker.join();
  EXPECT_EQ(snugfit_sim_counters().frees, 400);
}

TEST_F(Contexts, SimulatorResetInvalidatesContextsAndHandles) {
  CUcontext context = get_current_context();
  CUevent event = create_event();
  snugfit_sim_reset(&config_);
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_OK(cuCtxPushCurrent(context));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuStreamQuery(first_stream_), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_OK(cuCtxPopCurrent(nullptr));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(Contexts, RejectsEventRecordOnAnotherDevice) {
  EXPECT_OK(cudaSetDevice(1));
  EXPECT_EQ(cuEventRecord(create_event(), first_stream_), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Nvml, ListsExternalAndCurrentProcess) {
  snugfit_sim_set_others_bytes(0, 3 * kPage);
  allocate();
  std::array<char, 32> text{};
  EXPECT_OK(cuDeviceGetPCIBusId(text.data(), text.size(), 0));
  void* device = nullptr;
  EXPECT_OK(call_nvml("nvmlDeviceGetHandleByPciBusId_v2", text.data(), &device));

  struct Process {
    unsigned pid;
    uint64_t bytes;
    uint64_t instances;
  };
  std::array<Process, 2> processes{};
  unsigned count = 1;
  const char* function_name = "nvmlDeviceGetComputeRunningProcesses_v3";
  EXPECT_EQ(call_nvml(function_name, device, &count, processes.data()), 7);  // Insufficient size.
  ASSERT_EQ(count, 2);
  EXPECT_OK(call_nvml(function_name, device, &count, processes.data()));
  EXPECT_EQ(processes[0].bytes, 3 * kPage);
  EXPECT_EQ(processes[1].bytes, kPage);
  EXPECT_EQ(processes[1].pid, getpid());
  EXPECT_OK(call_nvml("nvmlSystemGetProcessName", processes[0].pid, text.data(), 32U));
  EXPECT_STREQ(text.data(), "simulated-neighbour");
}

TEST(Environment, TrimsWhitespaceAndRejectsInvalidValues) {
  setenv("SNUGFIT_SIM_GPUS", " 3\r\n", 1);
  EXPECT_EQ(snugfit_sim_default_config().devices, 3);
  for (const char* invalid_value : {"two", "-1", "65", "2G"}) {
    setenv("SNUGFIT_SIM_GPUS", invalid_value, 1);
    EXPECT_DEATH(snugfit_sim_default_config(), "SNUGFIT_SIM_GPUS must be an integer");
  }
  unsetenv("SNUGFIT_SIM_GPUS");
}

}  // namespace
}  // namespace snugfit::sim_test

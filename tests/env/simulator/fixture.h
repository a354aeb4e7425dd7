#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <string>

#include "env/simulator/control.h"

#define EXPECT_OK(call) EXPECT_EQ(static_cast<int>(call), 0)

namespace snugfit::sim_test {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kPage = 2 * kMiB;
inline constexpr uint64_t kCapacityBytes = 32 * kPage;

using Handle = CUmemGenericAllocationHandle;

inline char* to_host_pointer(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

inline CUmemAllocationProp make_properties(
    CUmemLocationType location = CU_MEM_LOCATION_TYPE_DEVICE) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = location;
  return properties;
}

inline CUresult try_create_handle(uint64_t bytes,
                                  const CUmemAllocationProp& properties = make_properties()) {
  Handle handle = 0;
  return cuMemCreate(&handle, bytes, &properties, 0);
}

inline Handle create_handle(uint64_t bytes = kPage,
                            const CUmemAllocationProp& properties = make_properties()) {
  Handle handle = 0;
  EXPECT_OK(cuMemCreate(&handle, bytes, &properties, 0));
  return handle;
}

inline CUdeviceptr reserve_addresses(uint64_t bytes) {
  CUdeviceptr address = 0;
  EXPECT_OK(cuMemAddressReserve(&address, bytes, 0, 0, 0));
  return address;
}

inline CUresult set_access(CUdeviceptr address, uint64_t bytes, int device = 0,
                           CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
  return cuMemSetAccess(address, bytes, &access, 1);
}

inline CUdeviceptr map_handle_at(CUdeviceptr address, Handle handle, uint64_t bytes = kPage) {
  EXPECT_OK(cuMemMap(address, bytes, 0, handle, 0));
  EXPECT_OK(set_access(address, bytes));
  return address;
}

inline CUdeviceptr map_handle(Handle handle, uint64_t bytes = kPage) {
  return map_handle_at(reserve_addresses(bytes), handle, bytes);
}

inline CUdeviceptr allocate(uint64_t bytes = kPage) {
  CUdeviceptr address = 0;
  EXPECT_OK(cuMemAlloc(&address, bytes));
  return address;
}

inline CUstream create_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  EXPECT_OK(cuStreamCreate(&stream, flags));
  return stream;
}

inline CUevent create_event() {
  CUevent event = nullptr;
  EXPECT_OK(cuEventCreate(&event, 0));
  return event;
}

inline CUevent record_event(CUstream stream) {
  CUevent event = create_event();
  EXPECT_OK(cuEventRecord(event, stream));
  return event;
}

inline void add_dependency(CUstream earlier, CUstream later) {
  EXPECT_OK(cuStreamWaitEvent(later, record_event(earlier), 0));
}

inline CUcontext get_current_context() {
  CUcontext context = nullptr;
  EXPECT_OK(cuCtxGetCurrent(&context));
  return context;
}

// Two small devices in kSimManual mode. An unexpected violation fails the test.
class SimulatorTest : public testing::Test {
 protected:
  void SetUp() override {
    config_ = snugfit_sim_default_config();
    config_.devices = 2;
    config_.card_bytes = kCapacityBytes;
    config_.others_bytes = 0;
    config_.progress = kSimManual;
    config_.collect_breaches = 1;
    reset_simulator();
  }

  void TearDown() override { expect_no_violation(); }

  void reset_simulator() {
    snugfit_sim_reset(&config_);
    expected_violation_count_ = 0;
    EXPECT_OK(cudaSetDevice(0));
    first_stream_ = create_stream();
    second_stream_ = create_stream();
  }

  void expect_no_violation() const {
    EXPECT_EQ(snugfit_sim_breach_count(), expected_violation_count_)
        << snugfit_sim_breach_message(expected_violation_count_);
  }

  void expect_violation(const std::string& substring) {
    EXPECT_THAT(snugfit_sim_breach_message(expected_violation_count_++),
                testing::HasSubstr(substring));
    expect_no_violation();
  }

  SnugfitSimConfig config_{};
  CUstream first_stream_ = nullptr;
  CUstream second_stream_ = nullptr;

 private:
  uint64_t expected_violation_count_ = 0;
};

}  // namespace snugfit::sim_test

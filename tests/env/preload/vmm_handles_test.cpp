// cuMemCreate, as NCCL uses it.
#include "tests/env/preload/fixture.h"

namespace snugfit::preload_test {
namespace {

class VmmHandles : public ExternalLibrary {
 protected:
  static constexpr std::size_t kBytes = 600 * kMiB;

  static CUresult create_handle(CUmemGenericAllocationHandle* handle,
                                CUmemLocationType location_type = CU_MEM_LOCATION_TYPE_DEVICE) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {location_type, 0};
    return DRIVER(cuMemCreate)(handle, kBytes, &properties, 0);
  }
  static bool is_counted() {
    return get_report().find(format_library_entry("preload_test", kBytes)) != std::string::npos;
  }
};

INSTANTIATE_TEST_SUITE_P(By, VmmHandles,
                         testing::Values(ApiEntryPoint::kDriver, ApiEntryPoint::kGetProcAddress),
                         testing::PrintToStringParamName());

TEST_P(VmmHandles, AreCountedUntilLastReleaseAndUnmap) {
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr range = 0;
  ASSERT_EQ(create_handle(&handle), CUDA_SUCCESS);
  ASSERT_EQ(cuMemAddressReserve(&range, 2 * kBytes, 0, 0, 0), CUDA_SUCCESS);
  for (const CUdeviceptr address : {range, range + kBytes}) {
    ASSERT_EQ(DRIVER(cuMemMap)(address, kBytes, 0, handle, 0), CUDA_SUCCESS);
  }
  DRIVER(cuMemRelease)(handle);
  EXPECT_NE(DRIVER(cuMemUnmap)(range, 4 * kBytes), CUDA_SUCCESS);
  EXPECT_TRUE(is_counted());

  DRIVER(cuMemRetainAllocationHandle)(&handle, reinterpret_cast<void*>(range + kMiB));
  ASSERT_EQ(DRIVER(cuMemUnmap)(range, 2 * kBytes), CUDA_SUCCESS);
  snugfit_sim_fail("cuMemRelease", 1, CUDA_ERROR_UNKNOWN, /*sticky=*/0);
  EXPECT_EQ(DRIVER(cuMemRelease)(handle), CUDA_ERROR_UNKNOWN);
  EXPECT_TRUE(is_counted());

  DRIVER(cuMemRelease)(handle);
  EXPECT_FALSE(is_counted());
  EXPECT_EQ(get_reserved_bytes(), 0U);
}

TEST_P(VmmHandles, AreRetriedAndLimitedExceptOnHost) {
  set_configuration("limit:900MiB");
  allocate_and_free_tensor(800 * kMiB);
  snugfit_sim_finish_all();
  CUmemGenericAllocationHandle handle = 0;
  EXPECT_EQ(create_handle(&handle), CUDA_SUCCESS);
  snugfit_sim_set_card_bytes(0, 4 * kDeviceCapacity);
  EXPECT_EQ(create_handle(&handle), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(create_handle(&handle, CU_MEM_LOCATION_TYPE_HOST_NUMA), CUDA_SUCCESS);
}

}  // namespace
}  // namespace snugfit::preload_test

// A block in pages is reported as one cudaMalloc allocation. tests/python/test_preload.py opens its
// handle in other processes.
#include <array>
#include <vector>

#include "allocator/common/internal_allocation.h"
#include "env/api/global_allocator.h"
#include "tests/env/preload/fixture.h"

namespace snugfit::preload_test {
namespace {

class PagedBlocks : public ExternalLibrary {
 protected:
  template <typename Value>
  static Value get_attribute(CUpointer_attribute attribute, Address address) {
    Value value{};
    EXPECT_EQ(DRIVER(cuPointerGetAttribute)(&value, attribute, address), CUDA_SUCCESS);
    return value;
  }

  static Extent get_address_range(Address address) {
    CUdeviceptr base = 0;
    std::size_t bytes = 0;
    EXPECT_EQ(DRIVER(cuMemGetAddressRange)(&base, &bytes, address), CUDA_SUCCESS);
    return {base, base + bytes};
  }

  static std::string export_handle(Address address) {
    CUipcMemHandle handle{};
    EXPECT_EQ(DRIVER(cuIpcGetMemHandle)(&handle, address), CUDA_SUCCESS);
    return {handle.reserved, sizeof handle.reserved};
  }

  static void expect_single_allocation(Address begin, std::size_t bytes) {
    for (const Address address : {begin, begin + bytes / 2, begin + bytes - 1}) {
      EXPECT_EQ(get_address_range(address), (Extent{begin, begin + bytes}));
      EXPECT_EQ(get_attribute<Address>(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address), begin);
      EXPECT_EQ(get_attribute<std::size_t>(CU_POINTER_ATTRIBUTE_RANGE_SIZE, address), bytes);
      EXPECT_EQ(get_attribute<int>(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, address), 1);
      EXPECT_EQ(export_handle(address), export_handle(begin));

      std::array attributes{CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR};
      std::array<std::uint64_t, 3> values{};
      std::array<void*, 3> results{&values.at(0), &values.at(1), &values.at(2)};
      ASSERT_EQ(DRIVER(cuPointerGetAttributes)(3, attributes.data(), results.data(), address),
                CUDA_SUCCESS);
      EXPECT_THAT(values, testing::ElementsAre(bytes, CU_MEMORYTYPE_DEVICE, begin));

      CUmemGenericAllocationHandle page = 0;
      EXPECT_EQ(DRIVER(cuMemRetainAllocationHandle)(&page, reinterpret_cast<void*>(address)),
                CUDA_ERROR_INVALID_VALUE);
    }
  }
};

INSTANTIATE_TEST_SUITE_P(By, PagedBlocks,
                         testing::Values(ApiEntryPoint::kDriver, ApiEntryPoint::kGetProcAddress),
                         testing::PrintToStringParamName());

TEST_P(PagedBlocks, QueriesAgreeOnBlockExtent) {
  for (const int device : {0, 1}) {
    for (const std::size_t bytes : {kKiB, kKiB, 3 * kMiB, 101 * kMiB}) {
      expect_single_allocation(allocate_tensor(bytes, device), bytes);
    }
  }
}

TEST_P(PagedBlocks, BlockInSegmentKeepsDriverResults) {
  set_configuration("expandable_segments:false");
  const Address first = allocate_tensor(kKiB);
  const Address second = allocate_tensor(kKiB);
  EXPECT_EQ(get_address_range(second), (Extent{first, first + 2 * kMiB}));
  EXPECT_EQ(export_handle(second), export_handle(first));
}

TEST_P(PagedBlocks, FreedBlockCannotBeExported) {
  allocate_tensor(kKiB);
  const Address freed = allocate_tensor(kKiB);
  snugfit_deallocate(reinterpret_cast<void*>(freed));
  CUipcMemHandle handle{};
  EXPECT_NE(DRIVER(cuIpcGetMemHandle)(&handle, freed), CUDA_SUCCESS);
  EXPECT_NE(DRIVER(cuIpcGetMemHandle)(nullptr, allocate_tensor(kKiB)), CUDA_SUCCESS);
}

TEST_P(PagedBlocks, SyncMemopsSetsFlagOfOwningContext) {
  const Address tensor = allocate_tensor(kMiB, /*device=*/1);
  EXPECT_EQ(get_attribute<int>(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, tensor), 0);
  const int is_enabled = 1;
  ASSERT_EQ(DRIVER(cuPointerSetAttribute)(&is_enabled, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, tensor),
            CUDA_SUCCESS);
  EXPECT_EQ(get_attribute<int>(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, tensor), 1);
  for (const int device : {0, 1}) {
    cudaSetDevice(device);
    unsigned flags = 0;
    cuCtxGetFlags(&flags);
    EXPECT_EQ((flags & CU_CTX_SYNC_MEMOPS) != 0, device == 1);
  }
}

// NCCL registers new segments, from cudaMalloc or from ncclMemAlloc, while the heap is locked.
TEST_P(PagedBlocks, ObserverCanQueryMemoryOutsidePages) {
  constexpr std::size_t kBytes = 4 * kMiB;
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemGenericAllocationHandle page = 0;
  CUdeviceptr mapped = 0;
  {
    const ScopedInternalAllocation internal_allocation;
    ASSERT_EQ(cuMemCreate(&page, kBytes, &properties, 0), CUDA_SUCCESS);
    ASSERT_EQ(cuMemAddressReserve(&mapped, kBytes, 0, 0, 0), CUDA_SUCCESS);
    ASSERT_EQ(cuMemMap(mapped, kBytes, 0, page, 0), CUDA_SUCCESS);
  }
  const Address allocated = allocate(kBytes);
  std::vector<std::size_t> sizes;
  get_global_allocator().get_heap(0).set_observer([&](const HeapEvent& event) {
    if (event.kind != HeapEvent::kAllocate) return;
    sizes = {get_address_range(mapped).size(), get_address_range(allocated).size()};
  });
  allocate_tensor(kMiB);
  EXPECT_THAT(sizes, testing::ElementsAre(kBytes, kBytes));
}

}  // namespace
}  // namespace snugfit::preload_test

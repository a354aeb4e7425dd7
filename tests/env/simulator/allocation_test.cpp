#include <array>

#include "tests/env/simulator/fixture.h"

namespace snugfit::sim_test {
namespace {

using Allocations = SimulatorTest;

// `allocate_rows(row_count)` allocates that many rows of 1 MiB, and `free_rows` frees them.
void expect_memory_accounting(const auto& allocate_rows, const auto& free_rows,
                              uint64_t expected_bytes = 8 * kMiB) {
  EXPECT_EQ(static_cast<int>(allocate_rows(kCapacityBytes / kMiB + 1)), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(allocate_rows(8));
  EXPECT_EQ(snugfit_sim_held_bytes(0), expected_bytes);
  EXPECT_OK(free_rows());
  EXPECT_EQ(snugfit_sim_held_bytes(0), 0);
}

template <typename Value>
Value get_attribute(CUpointer_attribute attribute, CUdeviceptr address) {
  Value value{};
  EXPECT_OK(cuPointerGetAttribute(&value, attribute, address));
  return value;
}

TEST_F(Allocations, StreamOrderedAllocationsUseDeviceMemory) {
  CUmemoryPool pool = nullptr;
  EXPECT_OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  CUdeviceptr address = 0;
  const auto free_address = [&] { return cuMemFreeAsync(address, first_stream_); };
  expect_memory_accounting(
      [&](size_t row_count) { return cuMemAllocAsync(&address, row_count * kMiB, first_stream_); },
      free_address);
  expect_memory_accounting(
      [&](size_t row_count) {
        return cuMemAllocFromPoolAsync(&address, row_count * kMiB, pool, first_stream_);
      },
      free_address);
  void* pointer = nullptr;
  const auto free_pointer = [&] { return cudaFreeAsync(pointer, first_stream_); };
  expect_memory_accounting(
      [&](size_t row_count) { return cudaMallocAsync(&pointer, row_count * kMiB, first_stream_); },
      free_pointer);
  expect_memory_accounting(
      [&](size_t row_count) {
        return cudaMallocFromPoolAsync(&pointer, row_count * kMiB, pool, first_stream_);
      },
      free_pointer);
}

TEST_F(Allocations, StreamOrderedFreeMustBeOrderedAfterEveryAccess) {
  for (CUstream freeing_stream : {first_stream_, second_stream_}) {
    expect_no_violation();
    CUdeviceptr address = 0;
    EXPECT_OK(cuMemAllocAsync(&address, kPage, first_stream_));
    snugfit_sim_touch(first_stream_, address, kPage);
    EXPECT_OK(cuMemFreeAsync(address, freeing_stream));
  }
  expect_violation("during unfinished work");
  EXPECT_EQ(snugfit_sim_counters().host_waits, 0);
}

TEST_F(Allocations, PitchedAllocationsPadTheirRows) {
  size_t pitch = 0;
  CUdeviceptr address = 0;
  expect_memory_accounting(
      [&](size_t row_count) { return cuMemAllocPitch(&address, &pitch, kMiB - 4, row_count, 4); },
      [&] { return cuMemFree(address); });
  EXPECT_EQ(pitch, kMiB);
  cudaPitchedPtr pointer{};
  const auto free_pointer = [&] { return cudaFree(pointer.ptr); };
  expect_memory_accounting(
      [&](size_t row_count) { return cudaMallocPitch(&pointer.ptr, &pitch, kMiB, row_count); },
      free_pointer);
  expect_memory_accounting(
      [&](size_t row_count) { return cudaMalloc3D(&pointer, {1024, 1024, row_count}); },
      free_pointer);
}

TEST_F(Allocations, RuntimeArraysUseDeviceMemory) {
  const cudaChannelFormatDesc format{32, 0, 0, 0, cudaChannelFormatKindFloat};
  cudaArray_t array = nullptr;
  const auto free_array = [&] { return cudaFreeArray(array); };
  expect_memory_accounting(
      [&](size_t row_count) { return cudaMallocArray(&array, &format, 1024, 256 * row_count); },
      free_array);
  expect_memory_accounting(
      [&](size_t row_count) { return cudaMalloc3DArray(&array, &format, {512, 512, row_count}); },
      free_array);
  cudaMipmappedArray_t mipmap = nullptr;
  expect_memory_accounting(
      [&](size_t row_count) {
        return cudaMallocMipmappedArray(&mipmap, &format, {512, 512, row_count}, 2);
      },
      [&] { return cudaFreeMipmappedArray(mipmap); }, 10 * kMiB);
}

TEST_F(Allocations, DriverArraysUseDeviceMemory) {
  CUarray array = nullptr;
  const auto free_array = [&] { return cuArrayDestroy(array); };
  expect_memory_accounting(
      [&](size_t row_count) {
        const CUDA_ARRAY_DESCRIPTOR descriptor{1024, 256 * row_count, CU_AD_FORMAT_HALF, 2};
        return cuArrayCreate(&array, &descriptor);
      },
      free_array);
  CUDA_ARRAY3D_DESCRIPTOR descriptor{512, 512, 0, CU_AD_FORMAT_FLOAT, 1, 0};
  expect_memory_accounting(
      [&](size_t row_count) {
        descriptor.Depth = row_count;
        return cuArray3DCreate(&array, &descriptor);
      },
      free_array);
  CUmipmappedArray mipmap = nullptr;
  expect_memory_accounting(
      [&](size_t row_count) {
        descriptor.Depth = row_count;
        return cuMipmappedArrayCreate(&mipmap, &descriptor, 2);
      },
      [&] { return cuMipmappedArrayDestroy(mipmap); }, 10 * kMiB);
}

TEST_F(Allocations, PointerAttributesDistinguishRangeFromMapping) {
  const CUdeviceptr range = reserve_addresses(4 * kPage);
  const CUdeviceptr page = map_handle_at(range + kPage, create_handle());
  const CUdeviceptr linear = allocate(2 * kPage);
  const auto get_extents = [](CUdeviceptr address) {
    std::array attributes{CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                          CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                          CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    std::array<uint64_t, 4> values{1, 1, 1, 1};
    std::array<void*, 4> outputs{values.data(), &values[1], &values[2], &values[3]};
    EXPECT_OK(cuPointerGetAttributes(4, attributes.data(), outputs.data(), address));
    return values;
  };
  EXPECT_THAT(get_extents(page + 8), testing::ElementsAre(range, 4 * kPage, page, kPage));
  EXPECT_THAT(get_extents(linear + 8), testing::ElementsAre(linear, 2 * kPage, linear, 2 * kPage));
  EXPECT_THAT(get_extents(range), testing::Each(0));
  EXPECT_TRUE(get_attribute<bool>(CU_POINTER_ATTRIBUTE_MAPPED, page));
  EXPECT_NE(get_attribute<uint64_t>(CU_POINTER_ATTRIBUTE_BUFFER_ID, page),
            get_attribute<uint64_t>(CU_POINTER_ATTRIBUTE_BUFFER_ID, linear));
}

TEST_F(Allocations, VirtualMemoryLacksLegacyIpcAndSyncMemops) {
  const CUdeviceptr page = map_handle(create_handle());
  const CUdeviceptr linear = allocate();
  EXPECT_FALSE(get_attribute<bool>(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, page));
  EXPECT_TRUE(get_attribute<bool>(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, linear));
  const unsigned enabled = 1;
  EXPECT_EQ(cuPointerSetAttribute(&enabled, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, page),
            CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_OK(cuPointerSetAttribute(&enabled, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, linear));
  EXPECT_TRUE(get_attribute<bool>(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, linear));
}

TEST_F(Allocations, HostPagesNeedSeparateCpuAccess) {
  const CUdeviceptr page =
      map_handle(create_handle(kPage, make_properties(CU_MEM_LOCATION_TYPE_HOST_NUMA)));
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  unsigned long long flags = 1;
  EXPECT_OK(cuMemGetAccess(&flags, &access.location, page));
  EXPECT_EQ(flags, CU_MEM_ACCESS_FLAGS_PROT_NONE);
  EXPECT_OK(cuMemSetAccess(page, kPage, &access, 1));
  EXPECT_OK(cuMemGetAccess(&flags, &access.location, page));
  EXPECT_EQ(flags, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
}

}  // namespace
}  // namespace snugfit::sim_test

#include <sys/stat.h>
#include <unistd.h>

#include <vector>

#include "tests/env/simulator/fixture.h"

namespace snugfit::sim_test {
namespace {

using Capacity = SimulatorTest;
using VirtualMemory = SimulatorTest;
using RealBytes = SimulatorTest;

CUmemAllocationProp make_exportable_properties(
    CUmemLocationType location = CU_MEM_LOCATION_TYPE_DEVICE) {
  CUmemAllocationProp properties = make_properties(location);
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  return properties;
}

CUresult export_handle(int* descriptor, Handle handle) {
  return cuMemExportToShareableHandle(descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      0);
}

char read_byte(CUdeviceptr address) {
  char value = -1;
  EXPECT_OK(cuMemcpyDtoH(&value, address, 1));
  return value;
}

TEST_F(Capacity, MallocChargesWholePagesToCurrentDevice) {
  const CUdeviceptr address = allocate(1);
  EXPECT_EQ(snugfit_sim_held_bytes(0), kPage);
  EXPECT_EQ(snugfit_sim_held_bytes(1), 0);
  EXPECT_OK(cuMemFree(address));
  EXPECT_EQ(snugfit_sim_held_bytes(0), 0);
  EXPECT_EQ(snugfit_sim_peak_held_bytes(0), kPage);
  snugfit_sim_reset_peaks();
  EXPECT_EQ(snugfit_sim_peak_held_bytes(0), 0);
}

TEST_F(Capacity, UnusableTailIsReportedFreeButNotAllocatable) {
  config_.others_bytes = 10 * kPage;
  config_.unusable_tail_bytes = 2 * kPage;
  reset_simulator();
  create_handle(20 * kPage);
  size_t free = 0;
  EXPECT_OK(cuMemGetInfo(&free, nullptr));
  EXPECT_EQ(free, 2 * kPage);
  EXPECT_EQ(try_create_handle(kPage), CUDA_ERROR_OUT_OF_MEMORY);
  snugfit_sim_set_others_bytes(0, 9 * kPage);
  EXPECT_OK(try_create_handle(kPage));
  snugfit_sim_set_card_bytes(0, kPage);
  EXPECT_EQ(try_create_handle(kPage), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(Capacity, GetLastErrorClearsTheError) {
  void* pointer = nullptr;
  EXPECT_EQ(cudaMalloc(&pointer, SIZE_MAX), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(Capacity, HostPagesUseNoDeviceMemory) {
  const CUdeviceptr address =
      map_handle(create_handle(kPage, make_properties(CU_MEM_LOCATION_TYPE_HOST)));
  snugfit_sim_touch(first_stream_, address, kPage);
  EXPECT_EQ(snugfit_sim_held_bytes(0), 0);
  EXPECT_EQ(snugfit_sim_counters().host_page_bytes, kPage);
  EXPECT_EQ(try_create_handle(kPage, make_exportable_properties(CU_MEM_LOCATION_TYPE_HOST)),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Capacity, DoubleFreeIsViolation) {
  const CUdeviceptr address = allocate();
  EXPECT_OK(cuMemFree(address));
  EXPECT_EQ(cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
  expect_violation("not a live allocation");
  const Handle handle = create_handle();
  EXPECT_OK(cuMemRelease(handle));
  EXPECT_EQ(cuMemRelease(handle), CUDA_ERROR_INVALID_VALUE);
  expect_violation("not a live handle");
}

TEST_F(VirtualMemory, OnlyWholeHandlesMapIntoReservedUnmappedAddresses) {
  const CUdeviceptr range = reserve_addresses(4 * kPage);
  const Handle handle = create_handle(2 * kPage);
  EXPECT_EQ(try_create_handle(kMiB), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemMap(range + kMiB, 2 * kPage, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemMap(range, kPage, 0, handle, 0), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(cuMemMap(range, kPage, kPage, handle, 0), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(cuMemMap(range + 3 * kPage, 2 * kPage, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
  map_handle_at(range + kPage, handle, 2 * kPage);
  EXPECT_EQ(cuMemMap(range, 2 * kPage, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemUnmap(range + kPage, kPage), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemUnmap(range + kPage, 3 * kPage), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemAddressFree(range, 4 * kPage), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemUnmap(range + kPage, 2 * kPage));
  EXPECT_OK(cuMemAddressFree(range, 4 * kPage));
  EXPECT_EQ(snugfit_sim_counters().reserved_address_bytes, 0);
}

TEST_F(VirtualMemory, MemoryIsReleasedWithLastMappingAndReference) {
  const Handle handle = create_handle();
  const CUdeviceptr first_alias = map_handle(handle);
  const CUdeviceptr second_alias = map_handle(handle);
  EXPECT_OK(cuMemRelease(handle));
  EXPECT_OK(cuMemUnmap(first_alias, kPage));
  EXPECT_EQ(snugfit_sim_held_bytes(0), kPage);
  EXPECT_OK(cuMemUnmap(second_alias, kPage));
  EXPECT_EQ(snugfit_sim_held_bytes(0), 0);
  EXPECT_EQ(snugfit_sim_counters().live_handles, 0);
}

TEST_F(VirtualMemory, AccessIsSetPerDevice) {
  const CUdeviceptr address = reserve_addresses(kPage);
  snugfit_sim_read(first_stream_, address, 1);
  expect_violation("not mapped");
  EXPECT_OK(cuMemMap(address, kPage, 0, create_handle(), 0));
  snugfit_sim_read(first_stream_, address, 1);
  expect_violation("not accessible");
  EXPECT_OK(set_access(address, kPage));

  EXPECT_OK(cudaSetDevice(1));
  const CUdeviceptr local = allocate();
  EXPECT_OK(
      cudaMemcpyPeerAsync(to_host_pointer(local), 1, to_host_pointer(address), 0, 8, nullptr));
  EXPECT_EQ(cuMemcpyDtoD(local, address, 8), CUDA_ERROR_ILLEGAL_ADDRESS);
  expect_violation("device 1 reads");
  EXPECT_OK(set_access(address, kPage, 1, CU_MEM_ACCESS_FLAGS_PROT_READ));
  EXPECT_OK(cuMemcpyDtoD(local, address, 8));
  snugfit_sim_touch(nullptr, address, 1);
  expect_violation("device 1 writes");
}

TEST_F(VirtualMemory, KernelsNeedPeerAccessForMallocMemory) {
  const CUdeviceptr address = allocate();
  EXPECT_OK(cudaSetDevice(1));
  snugfit_sim_touch(nullptr, address, 1);
  expect_violation("not accessible");
  EXPECT_OK(cudaDeviceEnablePeerAccess(0, 0));
  snugfit_sim_touch(nullptr, address, 1);
  expect_no_violation();
  EXPECT_OK(cuMemFree(address));  // It waits for device 0 only.
  expect_violation("during unfinished work");
}

TEST_F(VirtualMemory, MappingLimitCountsAliasesAndFailsSetAccess) {
  constexpr uint64_t kMappingLimit = 40'000;  // With the gaps, exceeds vm.max_map_count.
  config_.mapping_ceiling = kMappingLimit;
  reset_simulator();
  const Handle handle = create_handle();
  const CUdeviceptr range = reserve_addresses(2 * kMappingLimit * kPage);
  for (uint64_t index = 0; index < kMappingLimit; ++index)
    map_handle_at(range + 2 * index * kPage, handle);
  EXPECT_OK(cuMemsetD8(range + 2 * (kMappingLimit - 1) * kPage, 7, 1));
  EXPECT_EQ(*to_host_pointer(range), 7);
  EXPECT_OK(cuMemMap(range + kPage, kPage, 0, handle, 0));
  EXPECT_EQ(set_access(range + kPage, kPage), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(VirtualMemory, SyntheticAddressSpaceIsFiniteAndReusable) {
  config_.real_bytes = 0;
  reset_simulator();
  constexpr uint64_t kHugeBytes = uint64_t{40} << 40;
  const CUdeviceptr range = reserve_addresses(kHugeBytes);
  CUdeviceptr second_range = 0;
  EXPECT_EQ(cuMemAddressReserve(&second_range, kHugeBytes, 0, 0, 0), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(cuMemAddressFree(range, kHugeBytes));
  EXPECT_OK(cuMemsetD8(map_handle_at(reserve_addresses(kHugeBytes), create_handle()), 1, kPage));
}

TEST_F(VirtualMemory, AddressRangeIsTheMappingAndLegacyIpcFails) {
  const CUdeviceptr range = reserve_addresses(2 * kPage);
  map_handle_at(range, create_handle());
  map_handle_at(range + kPage, create_handle());
  CUdeviceptr base = 0;
  size_t bytes = 0;
  EXPECT_OK(cuMemGetAddressRange(&base, &bytes, range + kPage + 5));
  EXPECT_EQ(base, range + kPage);
  EXPECT_EQ(bytes, kPage);
  CUipcMemHandle shared{};
  EXPECT_EQ(cuIpcGetMemHandle(&shared, range), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuIpcGetMemHandle(&shared, allocate()));
}

TEST_F(RealBytes, AliasesShareDataAndCopiesSpanMappings) {
  const Handle handle = create_handle();
  const CUdeviceptr range = reserve_addresses(2 * kPage);
  map_handle_at(range, create_handle());
  map_handle_at(range + kPage, handle);
  EXPECT_OK(cuMemcpyHtoD(range + kPage - 2, "abcd", 5));
  EXPECT_STREQ(to_host_pointer(map_handle(handle)), "cd");

  const CUdeviceptr copy = allocate(2 * kPage);
  EXPECT_OK(cuMemsetD8(copy, 1, 2 * kPage));
  EXPECT_OK(cuMemcpyDtoD(copy, range, 2 * kPage));
  std::vector<char> expected(2 * kPage);
  std::copy_n("abcd", 4, &expected[kPage - 2]);
  std::vector<char> actual(2 * kPage, 9);
  EXPECT_OK(cuMemcpyDtoH(actual.data(), copy, actual.size()));
  EXPECT_TRUE(actual == expected);
}

TEST_F(RealBytes, UnmappedAndInaccessibleAddressesFault) {
  const Handle handle = create_handle();
  const CUdeviceptr address = map_handle(handle);
  volatile char* byte = to_host_pointer(address);
  *byte = 1;
  EXPECT_OK(cuMemUnmap(address, kPage));
  EXPECT_DEATH(*byte = 1, "");
  EXPECT_OK(cuMemMap(address, kPage, 0, handle, 0));
  EXPECT_DEATH(*byte = 1, "");
}

TEST_F(RealBytes, OnlyWrittenDataUsesHostMemory) {
  constexpr uint64_t kHalfCapacity = uint64_t{40} << 30;
  config_.card_bytes = 2 * kHalfCapacity;
  reset_simulator();
  const Handle handle = create_handle(kHalfCapacity, make_exportable_properties());
  const CUdeviceptr source = map_handle(handle, kHalfCapacity);
  const CUdeviceptr target = allocate(kHalfCapacity);
  EXPECT_OK(cuMemsetD8(source, 0, kHalfCapacity));
  EXPECT_OK(cuMemsetD8(source + kHalfCapacity / 2, 3, 1));
  EXPECT_OK(cuMemcpyDtoD(target, source, kHalfCapacity));
  EXPECT_EQ(read_byte(target + kHalfCapacity / 2), 3);

  int descriptor = -1;
  EXPECT_OK(export_handle(&descriptor, handle));
  struct stat file{};
  EXPECT_OK(fstat(descriptor, &file));
  EXPECT_LT(file.st_blocks * 512, 16 * kMiB);
  close(descriptor);
}

TEST_F(RealBytes, ExportedDescriptorRetainsData) {
  int descriptor = -1;
  EXPECT_EQ(export_handle(&descriptor, create_handle()), CUDA_ERROR_INVALID_VALUE);
  const Handle handle = create_handle(kPage, make_exportable_properties());
  *to_host_pointer(map_handle(handle)) = 42;
  EXPECT_OK(export_handle(&descriptor, handle));

  reset_simulator();  // Simulates the exporter's exit.
  Handle imported = 0;
  EXPECT_OK(cuMemImportFromShareableHandle(&imported, to_host_pointer(descriptor),
                                           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
  close(descriptor);
  EXPECT_EQ(read_byte(map_handle(imported)), 42);
  EXPECT_EQ(snugfit_sim_held_bytes(0), 0);
}

}  // namespace
}  // namespace snugfit::sim_test

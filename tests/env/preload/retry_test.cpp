// Stream-ordered, pitched and array allocations are retried after idle memory is released.
#include <functional>

#include "tests/env/preload/fixture.h"

namespace snugfit::preload_test {
namespace {

// Each allocation takes 1000 MiB.
constexpr std::size_t kWidth = 1024;
constexpr std::size_t kHeight = 1024;
constexpr std::size_t kDepth = 1000;
constexpr std::size_t kRequestBytes = kWidth * kHeight * kDepth;
constexpr cudaExtent kExtent{kWidth, kHeight, kDepth};
constexpr cudaChannelFormatDesc kFormat{8, 0, 0, 0, cudaChannelFormatKindUnsigned};
constexpr CUDA_ARRAY_DESCRIPTOR kDescriptor2D{kWidth, kHeight * kDepth, CU_AD_FORMAT_UNSIGNED_INT8,
                                              1};
constexpr CUDA_ARRAY3D_DESCRIPTOR kDescriptor3D{kWidth, kHeight, kDepth, CU_AD_FORMAT_UNSIGNED_INT8,
                                                1,      0};

struct AllocationCall {
  const char* name;
  int (*allocate)();
};

void PrintTo(const AllocationCall& call, std::ostream* out) { *out << call.name; }

// Storage for an output argument that the test does not read.
template <typename Type>
Type* get_output() {
  static Type output{};
  return &output;
}

cudaMemPool_t get_default_pool() {
  cudaMemPool_t pool = nullptr;
  EXPECT_EQ(cudaDeviceGetDefaultMemPool(&pool, 0), cudaSuccess);
  return pool;
}

#define ALLOCATION_CALL(name, Result, ...)                                 \
  AllocationCall {                                                         \
    #name, []() -> int { return name(get_output<Result>(), __VA_ARGS__); } \
  }

constexpr AllocationCall kAllocationCalls[] = {
    ALLOCATION_CALL(cudaMallocAsync, void*, kRequestBytes, nullptr),
    ALLOCATION_CALL(cudaMallocFromPoolAsync, void*, kRequestBytes, get_default_pool(), nullptr),
    ALLOCATION_CALL(cudaMallocPitch, void*, get_output<std::size_t>(), kWidth, (kHeight * kDepth)),
    ALLOCATION_CALL(cudaMalloc3D, cudaPitchedPtr, kExtent),
    ALLOCATION_CALL(cudaMallocArray, cudaArray_t, &kFormat, kWidth, (kHeight * kDepth), 0),
    ALLOCATION_CALL(cudaMalloc3DArray, cudaArray_t, &kFormat, kExtent, 0),
    ALLOCATION_CALL(cudaMallocMipmappedArray, cudaMipmappedArray_t, &kFormat, kExtent, 1, 0),
    ALLOCATION_CALL(cuMemAllocAsync, CUdeviceptr, kRequestBytes, nullptr),
    ALLOCATION_CALL(cuMemAllocFromPoolAsync, CUdeviceptr, kRequestBytes, get_default_pool(),
                    nullptr),
    ALLOCATION_CALL(cuMemAllocPitch, CUdeviceptr, get_output<std::size_t>(), kWidth,
                    (kHeight * kDepth), 4),
    ALLOCATION_CALL(cuArrayCreate, CUarray, &kDescriptor2D),
    ALLOCATION_CALL(cuArray3DCreate, CUarray, &kDescriptor3D),
    ALLOCATION_CALL(cuMipmappedArrayCreate, CUmipmappedArray, &kDescriptor3D, 1),
};

class Retry : public PreloadFixture, public testing::WithParamInterface<AllocationCall> {};

INSTANTIATE_TEST_SUITE_P(By, Retry, testing::ValuesIn(kAllocationCalls),
                         testing::PrintToStringParamName());

TEST_P(Retry, ReleasesCacheAndIdlePages) {
  void* cached = nullptr;
  ASSERT_EQ(cudaMalloc(&cached, 64 * kMiB), cudaSuccess);
  ASSERT_EQ(cudaFree(cached), cudaSuccess);
  allocate_and_free_tensor(500 * kMiB);
  snugfit_sim_finish_all();

  EXPECT_EQ(GetParam().allocate(), cudaSuccess);
  EXPECT_EQ(get_reserved_bytes(), kRequestBytes);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(GetParam().allocate(), cudaErrorMemoryAllocation);
}

using StreamOrderedRetry = PreloadFixture;

TEST_F(StreamOrderedRetry, ReleasesOnDeviceOfStream) {
  cudaStream_t stream = create_stream();
  allocate_and_free_tensor(500 * kMiB);
  snugfit_sim_finish_all();
  cudaSetDevice(1);
  EXPECT_EQ(cudaMallocAsync(get_output<void*>(), kRequestBytes, stream), cudaSuccess);
}

}  // namespace
}  // namespace snugfit::preload_test

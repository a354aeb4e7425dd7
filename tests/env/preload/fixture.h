// Fixtures that act as an external library, calling CUDA through each API entry point.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <functional>
#include <string>
#include <utility>

#include "allocator/common/units.h"
#include "env/api/snugfit.h"
#include "env/simulator/control.h"

extern "C" const char* snugfit_report_json(int device);

namespace snugfit::preload_test {

using testing::HasSubstr;

constexpr std::size_t kDeviceCapacity = 1024 * kMiB;

// Resolves `name` as the static runtime does: dlsym finds cuGetProcAddress, which resolves itself
// and then `name`.
template <typename Function>
Function resolve_driver_function(const char* name, int version = CUDA_VERSION,
                                 cuuint64_t flags = 0) {
  using GetProcAddress = decltype(&cuGetProcAddress);
  void* found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
  reinterpret_cast<GetProcAddress>(found)("cuGetProcAddress", &found, 12000, 0, nullptr);
  reinterpret_cast<GetProcAddress>(found)(name, &found, version, flags, nullptr);
  return reinterpret_cast<Function>(found);
}

enum class ApiEntryPoint : std::uint8_t { kRuntime, kDriver, kGetProcAddress };

inline void PrintTo(ApiEntryPoint entry_point, std::ostream* out) {
  *out << (entry_point == ApiEntryPoint::kRuntime  ? "runtime"
           : entry_point == ApiEntryPoint::kDriver ? "driver"
                                                   : "get_proc_address");
}

class PreloadFixture : public testing::Test {
 protected:
  void SetUp() override {
    static bool has_run = false;
    ASSERT_FALSE(std::exchange(has_run, true)) << "Run these one at a time, as ctest does.";
    for (const char* name : {"SNUGFIT", "SNUGFIT_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING",
                             "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
      unsetenv(name);
    }
    SnugfitSimConfig config = snugfit_sim_default_config();
    config.card_bytes = kDeviceCapacity;
    config.devices = 2;
    config.progress = kSimManual;
    config.collect_breaches = 1;
    snugfit_sim_reset(&config);
  }
  void TearDown() override {
    EXPECT_EQ(snugfit_sim_breach_count(), expected_violation_count)
        << snugfit_sim_breach_message(0);
    EXPECT_EQ(snugfit_sim_counters().invalidated_captures, expected_invalidated_capture_count);
  }

  static void set_configuration(const char* settings) { setenv("SNUGFIT_CONF", settings, 1); }
  static SnugfitSimCounters get_counters() { return snugfit_sim_counters(); }
  static std::size_t get_reserved_bytes(int device = 0) { return snugfit_sim_held_bytes(device); }
  static std::string remove_whitespace(std::string text) {
    std::erase_if(text, [](char character) { return character == ' ' || character == '\n'; });
    return text;
  }
  static std::string get_report() { return remove_whitespace(snugfit_report_json(0)); }
  static std::string format_library_entry(const std::string& library_name, std::size_t bytes) {
    return R"({"name":")" + remove_whitespace(library_name) + R"(","bytes":)" +
           std::to_string(bytes) + "}";
  }
  static cudaStream_t create_stream() {
    cudaStream_t stream = nullptr;
    EXPECT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    return stream;
  }

  static Address allocate_tensor(std::size_t bytes, int device = 0, cudaStream_t stream = nullptr) {
    void* tensor = nullptr;
    EXPECT_EQ(snugfit_allocate(&tensor, bytes, device, stream), kSnugfitOk) << snugfit_last_error();
    return reinterpret_cast<Address>(tensor);
  }

  // Leaves a free block of `bytes` in snugfit's heap, with a pending write to it.
  static void allocate_and_free_tensor(std::size_t bytes) {
    void* tensor = nullptr;
    ASSERT_EQ(snugfit_allocate(&tensor, bytes, 0, nullptr), kSnugfitOk) << snugfit_last_error();
    snugfit_sim_touch(nullptr, reinterpret_cast<Address>(tensor), bytes);
    ASSERT_EQ(snugfit_deallocate(tensor), kSnugfitOk);
  }

  std::uint64_t expected_violation_count = 0;
  std::uint64_t expected_invalidated_capture_count = 0;
};

// The driver function `name`, linked directly or resolved with cuGetProcAddress.
#define DRIVER(name)                              \
  (GetParam() == ApiEntryPoint::kDriver ? &(name) \
                                        : resolve_driver_function<decltype(&(name))>(#name))

class ExternalLibrary : public PreloadFixture, public testing::WithParamInterface<ApiEntryPoint> {
 protected:
  void SetUp() override {
    PreloadFixture::SetUp();
    if (!is_runtime()) cudaSetDevice(0);
  }

  static bool is_runtime() { return GetParam() == ApiEntryPoint::kRuntime; }

  static int try_allocate(Address* address, std::size_t bytes) {
    if (is_runtime()) return cudaMalloc(reinterpret_cast<void**>(address), bytes);
    return DRIVER(cuMemAlloc)(reinterpret_cast<CUdeviceptr*>(address), bytes);
  }
  static int try_allocate(std::size_t bytes) {
    Address address = 0;
    return try_allocate(&address, bytes);
  }
  static Address allocate(std::size_t bytes) {
    Address address = 0;
    EXPECT_EQ(try_allocate(&address, bytes), 0);
    return address;
  }
  static int try_free(Address address) {
    if (is_runtime()) return cudaFree(reinterpret_cast<void*>(address));
    return DRIVER(cuMemFree)(address);
  }
  static void free_block(Address address) { EXPECT_EQ(try_free(address), 0); }

  static std::pair<std::size_t, std::size_t> get_memory_info() {
    std::size_t free = 0;
    std::size_t total = 0;
    EXPECT_EQ(is_runtime() ? +cudaMemGetInfo(&free, &total) : +DRIVER(cuMemGetInfo)(&free, &total),
              0);
    return {free, total};
  }

  static int begin_capture(cudaStream_t stream) {
    if (is_runtime()) return cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
    return DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  }
  static int end_capture(cudaStream_t stream) {
    cudaGraph_t graph = nullptr;
    if (is_runtime()) return cudaStreamEndCapture(stream, &graph);
    return DRIVER(cuStreamEndCapture)(stream, &graph);
  }
};

}  // namespace snugfit::preload_test

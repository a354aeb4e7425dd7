// Copies and fills.

#include "env/simulator/api/entry.h"

using namespace snugfit::sim;

namespace {

enum class CopyMode : uint8_t { kAsynchronous, kSynchronous };

// Also uses `kind`, so that a freed device address is not treated as a host address.
Copy make_copy(Gpu& gpu, uint64_t target, uint64_t source, uint64_t bytes, cudaMemcpyKind kind) {
  const auto is_on_device = [&](uint64_t address, cudaMemcpyKind device_kind) {
    if (gpu.memory.get_address_space().find_reservation(address) != nullptr) return true;
    const bool is_device_kind = kind == device_kind || kind == cudaMemcpyDeviceToDevice;
    return is_device_kind && !gpu.pinned.contains(to_pointer(address));
  };
  return {target, source, bytes, is_on_device(target, cudaMemcpyHostToDevice),
          is_on_device(source, cudaMemcpyDeviceToHost)};
}

void submit_copy(Gpu& gpu, const Copy& copy, CUstream stream, CopyMode mode) {
  if (copy.bytes == 0) return;
  require(copy.target != 0 && copy.source != 0);
  gpu.streams.submit(stream, copy);
  const bool to_pageable = !copy.to_device && !gpu.pinned.contains(to_pointer(copy.target));
  const bool involves_host = !copy.to_device || !copy.from_device;
  if (to_pageable || (mode == CopyMode::kSynchronous && involves_host))
    gpu.streams.synchronize(stream);
}

void submit_memcpy(Gpu& gpu, uint64_t target, uint64_t source, uint64_t bytes, cudaMemcpyKind kind,
                   CUstream stream, CopyMode mode) {
  submit_copy(gpu, make_copy(gpu, target, source, bytes, kind), stream, mode);
}

void fill_words(Gpu& gpu, uint64_t address, uint32_t pattern, uint64_t bytes, CUstream stream) {
  if (bytes != 0) gpu.streams.submit(stream, Fill{{address, bytes}, pattern});
}

void fill_bytes(Gpu& gpu, uint64_t address, int value, uint64_t bytes, CUstream stream) {
  fill_words(gpu, address, static_cast<uint8_t>(value) * 0x01010101U, bytes, stream);
}

uint64_t get_operand_address(CUdeviceptr address) { return address; }
uint64_t get_operand_address(const void* pointer) { return to_address(pointer); }

}  // namespace

// A driver copy, in its synchronous and asynchronous forms.
#define DRIVER_COPIES(name, async_name, Target, Source, kind)                                     \
  CUresult name(Target target, Source source, size_t bytes) {                                     \
    return SIM_DRIVER_IN_CONTEXT(submit_memcpy(gpu, get_operand_address(target),                  \
                                               get_operand_address(source), bytes, kind, nullptr, \
                                               CopyMode::kSynchronous));                          \
  }                                                                                               \
  CUresult async_name(Target target, Source source, size_t bytes, CUstream stream) {              \
    return SIM_DRIVER_IN_CONTEXT(submit_memcpy(gpu, get_operand_address(target),                  \
                                               get_operand_address(source), bytes, kind, stream,  \
                                               CopyMode::kAsynchronous));                         \
  }

extern "C" {

DRIVER_COPIES(cuMemcpy, cuMemcpyAsync, CUdeviceptr, CUdeviceptr, cudaMemcpyDefault)
DRIVER_COPIES(cuMemcpyHtoD, cuMemcpyHtoDAsync, CUdeviceptr, const void*, cudaMemcpyHostToDevice)
DRIVER_COPIES(cuMemcpyDtoH, cuMemcpyDtoHAsync, void*, CUdeviceptr, cudaMemcpyDeviceToHost)
DRIVER_COPIES(cuMemcpyDtoD, cuMemcpyDtoDAsync, CUdeviceptr, CUdeviceptr, cudaMemcpyDeviceToDevice)

cudaError_t cudaMemcpy(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
  return SIM_RUNTIME_IN_CONTEXT(submit_memcpy(gpu, to_address(target), to_address(source), bytes,
                                              kind, nullptr, CopyMode::kSynchronous));
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return SIM_RUNTIME_IN_CONTEXT(submit_memcpy(gpu, to_address(target), to_address(source), bytes,
                                              kind, stream, CopyMode::kAsynchronous));
}

cudaError_t cudaMemcpy2DAsync(void* target, size_t target_pitch, const void* source,
                              size_t source_pitch, size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  return SIM_RUNTIME_IN_CONTEXT({
    require(width <= target_pitch && width <= source_pitch);
    for (size_t row = 0; row < height; ++row) {
      submit_memcpy(gpu, to_address(target) + row * target_pitch,
                    to_address(source) + row * source_pitch, width, kind, stream,
                    CopyMode::kAsynchronous);
    }
  });
}

cudaError_t cudaMemcpyPeerAsync(void* target, int target_device, const void* source,
                                int source_device, size_t bytes, cudaStream_t stream) {
  return SIM_RUNTIME_IN_CONTEXT({
    gpu.accounting.require_device(target_device);
    gpu.accounting.require_device(source_device);
    submit_copy(gpu, {to_address(target), to_address(source), bytes, true, true, true}, stream,
                CopyMode::kAsynchronous);
  });
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t bytes) {
  return SIM_DRIVER_IN_CONTEXT(fill_bytes(gpu, address, value, bytes, nullptr));
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
  return SIM_DRIVER_IN_CONTEXT(fill_bytes(gpu, address, value, bytes, stream));
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  return SIM_DRIVER_IN_CONTEXT({
    require(address % sizeof value == 0);
    fill_words(gpu, address, value, count * sizeof value, stream);
  });
}

cudaError_t cudaMemset(void* pointer, int value, size_t bytes) {
  return SIM_RUNTIME_IN_CONTEXT(fill_bytes(gpu, to_address(pointer), value, bytes, nullptr));
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  return SIM_RUNTIME_IN_CONTEXT(fill_bytes(gpu, to_address(pointer), value, bytes, stream));
}

}  // extern "C"

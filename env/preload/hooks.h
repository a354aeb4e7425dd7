// The functions that the shim intercepts, and its interface to the service library.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace snugfit::preload {

// Functions of one kind have the same leading parameters, in the runtime and in the driver.
enum class HookKind : std::uint8_t {
  kAllocate,           // (result, bytes)
  kAllocateOnStream,   // (result, bytes)
  kAllocatePitched,    // (result, pitch, width, height)
  kAllocate3D,         // (result, extent)
  kAllocateArray,      // (result)
  kAllocate3DArray,    // (result, format, extent)
  kFree,               // (address)
  kFreeOnStream,       // (address)
  kExport,             // (result, address)
  kImport,             // (result, IPC handle, flags)
  kCloseImport,        // (address)
  kGetAddressRange,    // (base, bytes, address)
  kGetAttribute,       // (result, attribute, address)
  kGetAttributes,      // (count, attributes, results, address)
  kSetAttribute,       // (value, attribute, address)
  kGetMemoryInfo,      // (free, total)
  kCreatePages,        // (result, bytes, properties)
  kRetainPages,        // (result, address)
  kReleasePages,       // (handle)
  kMap,                // (address, bytes, offset, handle)
  kUnmap,              // (address, bytes)
  kBeginCapture,       // (stream)
  kEndCapture,         // (stream)
  kDestroyStream,      // (stream)
  kEnablePeerDevice,   // (device)
  kEnablePeerContext,  // (context)
  kResetCurrent,       // ()
  kResetDevice,        // (device)
  kReleaseDevice,      // (device)
  kCreateContext,      // (result)
  kAttachContext,      // (result)
  kDetachContext,      // (context)
  kDestroyContext,     // (context)
  kGetProcAddress,     // (name, result, version, flags)
  kStartTorch,         // ()
};

// X(symbol, kind, min_version). cuGetProcAddress returns `symbol` from CUDA `min_version` on. It is
// 0 for a function outside the driver API.
#define SNUGFIT_HOOKS(X)                                                                      \
  X(cudaMalloc, kAllocate, 0)                                                                 \
  X(cudaMallocAsync, kAllocateOnStream, 0)                                                    \
  X(cudaMallocAsync_ptsz, kAllocateOnStream, 0)                                               \
  X(cudaMallocFromPoolAsync, kAllocateOnStream, 0)                                            \
  X(cudaMallocFromPoolAsync_ptsz, kAllocateOnStream, 0)                                       \
  X(cudaMallocPitch, kAllocatePitched, 0)                                                     \
  X(cudaMalloc3D, kAllocate3D, 0)                                                             \
  X(cudaMallocArray, kAllocateArray, 0)                                                       \
  X(cudaMalloc3DArray, kAllocate3DArray, 0)                                                   \
  X(cudaMallocMipmappedArray, kAllocate3DArray, 0)                                            \
  X(cudaFree, kFree, 0)                                                                       \
  X(cudaIpcGetMemHandle, kExport, 0)                                                          \
  X(cudaIpcOpenMemHandle, kImport, 0)                                                         \
  X(cudaIpcCloseMemHandle, kCloseImport, 0)                                                   \
  X(cudaMemGetInfo, kGetMemoryInfo, 0)                                                        \
  X(cudaStreamBeginCapture, kBeginCapture, 0)                                                 \
  X(cudaStreamBeginCapture_ptsz, kBeginCapture, 0)                                            \
  X(cudaStreamBeginCaptureToGraph, kBeginCapture, 0)                                          \
  X(cudaStreamBeginCaptureToGraph_ptsz, kBeginCapture, 0)                                     \
  X(cudaStreamBeginRecaptureToGraph, kBeginCapture, 0)                                        \
  X(cudaStreamBeginRecaptureToGraph_ptsz, kBeginCapture, 0)                                   \
  X(cudaStreamEndCapture, kEndCapture, 0)                                                     \
  X(cudaStreamEndCapture_ptsz, kEndCapture, 0)                                                \
  X(cudaStreamDestroy, kDestroyStream, 0)                                                     \
  X(cudaDeviceEnablePeerAccess, kEnablePeerDevice, 0)                                         \
  X(cudaDeviceReset, kResetCurrent, 0)                                                        \
  X(cuMemAlloc_v2, kAllocate, 3020)                                                           \
  X(cuMemAllocAsync, kAllocateOnStream, 11020)                                                \
  X(cuMemAllocAsync_ptsz, kAllocateOnStream, 11020)                                           \
  X(cuMemAllocFromPoolAsync, kAllocateOnStream, 11020)                                        \
  X(cuMemAllocFromPoolAsync_ptsz, kAllocateOnStream, 11020)                                   \
  X(cuMemAllocPitch_v2, kAllocatePitched, 3020)                                               \
  X(cuArrayCreate_v2, kAllocateArray, 3020)                                                   \
  X(cuArray3DCreate_v2, kAllocateArray, 3020)                                                 \
  X(cuMipmappedArrayCreate, kAllocateArray, 5000)                                             \
  X(cuMemFree_v2, kFree, 3020)                                                                \
  X(cuMemFreeAsync, kFreeOnStream, 11020)                                                     \
  X(cuMemFreeAsync_ptsz, kFreeOnStream, 11020)                                                \
  X(cuIpcGetMemHandle, kExport, 4010)                                                         \
  X(cuIpcOpenMemHandle, kImport, 4010)                                                        \
  X(cuIpcOpenMemHandle_v2, kImport, 11000)                                                    \
  X(cuIpcCloseMemHandle, kCloseImport, 4010)                                                  \
  X(cuMemGetAddressRange_v2, kGetAddressRange, 3020)                                          \
  X(cuPointerGetAttribute, kGetAttribute, 4000)                                               \
  X(cuPointerGetAttributes, kGetAttributes, 7000)                                             \
  X(cuPointerSetAttribute, kSetAttribute, 6000)                                               \
  X(cuMemGetInfo_v2, kGetMemoryInfo, 3020)                                                    \
  X(cuMemCreate, kCreatePages, 10020)                                                         \
  X(cuMemRetainAllocationHandle, kRetainPages, 11000)                                         \
  X(cuMemRelease, kReleasePages, 10020)                                                       \
  X(cuMemMap, kMap, 10020)                                                                    \
  X(cuMemUnmap, kUnmap, 10020)                                                                \
  X(cuStreamBeginCapture, kBeginCapture, 10000)                                               \
  X(cuStreamBeginCapture_ptsz, kBeginCapture, 10000)                                          \
  X(cuStreamBeginCapture_v2, kBeginCapture, 10010)                                            \
  X(cuStreamBeginCapture_v2_ptsz, kBeginCapture, 10010)                                       \
  X(cuStreamBeginCaptureToGraph, kBeginCapture, 12030)                                        \
  X(cuStreamBeginCaptureToGraph_ptsz, kBeginCapture, 12030)                                   \
  X(cuStreamBeginCaptureToCig, kBeginCapture, 13010)                                          \
  X(cuStreamBeginCaptureToCig_ptsz, kBeginCapture, 13010)                                     \
  X(cuStreamBeginRecaptureToGraph, kBeginCapture, 13030)                                      \
  X(cuStreamBeginRecaptureToGraph_ptsz, kBeginCapture, 13030)                                 \
  X(cuStreamEndCapture, kEndCapture, 10000)                                                   \
  X(cuStreamEndCapture_ptsz, kEndCapture, 10000)                                              \
  X(cuStreamEndCaptureToCig, kEndCapture, 13010)                                              \
  X(cuStreamEndCaptureToCig_ptsz, kEndCapture, 13010)                                         \
  X(cuStreamDestroy, kDestroyStream, 2000)                                                    \
  X(cuStreamDestroy_v2, kDestroyStream, 4000)                                                 \
  X(cuCtxEnablePeerAccess, kEnablePeerContext, 4000)                                          \
  X(cuDevicePrimaryCtxReset, kResetDevice, 7000)                                              \
  X(cuDevicePrimaryCtxReset_v2, kResetDevice, 11000)                                          \
  X(cuDevicePrimaryCtxRelease, kReleaseDevice, 7000)                                          \
  X(cuDevicePrimaryCtxRelease_v2, kReleaseDevice, 11000)                                      \
  X(cuCtxCreate, kCreateContext, 2000)                                                        \
  X(cuCtxCreate_v2, kCreateContext, 3020)                                                     \
  X(cuCtxCreate_v3, kCreateContext, 11040)                                                    \
  X(cuCtxCreate_v4, kCreateContext, 12050)                                                    \
  X(cuCtxAttach, kAttachContext, 2000)                                                        \
  X(cuCtxDetach, kDetachContext, 2000)                                                        \
  X(cuCtxDestroy, kDestroyContext, 2000)                                                      \
  X(cuCtxDestroy_v2, kDestroyContext, 4000)                                                   \
  X(cuGetProcAddress, kGetProcAddress, 11030)                                                 \
  X(cuGetProcAddress_v2, kGetProcAddress, 12000)                                              \
  /* c10::cuda::device_count_ensure_non_zero(), which PyTorch calls just before it starts its \
   * allocator. */                                                                            \
  X(_ZN3c104cuda28device_count_ensure_non_zeroEv, kStartTorch, 0)

// Each hooked call has at most six parameters and an integer result. Integers and pointers are
// passed in registers on x86-64 and AArch64, so one type represents all of them.
using Word = std::uintptr_t;
// A struct that the caller passed by value is represented by its address.
using Arguments = std::array<Word, 6>;

using LegacyIpcHandle = std::array<char, 64>;  // CUipcMemHandle, cudaIpcMemHandle_t
using Extent3D = std::array<std::size_t, 3>;   // cudaExtent

template <HookKind kKind>
using SecondParameter =
    std::conditional_t<kKind == HookKind::kImport, LegacyIpcHandle,
                       std::conditional_t<kKind == HookKind::kAllocate3D, Extent3D, Word>>;
template <HookKind kKind>
using ThirdParameter = std::conditional_t<kKind == HookKind::kAllocate3DArray, Extent3D, Word>;

// Calls `function`, whose second and third parameters have the given types.
template <typename Second = Word, typename Third = Word>
int invoke_function(void* function, const Arguments& arguments) {
  const auto decode = []<typename Type>(std::type_identity<Type>, Word word) {
    if constexpr (std::is_same_v<Type, Word>) {
      return word;
    } else {
      return *reinterpret_cast<const Type*>(word);
    }
  };
  return reinterpret_cast<int (*)(Word, Second, Third, Word, Word, Word)>(function)(
      arguments[0], decode(std::type_identity<Second>(), arguments[1]),
      decode(std::type_identity<Third>(), arguments[2]), arguments[3], arguments[4], arguments[5]);
}
using Invoker = int (*)(void* function, const Arguments& arguments);

// These status codes have the same values in the runtime and the driver.
inline constexpr int kSuccess = 0;
inline constexpr int kInvalidValue = 1;
inline constexpr int kOutOfMemory = 2;
inline constexpr int kSymbolNotFound = 500;
inline constexpr int kPeerAccessAlreadyEnabled = 704;
inline constexpr int kTimeout = 909;

struct Hook {
  const char* symbol;
  HookKind kind;
  int min_version;
  void* (*get_stub)();  // The preload library's own definition.
  Invoker invoke;

  bool is_driver_api() const { return min_version != 0; }
};

// The function that a hooked call would have reached without the preload library.
struct Target {
  void* function = nullptr;    // Null if nothing in the process defines it.
  const char* caller = "";     // The calling library's file name. Lives as long as the process.
  bool is_interposer = false;  // `function` belongs to neither the CUDA runtime nor the driver.
};

// The shim's interface to the service. See symbol_resolver.h.
struct Shim {
  const Hook* hooks;
  std::size_t hook_count;
  Target (*find_target)(const char* symbol, const void* caller);
  void* (*find_in_driver)(const char* symbol);
  // Whether the Python package will install the adapter itself.
  bool (*is_plugin_claimed)();
};

// The service's interface to the shim. `caller` is a return address.
struct Service {
  int (*dispatch_call)(const Hook& hook, const Arguments& arguments, const void* caller);
  // Whether dlsym must give `caller` the driver's functions instead of the hooks.
  bool (*needs_real_functions)(const void* caller);
};

}  // namespace snugfit::preload

// The service's only exported symbol.
extern "C" [[gnu::visibility("default")]] const snugfit::preload::Service* snugfit_preload_service(
    const snugfit::preload::Shim* shim);

// Initialization, contexts, the current device, and driver entry point lookup.

#include <dlfcn.h>

#include <string>
#include <utility>

#include "env/simulator/api/entry.h"

using namespace snugfit::sim;

namespace {

// Only the newest version of each function exists, except for cuCtxCreate.
void* find_driver_function(const char* name, int64_t cuda_version) {
  static void* const library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (name == nullptr) return nullptr;
  if (std::string_view(name) == "cuCtxCreate" && cuda_version >= 11040) {
    name = cuda_version >= 12050 ? "cuCtxCreate_v4" : "cuCtxCreate_v3";
  }
  for (const char* version : {"", "_v2", "_v3"}) {
    if (void* function = dlsym(library, (std::string(name) + version).c_str())) return function;
  }
  dlerror();  // Clear the error, so that the program's next dlerror() does not return it.
  return nullptr;
}

bool can_skip_lock() { return !has_pending_fault.load(std::memory_order_relaxed); }

void create_context(Gpu& gpu, CUcontext* handle, int device) {
  require(handle != nullptr);
  const Context& context = gpu.contexts.create(device);
  get_thread_state().push_context(context);
  *handle = context.get_handle();
}

void destroy_context(Gpu& gpu, CUcontext handle) {
  const Context& context = gpu.contexts.get_live(handle);
  require(!context.is_primary(), CUDA_ERROR_INVALID_CONTEXT);
  gpu.destroy_context_resources(context);
  gpu.contexts.destroy(context.index);
  ThreadState& thread = get_thread_state();
  if (thread.has_context() && thread.get_context_index() == context.index) --thread.context_depth;
}

void reset_device(Gpu& gpu, int device) {
  const Context& context = gpu.contexts.get_primary(device);
  gpu.destroy_context_resources(context);
  gpu.contexts.renew_id(context.index);
}

// A null `handle` means the current context.
const Context& resolve_context(const Gpu& gpu, CUcontext handle) {
  if (handle != nullptr) return gpu.contexts.get_live(handle);
  require(get_thread_state().has_context(), CUDA_ERROR_INVALID_CONTEXT);
  return gpu.contexts.get_current();
}

// Works for a destroyed context too.
CUcontext get_current_handle(const Gpu& gpu) {
  if (!get_thread_state().has_context()) return nullptr;
  return gpu.contexts.get(get_thread_state().get_context_index()).get_handle();
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned flags) {
  return SIM_CALL(kNone, require(flags == 0); initialize_driver(gpu));
}

CUresult cuDriverGetVersion(int* version) {
  return SIM_CALL(kNone, deref_checked(version) = CUDA_VERSION);
}

cudaError_t cudaDriverGetVersion(int* version) {
  return SIM_RUNTIME(deref_checked(version) = CUDA_VERSION);
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return SIM_RUNTIME(deref_checked(version) = CUDART_VERSION);
}

CUresult cuGetProcAddress(const char* name, void** function, int cuda_version, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  void* found =
      find_driver_function(name, cuda_version);  // Unlocked: dlsym takes the loader's lock.
  if (status != nullptr) {
    *status = found != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return SIM_CALL(kNone, deref_checked(function) = found);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned cuda_version, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  void* found = find_driver_function(name, cuda_version);
  if (status != nullptr) {
    *status = found != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  }
  return SIM_RUNTIME(deref_checked(function) = found);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return SIM_DRIVER({
    deref_checked(context) = gpu.contexts.get_primary(device).get_handle();
    gpu.contexts.retain_primary(device);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return SIM_DRIVER(gpu.contexts.release_primary(device));
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) { return SIM_DRIVER(reset_device(gpu, device)); }

cudaError_t cudaDeviceReset() {
  return SIM_RUNTIME(reset_device(gpu, get_thread_state().get_device()));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return SIM_DRIVER({
    deref_checked(active) = gpu.contexts.is_primary_active(device) ? 1 : 0;
    deref_checked(flags) = 0;
  });
}

SIM_EXPORT CUresult cuCtxCreate_v2(CUcontext* context, unsigned, CUdevice device) {
  return SIM_DRIVER(create_context(gpu, context, device));
}

SIM_EXPORT CUresult cuCtxCreate_v3(CUcontext* context, CUexecAffinityParam*, int, unsigned,
                                   CUdevice device) {
  return SIM_DRIVER(create_context(gpu, context, device));
}

CUresult cuCtxCreate_v4(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
  return SIM_DRIVER(create_context(gpu, context, device));
}

CUresult cuCtxDestroy(CUcontext context) { return SIM_DRIVER(destroy_context(gpu, context)); }

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return SIM_DRIVER(deref_checked(id) = resolve_context(gpu, context).id);
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return SIM_DRIVER(deref_checked(context) = get_current_handle(gpu));
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ThreadState& thread = get_thread_state();
  return SIM_DRIVER({
    if (context != nullptr) return thread.set_context(gpu.contexts.get_live(context));
    if (thread.has_context()) --thread.context_depth;
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return SIM_DRIVER(get_thread_state().push_context(gpu.contexts.get_live(context)));
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return SIM_DRIVER({
    require(get_thread_state().has_context(), CUDA_ERROR_INVALID_CONTEXT);
    if (context != nullptr) *context = get_current_handle(gpu);
    --get_thread_state().context_depth;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return SIM_DRIVER_IN_CONTEXT(deref_checked(device) = get_thread_state().get_device());
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
  return SIM_DRIVER(deref_checked(device) = resolve_context(gpu, context).device);
}

cudaError_t cudaGetDevice(int* device) {
  if (device == nullptr || !can_skip_lock())
    return SIM_RUNTIME(deref_checked(device) = get_thread_state().get_device());
  *device = get_thread_state().get_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return SIM_RUNTIME(set_runtime_device(gpu, device)); }

cudaError_t cudaGetLastError() { return std::exchange(get_thread_state().last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return get_thread_state().last_error; }

SIM_DRIVER_AND_RUNTIME(cuCtxSynchronize, cudaDeviceSynchronize, (),
                       gpu.streams.synchronize_context(get_thread_state().get_context_index()))

CUresult cuCtxSynchronize_v2(CUcontext context) {
  return SIM_DRIVER(gpu.streams.synchronize_context(resolve_context(gpu, context).index));
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  return SIM_DRIVER_IN_CONTEXT(gpu.memory.enable_peer_access(get_thread_state().get_device(),
                                                             gpu.contexts.get_live(peer).device));
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return SIM_RUNTIME_IN_CONTEXT(
      gpu.memory.enable_peer_access(get_thread_state().get_device(), peer));
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  return SIM_DRIVER_IN_CONTEXT(gpu.memory.disable_peer_access(get_thread_state().get_device(),
                                                              gpu.contexts.get_live(peer).device));
}

cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  return SIM_RUNTIME_IN_CONTEXT(
      gpu.memory.disable_peer_access(get_thread_state().get_device(), peer));
}

SIM_DRIVER_AND_RUNTIME(cuCtxGetStreamPriorityRange, cudaDeviceGetStreamPriorityRange,
                       (int* least, int* greatest), {
                         if (least != nullptr) *least = 0;
                         if (greatest != nullptr) *greatest = -5;
                       })

}  // extern "C"

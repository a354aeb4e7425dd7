/* Links no CUDA library, and finds the driver as the static runtime does. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

#define CALL(name, ...) ((__typeof__(&name))resolve_function(#name))(__VA_ARGS__)

static __typeof__(&cuGetProcAddress) get_proc_address;

static void* resolve_function(const char* name) {
  void* found = NULL;
  get_proc_address(name, &found, CUDA_VERSION, 0, NULL);
  return found;
}

int main(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  get_proc_address = dlsym(driver, "cuGetProcAddress_v2");
  get_proc_address = resolve_function("cuGetProcAddress");

  CUcontext context = NULL;
  CUdeviceptr block = 0;
  size_t free = 0;
  size_t total = 0;
  if (CALL(cuInit, 0) || CALL(cuDevicePrimaryCtxRetain, &context, 0) ||
      CALL(cuCtxSetCurrent, context) || CALL(cuMemGetInfo, &free, &total)) {
    return 1;
  }
  for (int iteration = 0; iteration < 100; ++iteration) {
    if (CALL(cuMemAlloc, &block, 64 << 20) || CALL(cuMemFree, block)) return 1;
  }
  unsigned long (*get_call_count)(const char*) = dlsym(driver, "snugfit_sim_calls");
  const unsigned long allocation_count = get_call_count("cuMemAlloc");
  printf("[%zu, %lu, %d]\n", total >> 20, allocation_count,
         CALL(cuMemAlloc, &block, (size_t)2 << 30));
  return 0;
}

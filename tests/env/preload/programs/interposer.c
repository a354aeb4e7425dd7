/* Another preload library. Built without optimization, so the forwarding call is not a tail call.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

int cudaMalloc(void** pointer, size_t bytes) {
  int (*next)(void**, size_t) = dlsym(RTLD_NEXT, "cudaMalloc");
  return next(pointer, bytes);
}

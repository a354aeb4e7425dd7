/* snugfit's C interface. Any thread may call any function. Options come from SNUGFIT_CONF. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* What cudaStream_t and CUstream point to. */
struct CUstream_st;

/* NOLINTNEXTLINE(performance-enum-size): part of the C ABI. */
typedef enum SnugfitStatus {
  kSnugfitOk = 0,
  kSnugfitOutOfMemory = 1,
  kSnugfitMisuse = 2, /* A pointer that is not a live block, or a device that does not exist. */
  kSnugfitError = 3   /* An invalid setting, no driver, or a failed driver call. */
} SnugfitStatus;

/* The error message of this thread's last failed call. Valid until its next failed call. */
const char* snugfit_last_error(void);

/* Allocates `bytes`, aligned to 512, for work on `stream`. If `bytes` is 0, `*pointer` is null. */
SnugfitStatus snugfit_allocate(void** pointer, size_t bytes, int device,
                               struct CUstream_st* stream);

/* Frees a block without waiting: later work on its own stream may reuse it immediately. Null is
 * ignored. Memory that a CUDA graph uses must stay allocated while the graph can be launched. */
SnugfitStatus snugfit_deallocate(void* pointer);

/* Records that `stream`, of `device`, uses the block. Once freed, the block is not reused until
 * the work submitted there before the free has finished. */
SnugfitStatus snugfit_record_stream(void* pointer, int device, struct CUstream_st* stream);

/* Synchronizes the devices in use, and releases all free memory to the driver. */
SnugfitStatus snugfit_empty_cache(void);

typedef struct SnugfitUsage {
  size_t allocated_bytes; /* In live blocks. */
  size_t held_bytes;      /* Reserved from the driver. */
  size_t peak_allocated_bytes;
  size_t peak_held_bytes;
} SnugfitUsage;

SnugfitStatus snugfit_usage(int device, SnugfitUsage* usage);

/* A JSON array with the lifetime peaks of each device that was used. Valid until this thread's next
 * call. */
const char* snugfit_summary_json(void);

/* For torch.cuda.memory.CUDAPluggableAllocator, which reports neither other streams nor graphs.
 * A freed block is reused only after all device work submitted before the free has completed, and
 * never if `stream` was capturing. A failure throws a C++ exception, because PyTorch would use a
 * null result as a tensor's address. */
void* snugfit_malloc(size_t bytes, int device, struct CUstream_st* stream);
void snugfit_free(void* pointer, size_t bytes, int device, struct CUstream_st* stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

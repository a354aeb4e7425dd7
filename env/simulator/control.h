#pragma once

// Controls and inspects the simulated GPU. Plain C, so that ctypes can call it too.

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct CUstream_st;  // What CUstream and cudaStream_t point to.

// Bits of SnugfitSimConfig::absent.
enum SnugfitSimFeature {  // NOLINT(performance-enum-size): plain C
  kSimVirtualMemory = 1,  // The attribute reads 0; cuMemAddressReserve and cuMemCreate fail.
  kSimHostPages = 2,      // cuMemCreate fails for host locations.
  kSimContextEvents = 4,  // cuCtxRecordEvent returns CUDA_ERROR_NOT_SUPPORTED.
  kSimNvml = 8,           // nvmlInit fails.
  kSimPeerAccess = 16,
};

// When submitted work finishes. In every mode it also finishes when the host waits for it, and an
// event recorded with no unfinished work before it is complete at once.
enum SnugfitSimProgress {  // NOLINT(performance-enum-size): plain C
  // After `lag` later operations have been submitted, or after a dependent event or stream has been
  // queried a few times.
  kSimLagging = 0,
  // Only by snugfit_sim_finish_all and snugfit_sim_finish_stream.
  kSimManual = 1,
};

typedef struct SnugfitSimConfig {
  uint64_t card_bytes;           // Capacity of each device.
  uint64_t others_bytes;         // Used on each device by another process, which NVML lists.
  uint64_t unusable_tail_bytes;  // Reported as free, but cannot be allocated.
  uint64_t mapping_ceiling;      // Above this many live mappings, cuMemSetAccess returns OOM.
  int32_t devices;
  uint32_t absent;           // SnugfitSimFeature bits.
  int32_t progress;          // A SnugfitSimProgress.
  int32_t lag;               // See kSimLagging.
  int32_t blocking_mapping;  // cuMemUnmap and cuMemSetAccess wait until the device is idle.
  int32_t real_bytes;        // If 0, nothing is mapped on the host and copies move no data.
  int32_t collect_breaches;  // If 0, a violation prints a message and aborts.
  uint64_t context_bytes;    // Device memory that a primary context uses while retained.
} SnugfitSimConfig;

// One 80 GiB device, unless the SNUGFIT_SIM_* variables override it, with every feature, real_bytes
// and kSimLagging. A violation aborts.
SnugfitSimConfig snugfit_sim_default_config(void);

// Discards all memory, streams, events, faults, counters and violations, and every thread's context
// stack. No other thread may be inside the simulator. A null `config` means the default.
void snugfit_sim_reset(const SnugfitSimConfig* config);

void snugfit_sim_set_card_bytes(int device, uint64_t bytes);
void snugfit_sim_set_others_bytes(int device, uint64_t bytes);
void snugfit_sim_set_progress(int progress);

// Submits work that writes, or only reads, [address, address + bytes). A null stream is the default
// stream of the calling thread's device (device 0 without a context). Captured like a kernel.
void snugfit_sim_touch(struct CUstream_st* stream, uint64_t address, uint64_t bytes);
void snugfit_sim_read(struct CUstream_st* stream, uint64_t address, uint64_t bytes);
// Submits work that accesses no memory.
void snugfit_sim_submit(struct CUstream_st* stream);

// Completes submitted work. Not counted in host_waits.
void snugfit_sim_finish_all(void);
void snugfit_sim_finish_stream(struct CUstream_st* stream);  // Including its dependencies.

// Makes the `nth` next invocation of `call` (1 is the next) return `error`, and every later one too
// if `sticky`. `call` is a name without its version suffix, such as "cuMemCreate" or "cudaMalloc".
// Null means any driver (cu*) call except cuGetErrorName and cuGetErrorString.
void snugfit_sim_fail(const char* call, uint64_t nth, int error, int sticky);
void snugfit_sim_clear_faults(void);

typedef struct SnugfitSimCounters {
  // Successful calls since the reset.
  uint64_t mallocs;  // cuMemAlloc and cudaMalloc.
  uint64_t frees;
  uint64_t address_reserves;
  uint64_t address_frees;
  uint64_t creates;
  uint64_t releases;
  uint64_t maps;
  uint64_t unmaps;  // One for each mapping.
  uint64_t set_accesses;
  uint64_t memory_calls;   // The sum of all the above.
  uint64_t event_records;  // cuCtxRecordEvent included.
  uint64_t context_event_records;
  uint64_t event_queries;
  // Synchronize calls, cudaFree and blocking copies, whether or not the device was busy, and
  // blocking_mapping calls that found it busy.
  uint64_t host_waits;
  uint64_t driver_calls;  // Every cu* call that snugfit_sim_fail(NULL, ...) counts, failed or not.
  uint64_t faults_injected;
  uint64_t invalidated_captures;

  // Current totals.
  uint64_t live_mappings;  // Made by cuMemMap.
  uint64_t live_handles;   // Made by cuMemCreate or imported, and still referenced or mapped.
  uint64_t live_mallocs;
  uint64_t live_events;
  uint64_t reserved_address_bytes;
  uint64_t host_page_bytes;

  uint64_t modelled_memory_us;  // The modelled time of the memory calls.
  uint64_t modelled_event_us;   // The modelled time of recording and querying events.
  uint64_t inside_ns;           // Wall time spent in memory, event and synchronize calls.
} SnugfitSimCounters;

SnugfitSimCounters snugfit_sim_counters(void);
// The number of invocations of `call` since the reset, including failed ones. Takes the same names
// as snugfit_sim_fail.
uint64_t snugfit_sim_calls(const char* call);
uint64_t snugfit_sim_held_bytes(int device);  // Allocated by this process.
uint64_t snugfit_sim_peak_held_bytes(int device);
void snugfit_sim_reset_peaks(void);

// A breach is a violation: undefined behavior that real hardware does not report reliably. It is a
// data race, an unmap during unfinished work, an access to an inaccessible address, or a double
// free.
uint64_t snugfit_sim_breach_count(void);
// The first 100 messages are kept, until the next reset. Returns "" for a later `index`.
const char* snugfit_sim_breach_message(uint64_t index);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

// Releases the pool of a capture that failed. Before 2.13, PyTorch neither ends nor releases it.
#pragma once

#include <cuda_runtime_api.h>

#include "allocator/allocator.h"

namespace snugfit::adapter {

bool is_capturing(cudaStream_t stream);

// Records that this thread is about to begin a capture on `stream`.
void add_open_capture(int device, PoolId pool, cudaStream_t stream);
void remove_open_capture(int device, PoolId pool);
// Ends and releases the pools of this thread's failed captures, and returns whether there were any.
// Other threads' captures are skipped, since PyTorch may be about to begin or end them.
bool release_failed_captures(snugfit::Allocator& core);

}  // namespace snugfit::adapter

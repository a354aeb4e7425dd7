// The last stage of the slow path: host pages for the bytes that the device cannot provide.
#pragma once

#include "allocator/pool/cross_stream_reuse.h"
#include "allocator/pool/pool_registry.h"
#include "allocator/remap/remapper.h"

namespace snugfit {

class HostSpiller {
 public:
  HostSpiller(const Options& options, int device, HeapAccounting& accounting, PoolRegistry& pools,
              CrossStreamReuse& cross_stream_reuse, Remapper& remapper);

  // If Options::spill_bytes is set, checks once for each backing that `default_pool` can spill, and
  // logs an error if not.
  void check_support(const Pool& default_pool);
  // A live block for a cache of the default page pool, or null. Not allowed during a capture.
  Block* allocate(StreamCache& cache, std::size_t size);

 private:
  const Options& options_;
  int device_;
  HeapAccounting& accounting_;
  PoolRegistry& pools_;
  CrossStreamReuse& cross_stream_reuse_;
  Remapper& remapper_;
  bool has_checked_pages_ = false;
  bool has_checked_segments_ = false;
};

}  // namespace snugfit

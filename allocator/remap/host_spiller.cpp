#include "allocator/remap/host_spiller.h"

#include <algorithm>
#include <format>

#include "allocator/common/log.h"
#include "allocator/driver/host_memory.h"

namespace snugfit {
namespace {

// Lowers the limit on host pages for one request.
class ScopedHostLimit {
 public:
  ScopedHostLimit(HeapAccounting& accounting, std::size_t max_bytes)
      : accounting_(accounting), previous_limit_(accounting.get_host_limit()) {
    accounting.set_host_limit(std::min(previous_limit_, max_bytes));
  }
  ~ScopedHostLimit() { accounting_.set_host_limit(previous_limit_); }
  ScopedHostLimit(const ScopedHostLimit&) = delete;
  ScopedHostLimit& operator=(const ScopedHostLimit&) = delete;

 private:
  HeapAccounting& accounting_;
  std::size_t previous_limit_;
};

}  // namespace

HostSpiller::HostSpiller(const Options& options, int device, HeapAccounting& accounting,
                         PoolRegistry& pools, CrossStreamReuse& cross_stream_reuse,
                         Remapper& remapper)
    : options_(options),
      device_(device),
      accounting_(accounting),
      pools_(pools),
      cross_stream_reuse_(cross_stream_reuse),
      remapper_(remapper) {
  accounting.set_host_limit(options.spill_bytes);
}

void HostSpiller::check_support(const Pool& default_pool) {
  if (options_.spill_bytes == 0) return;
  bool& has_checked = default_pool.is_paged() ? has_checked_pages_ : has_checked_segments_;
  if (has_checked) return;
  const auto log_error = [&](std::string_view reason) {
    log(LogLevel::kError,
        std::format("spill is set, but nothing on GPU {} can spill: {}", device_, reason));
  };
  if (!default_pool.is_paged()) {
    log_error("it needs expandable_segments:True, and a driver with virtual memory.");
  } else if (pools_.get_or_create_host_pool() == nullptr) {
    accounting_.set_host_limit(0);
    log_error(
        "the driver refuses host pages. They need CUDA 12.2, and some containers block them.");
  }
  has_checked = true;
}

Block* HostSpiller::allocate(StreamCache& cache, std::size_t size) {
  PagePool* host_pool = pools_.get_host_pool();
  if (host_pool == nullptr) return nullptr;
  StreamCache& host_cache = pools_.get_or_create_cache(*host_pool, cache.stream);
  cross_stream_reuse_.transfer_all_free_blocks(host_cache, ReferencedMemory::kKeep);
  const ScopedHostLimit limit(
      accounting_,
      host_pool->get_reserved_bytes() + driver::get_available_host_bytes(options_.system_root));
  // Formatted first, since nothing may throw once a block has been allocated.
  const std::string warning = std::format(
      "GPU {} is full, so tensors are spilling to host memory. Work on them is much slower. "
      "snugfit.report() shows how much has stayed there.",
      device_);
  Block* block = remapper_.allocate_with_host_pages(cache, host_cache, size);
  if (block == nullptr || host_pool->get_reserved_bytes() == 0) return block;
  if (accounting_.get_counters().lifetime.spill_count++ == 0) log(LogLevel::kWarning, warning);
  return block;
}

}  // namespace snugfit

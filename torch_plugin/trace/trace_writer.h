#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "torch_plugin/trace/spool_file.h"
#include "torch_plugin/trace/trace_format.h"

namespace snugfit::trace {

using PoolId = std::pair<unsigned long long, unsigned long long>;  // Same as c10::MempoolId_t.

struct BlockInfo {
  uint64_t bytes = 0;
  int device = 0;
  const void* stream = nullptr;
  std::optional<PoolId> pool;
  void (*deleter)(void*) = nullptr;  // The deleter that the wrapped allocator set.
};

// Writes the allocator calls of all threads as rows, numbering blocks, streams and pools in order
// of first use. After a write error it prints one warning and stops; the program continues.
class TraceWriter {
 public:
  explicit TraceWriter(std::string directory) : directory_(std::move(directory)) {}

  void record_allocation(void* address, const BlockInfo& block, bool is_capturing);
  // Call before freeing the block: afterwards another thread may be allocated the same address.
  std::optional<BlockInfo> record_free(void* address);
  std::optional<BlockInfo> record_stream_use(void* address, int device, const void* stream);
  void record_pool_op(Op op, int device, PoolId id);
  void record_step();
  void record_empty_cache();

  std::map<void*, BlockInfo> get_pool_blocks(int device, PoolId id);

  // pthread_atfork handlers. If the parent has initialized CUDA, the child cannot use it and must
  // not write to the parent's file. Otherwise the child gets its own file.
  void before_fork() { mutex_.lock(); }
  void after_fork(bool is_child);

 private:
  struct LiveBlock {
    uint64_t id;
    BlockInfo block;
  };
  struct Pool {
    uint64_t number;
    uint64_t reference_count = 0;
    bool is_open = false;
    bool is_capturing = false;
  };

  uint64_t get_stream_number(const void* stream);
  Pool& get_pool(int device, PoolId id);
  void write_row(Op op, std::string_view fields = ",,,,");

  std::mutex mutex_;
  std::string directory_;
  // Created at the first allocation, so that a process with no allocations writes no file.
  std::optional<SpoolFile> file_;
  std::vector<std::string> pending_rows_;
  bool is_stopped_ = false;
  bool step_has_rows_ = false;
  uint64_t allocation_count_ = 0;
  std::unordered_map<void*, LiveBlock> live_blocks_;
  std::unordered_map<const void*, uint64_t> stream_numbers_ = {{nullptr, 0}};
  std::map<std::pair<int, PoolId>, Pool> pools_;
};

}  // namespace snugfit::trace

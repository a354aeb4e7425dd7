#include "torch_plugin/trace/trace_writer.h"

#include <cstdio>
#include <format>

namespace snugfit::trace {

void TraceWriter::write_row(Op op, std::string_view fields) {
  step_has_rows_ = op != Op::kStep;
  if (is_stopped_) return;
  pending_rows_.push_back(std::format("{},{}", kOpNames[static_cast<size_t>(op)], fields));
  if (allocation_count_ == 0) return;
  try {
    if (!file_) file_.emplace(directory_);
    for (const std::string& row : pending_rows_) file_->append_line(row);
  } catch (const std::runtime_error& error) {
    is_stopped_ = true;
    // Not std::print, which throws if stderr is unwritable too, and this runs in deleters.
    std::fprintf(stderr, "snugfit: recording stopped, and the trace ends here: %s\n", error.what());
  }
  pending_rows_.clear();
}

uint64_t TraceWriter::get_stream_number(const void* stream) {
  return stream_numbers_.try_emplace(stream, stream_numbers_.size()).first->second;
}

TraceWriter::Pool& TraceWriter::get_pool(int device, PoolId id) {
  return pools_.try_emplace({device, id}, Pool{.number = pools_.size() + 1}).first->second;
}

void TraceWriter::record_allocation(void* address, const BlockInfo& block, bool is_capturing) {
  const std::lock_guard lock(mutex_);
  const uint64_t stream = get_stream_number(block.stream);
  std::string pool_number;
  if (block.pool) {
    Pool& pool = get_pool(block.device, *block.pool);
    // PyTorch opens the pool before it begins a capture, so a capture is first detected here.
    if (is_capturing && pool.is_open && !pool.is_capturing && stream != 0) {
      pool.is_capturing = true;
      write_row(Op::kCaptureBegin, std::format(",,{},{},{}", stream, block.device, pool.number));
    }
    if (pool.is_open) pool_number = std::to_string(pool.number);
  }
  live_blocks_[address] = {++allocation_count_, block};
  write_row(Op::kAlloc, std::format("{},{},{},{},{}", allocation_count_, block.bytes, stream,
                                    block.device, pool_number));
}

std::optional<BlockInfo> TraceWriter::record_free(void* address) {
  const std::lock_guard lock(mutex_);
  const auto entry = live_blocks_.extract(address);
  if (!entry) return std::nullopt;
  write_row(Op::kFree, std::format("{},,,,", entry.mapped().id));
  return entry.mapped().block;
}

std::optional<BlockInfo> TraceWriter::record_stream_use(void* address, int device,
                                                        const void* stream) {
  const std::lock_guard lock(mutex_);
  const auto entry = live_blocks_.find(address);
  if (entry == live_blocks_.end()) return std::nullopt;
  write_row(Op::kRecordStream,
            std::format("{},,{},{},", entry->second.id, get_stream_number(stream), device));
  return entry->second.block;
}

void TraceWriter::record_pool_op(Op op, int device, PoolId id) {
  const std::lock_guard lock(mutex_);
  Pool& pool = get_pool(device, id);
  // PyTorch accepts redundant calls, such as after a failed capture. The trace format does not.
  if (op == Op::kPoolEnd) {
    if (!std::exchange(pool.is_open, false)) return;
    pool.is_capturing = false;
  } else if (op == Op::kPoolRelease) {
    if (pool.reference_count == 0) return;
    --pool.reference_count;
  } else {
    if (op == Op::kPoolBegin && std::exchange(pool.is_open, true)) return;
    ++pool.reference_count;
  }
  write_row(op, std::format(",,,{},{}", device, pool.number));
}

void TraceWriter::record_step() {
  const std::lock_guard lock(mutex_);
  if (step_has_rows_) write_row(Op::kStep);
}

void TraceWriter::record_empty_cache() {
  const std::lock_guard lock(mutex_);
  if (allocation_count_ > 0) write_row(Op::kEmptyCache);
}

std::map<void*, BlockInfo> TraceWriter::get_pool_blocks(int device, PoolId id) {
  const std::lock_guard lock(mutex_);
  std::map<void*, BlockInfo> blocks;
  for (const auto& [address, entry] : live_blocks_) {
    if (entry.block.device == device && entry.block.pool == id) blocks[address] = entry.block;
  }
  return blocks;
}

void TraceWriter::after_fork(bool is_child) {
  if (is_child && file_) is_stopped_ = true;
  mutex_.unlock();
}

}  // namespace snugfit::trace

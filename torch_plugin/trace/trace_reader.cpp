#include "torch_plugin/trace/trace_reader.h"

#include <algorithm>
#include <filesystem>
#include <format>
#include <map>
#include <optional>
#include <utility>

#include "torch_plugin/trace/line_reader.h"
#include "torch_plugin/trace/row_parser.h"

namespace snugfit::trace {
namespace {

void check_limit(uint64_t count, uint64_t limit, std::string_view unit) {
  if (count > limit) throw TraceError(std::format("over the limit of {} {}", limit, unit));
}

// Validates each row against the preceding rows, so that replay needs no checks.
class TraceBuilder {
 public:
  void add_row(const Row& row) {
    Event event{.op = row.op};
    switch (row.op) {
      case Op::kAlloc:
        add_block(row, event);
        break;
      case Op::kFree:
        event.slot = remove_block(row);
        break;
      case Op::kRecordStream:
        event.slot = find_live_block(row)->second.slot;
        event.stream = parse_stream_index(row);
        break;
      case Op::kStep:
      case Op::kEmptyCache:
        break;
      default:
        apply_pool_op(row, event);
    }
    trace_.events.push_back(event);
  }

  Trace finish() && { return std::move(trace_); }

 private:
  struct Block {
    uint64_t bytes;
    uint32_t slot;
    int device;
  };
  struct Pool {
    uint64_t reference_count = 0;
    bool is_open = false;
    bool is_capturing = false;
  };
  // Not a hash table: a crafted file could choose colliding ids.
  using BlockMap = std::map<uint64_t, Block>;
  using IndexByDeviceAndId = std::map<std::pair<int, uint64_t>, uint16_t>;

  int parse_device(const Row& row) {
    const uint64_t device = row.parse_integer_or_zero(kDevice);
    if (device >= kMaxDevices) {
      throw TraceError(std::format("device {} is over the limit of {}", device, kMaxDevices - 1));
    }
    if (device >= trace_.peak_live_bytes.size()) trace_.peak_live_bytes.resize(device + 1);
    return static_cast<int>(device);
  }

  uint16_t parse_stream_index(const Row& row) {
    const std::pair key(parse_device(row), row.parse_integer(kStream));
    const auto [entry, is_new] = stream_indexes_.try_emplace(key, trace_.streams.size());
    if (is_new) {
      trace_.streams.push_back({.device = key.first, .is_default = key.second == 0});
      check_limit(trace_.streams.size(), kMaxStreams, "streams");
    }
    return entry->second;
  }

  uint16_t parse_pool_index(const Row& row) {
    const std::pair key(parse_device(row), row.parse_integer(kPool));
    if (key.second == 0) throw TraceError("pools are numbered from 1");
    const auto [entry, is_new] = pool_indexes_.try_emplace(key, pools_.size());
    if (is_new) {
      check_limit(pools_.size(), kMaxPools, "pools");
      pools_.emplace_back();
      trace_.pool_devices.push_back(key.first);
    }
    return entry->second;
  }

  static void check_pool_state(bool condition, const Row& row, std::string_view message) {
    if (!condition) throw TraceError(std::format("pool {} {}", row.parse_integer(kPool), message));
  }

  void apply_pool_op(const Row& row, Event& event) {
    event.pool = parse_pool_index(row);
    Pool& pool = pools_[event.pool];
    if (row.op == Op::kPoolCreate) {
      ++pool.reference_count;
    } else if (row.op == Op::kPoolBegin) {
      check_pool_state(!pool.is_open, row, "is already open");
      pool.is_open = true;
      ++pool.reference_count;
    } else if (row.op == Op::kCaptureBegin) {
      check_pool_state(pool.is_open, row, "is not open");
      check_pool_state(!pool.is_capturing, row, "is already capturing");
      check_pool_state(row.parse_integer(kStream) != 0, row,
                       "cannot capture on the default stream");
      event.stream = parse_stream_index(row);
      pool.is_capturing = true;
    } else if (row.op == Op::kPoolEnd) {
      check_pool_state(pool.is_open, row, "is not open");
      pool.is_open = pool.is_capturing = false;
    } else {
      check_pool_state(pool.reference_count > 0, row,
                       "is released more often than it was created or begun");
      --pool.reference_count;
    }
  }

  void add_block(const Row& row, Event& event) {
    const uint64_t id = row.parse_integer(kId);
    event.bytes = row.parse_integer(kBytes);
    check_limit(event.bytes, kMaxBlockBytes, "bytes in a block");
    event.stream = parse_stream_index(row);
    if (row.parse_integer_or_zero(kPool) != 0) {
      event.pool = parse_pool_index(row);
      check_pool_state(pools_[event.pool].is_open, row, "is not open");
    }
    if (free_slots_.empty()) {
      free_slots_.push_back(trace_.slot_count++);
      check_limit(trace_.slot_count, kMaxLiveBlocks, "live blocks");
    }
    event.slot = free_slots_.back();
    free_slots_.pop_back();
    const int device = trace_.streams[event.stream].device;
    if (!blocks_.try_emplace(id, Block{event.bytes, event.slot, device}).second) {
      throw TraceError(std::format("block {} is already live", id));
    }
    live_bytes_[device] += event.bytes;
    check_limit(live_bytes_[device], kMaxBlockBytes, "live bytes");
    trace_.peak_live_bytes[device] = std::max(trace_.peak_live_bytes[device], live_bytes_[device]);
    ++trace_.allocation_count;
  }

  BlockMap::iterator find_live_block(const Row& row) {
    const auto block = blocks_.find(row.parse_integer(kId));
    if (block == blocks_.end()) {
      throw TraceError(std::format("block {} is not live", row.parse_integer(kId)));
    }
    return block;
  }

  uint32_t remove_block(const Row& row) {
    const auto block = find_live_block(row);
    live_bytes_[block->second.device] -= block->second.bytes;
    free_slots_.push_back(block->second.slot);
    blocks_.erase(block);
    return free_slots_.back();
  }

  Trace trace_;
  BlockMap blocks_;
  std::vector<uint32_t> free_slots_;
  std::array<uint64_t, kMaxDevices> live_bytes_{};
  IndexByDeviceAndId stream_indexes_;
  IndexByDeviceAndId pool_indexes_;
  std::vector<Pool> pools_ = {Pool{}};
};

}  // namespace

Trace read_trace(const std::string& path) {
  std::optional<LineReader> reader;
  RowParser parser;
  TraceBuilder builder;
  try {
    reader.emplace(path);
    // A small gzip file can expand to gigabytes. A first pass, in constant memory, checks that it
    // is complete and within the size limits.
    if (std::filesystem::is_regular_file(path)) {
      while (reader->read_line()) continue;
      reader.emplace(path);
    }
    while (const auto line = reader->read_line()) {
      if (const auto row = parser.parse_line(*line)) builder.add_row(*row);
    }
  } catch (const TraceError& error) {
    const std::string line = reader ? std::format(":{}", reader->line_number()) : "";
    throw TraceError(std::format("{}{}: {}", path, line, error.what()));
  } catch (const std::bad_alloc&) {
    throw TraceError(path + ": there is not enough memory to load the trace");
  }
  Trace trace = std::move(builder).finish();
  if (trace.allocation_count == 0) throw TraceError(path + ": the trace has no alloc rows");
  return trace;
}

}  // namespace snugfit::trace

#include "allocator/report/text.h"

#include <format>
#include <ranges>
#include <span>
#include <utility>

#include "allocator/report/advice.h"
#include "allocator/report/format.h"

namespace snugfit::report {
namespace {

using Lines = std::vector<std::string>;

constexpr std::size_t kNameWidth = 48;

std::string join(const Lines& parts, std::string_view separator) {
  return parts | std::views::join_with(separator) | std::ranges::to<std::string>();
}

std::string format_header(const ReportInput& input, const MemoryBreakdown& breakdown) {
  const std::string capacity_text = std::format("GPU {} has a total capacity of {}", input.device,
                                                format_bytes(input.capacity_bytes));
  const bool is_free_known = input.free_bytes || input.nvml_sample;
  std::string device_text =
      capacity_text +
      (is_free_known ? std::format(" of which {} is free.", format_bytes(breakdown.free_bytes))
                     : ".");
  if (!input.failure) return device_text;
  const std::optional<std::size_t> request = input.failure.value().request_bytes;
  if (!request) return "CUDA out of memory. " + device_text;
  if (*request >= std::size_t{1} << 60) {
    return "CUDA out of memory. Tried to allocate more than 1EB memory.";
  }
  return std::format("CUDA out of memory. Tried to allocate {}. {}", format_bytes(*request),
                     device_text);
}

// Rounds the running total instead of each value, so that the printed values sum to the total.
class RoundedColumn {
 public:
  // Returns the value to print for `bytes`, in tenths of a MiB.
  std::size_t add_value(std::size_t bytes) {
    total_bytes_ += bytes;
    const std::size_t previous_tenths =
        std::exchange(printed_tenths_, (10 * total_bytes_ + kMiB / 2) / kMiB);
    return printed_tenths_ - previous_tenths;
  }

 private:
  std::size_t total_bytes_ = 0;
  std::size_t printed_tenths_ = 0;
};

std::string format_mib(std::size_t tenths) {
  return std::format("{}.{}", tenths / 10, tenths % 10);
}

template <typename Item, typename Describe>
std::string format_first_items(const std::vector<Item>& items, std::size_t max_count,
                               Describe describe) {
  Lines parts;
  for (const Item& item : std::span(items).first(std::min(max_count, items.size()))) {
    parts.push_back(describe(item));
  }
  if (items.size() > max_count)
    parts.push_back(std::format("and {} more", items.size() - max_count));
  return join(parts, ", ");
}

std::string format_process_size(const driver::GpuProcess& process) {
  return process.bytes ? format_bytes(*process.bytes) : "size unknown";
}

void add_breakdown(const ReportInput& input, const MemoryBreakdown& breakdown, Lines& lines) {
  RoundedColumn column;
  const auto add_row = [&](std::size_t tenths, std::string_view label) {
    lines.push_back(std::format("{:>10} MiB  {}", format_mib(tenths), label));
  };
  const auto add_detail = [&](const std::string& text) {
    lines.push_back(std::format("{:18}{}", "", text));
  };
  const std::size_t requested = column.add_value(breakdown.requested_bytes);
  const std::size_t rounding = column.add_value(breakdown.rounding_bytes);
  add_row(requested + rounding, std::format("allocated: {} requested, {} rounding",
                                            format_mib(requested), format_mib(rounding)));

  const std::size_t deferred = column.add_value(breakdown.deferred_bytes);
  const std::size_t pools = column.add_value(breakdown.private_pool_bytes);
  const std::size_t partly_used = column.add_value(breakdown.partly_used_bytes);
  const std::size_t idle = column.add_value(breakdown.idle_bytes);
  add_row(deferred + pools + partly_used + idle,
          std::format("reserved but not allocated: {} waiting on streams, {} idle,",
                      format_mib(deferred), format_mib(idle)));
  add_detail(std::format("{} in graph or private pools, {} in {}", format_mib(pools),
                         format_mib(partly_used),
                         input.heap_usage.is_paged ? "partly used pages" : "split segments"));

  add_row(column.add_value(breakdown.this_process_bytes),
          "this process outside the allocator (the context and other libraries)");
  if (!input.libraries.empty()) {
    add_detail(format_first_items(input.libraries, 2, [](const LibraryUsage& library) {
      return std::format("{} {}", sanitize_utf8(library.name, 22), format_bytes(library.bytes));
    }));
  }
  add_row(column.add_value(breakdown.other_process_bytes), "other processes");
  constexpr std::size_t kMaxProcessCount = 2;
  for (std::size_t index = 0; index < std::min(kMaxProcessCount, breakdown.other_processes.size());
       ++index) {
    const driver::GpuProcess& process = breakdown.other_processes[index];
    add_detail(std::format("PID {} ({}) {}", process.pid,
                           process.name.empty() ? "name unknown" : sanitize_utf8(process.name, 36),
                           format_process_size(process)));
  }
  if (breakdown.other_processes.size() > kMaxProcessCount) {
    lines.back() +=
        std::format(", and {} more", breakdown.other_processes.size() - kMaxProcessCount);
  }
  add_row(column.add_value(breakdown.driver_bytes), "reserved by the driver");
  add_row(column.add_value(breakdown.unknown_bytes),
          input.nvml_sample ? "unknown" : "unknown (NVML is not available)");
  if (!breakdown.unidentified_processes.empty()) {
    add_detail("this process is one of " +
               format_first_items(breakdown.unidentified_processes, 2, [](const auto& process) {
                 return std::format("PID {} {}", process.pid, format_process_size(process));
               }));
  }
  add_row(column.add_value(breakdown.free_bytes), "free");
  add_row(RoundedColumn().add_value(breakdown.total_bytes), "total");
}

void add_live_blocks(const ReportInput& input, Lines& lines) {
  if (input.heap_usage.spilled_bytes > 0) {
    lines.push_back(std::format("Spilled: {} of live tensors is in host memory, which is slow.",
                                format_bytes(input.heap_usage.spilled_bytes)));
  }
  if (input.by_size.empty()) return;
  std::vector<BlockGroup> by_size = input.by_size;
  by_size.resize(std::min<std::size_t>(by_size.size(), 4));
  lines.push_back("Largest live: " +
                  format_first_items(by_size, by_size.size(), [](const BlockGroup& group) {
                    return std::format("{} x {}", group.count, format_bytes(group.block_bytes));
                  }));
  for (const BlockGroup& group :
       std::span(input.by_source).first(std::min<std::size_t>(3, input.by_source.size()))) {
    lines.push_back(std::format("{:>14}  in {} block{} from {}", format_bytes(group.bytes),
                                group.count, group.count == 1 ? "" : "s",
                                sanitize_utf8(group.source, kNameWidth)));
  }
}

}  // namespace

std::string to_text(const ReportInput& input) {
  const MemoryBreakdown breakdown = compute_breakdown(input);
  Lines lines = {format_header(input, breakdown)};
  std::optional<Diagnosis> diagnosis;
  if (input.failure) {
    diagnosis = diagnose(input, breakdown);
    lines.push_back(format_summary(input, breakdown, *diagnosis));
  }
  add_breakdown(input, breakdown, lines);
  add_live_blocks(input, lines);
  if (diagnosis) {
    for (const std::string& line : build_advice(input, breakdown, *diagnosis))
      lines.push_back("* " + line);
  }
  return join(lines, "\n");
}

}  // namespace snugfit::report

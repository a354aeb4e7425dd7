// Every input is either rejected, or parses to a trace that is safe to replay and that parses
// identically with CRLF line ends, blank lines and a byte-order mark.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <tuple>

#include "torch_plugin/trace/trace_reader.h"

namespace snugfit::trace {
namespace {

void check_condition(bool condition) {
  if (!condition) std::abort();
}

std::optional<Trace> try_read_trace(std::string_view text) {
  static const int descriptor = memfd_create("trace", 0);
  check_condition(ftruncate(descriptor, 0) == 0 &&
                  pwrite(descriptor, text.data(), text.size(), 0) == std::ssize(text));
  try {
    return read_trace("/proc/self/fd/" + std::to_string(descriptor));
  } catch (const TraceError&) {
    return std::nullopt;
  }
}

void check_indexes(const Trace& trace) {
  std::vector<bool> is_live(trace.slot_count);
  for (const Event& event : trace.events) {
    check_condition(event.stream < trace.streams.size() && event.pool < trace.pool_devices.size());
    if (event.op != Op::kAlloc && event.op != Op::kFree && event.op != Op::kRecordStream) continue;
    check_condition(is_live.at(event.slot) == (event.op != Op::kAlloc));
    is_live[event.slot] = event.op != Op::kFree;
  }
  for (const Stream& stream : trace.streams) check_condition(stream.device < trace.device_count());
}

void check_reformatted(std::string_view text, const Trace& trace) {
  if (text.starts_with('\x1f') || text.starts_with('\xEF')) return;  // Gzip, or has a BOM.
  std::string reformatted = "\xEF\xBB\xBF";
  for (const char character : text)
    reformatted += character == '\n' ? "\r\n\r\n" : std::string(1, character);
  const std::optional<Trace> reparsed = try_read_trace(reformatted);
  const auto get_fields = [](Event event) {
    return std::tuple(event.bytes, unsigned{event.slot}, Op{event.op}, event.stream, event.pool);
  };
  check_condition(reparsed &&
                  std::ranges::equal(reparsed->events, trace.events, {}, get_fields, get_fields));
}

}  // namespace
}  // namespace snugfit::trace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  if (const auto trace = snugfit::trace::try_read_trace(text)) {
    snugfit::trace::check_indexes(*trace);
    snugfit::trace::check_reformatted(text, *trace);
  }
  return 0;
}

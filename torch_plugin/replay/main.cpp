// snugfit_replay: the backend of `snugfit replay`. Prints one JSON object per line.

#include <getopt.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <format>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <print>
#include <string>
#include <vector>

#include "torch_plugin/replay/allocators.h"
#include "torch_plugin/replay/pass_runner.h"
#include "torch_plugin/trace/trace_reader.h"

namespace snugfit::replay {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kExitPassFailed = 1;
constexpr int kExitBadInput = 2;

constexpr const char* kUsage = R"(usage: snugfit_replay [OPTION]... TRACE...
Replays traces on a simulated GPU, and prints one JSON object for each trace and allocator.
  --allocator NAME   snugfit, torch or torch-expandable; may be repeated (default: all)
  --capacity BYTES   device capacity (default: 80 GiB)
  --headroom PERCENT set the capacity this much above the trace's peak live bytes instead
  --fit              also find the smallest capacity at which the trace finishes
  --plugin-mode      snugfit behaves as with SNUGFIT=1, not as with the preload library
  --timing-passes N  take ns_per_pair from the best of N passes; 0 skips timing (default: 5)
  --timeline         add [allocations, live bytes, reserved bytes] at up to 1,000 points
)";

struct Options {
  std::vector<AllocatorKind> allocators;
  uint64_t capacity = uint64_t{80} << 30;
  std::optional<uint64_t> headroom_percent;
  uint64_t timing_pass_count = 5;
  bool finds_min_capacity = false;
  bool is_plugin_mode = false;
  bool timeline = false;
  bool help = false;
  std::vector<std::string> trace_paths;
};

uint64_t parse_uint64(std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) {
    throw std::invalid_argument(std::format("'{}' is not an unsigned integer", text));
  }
  return value;
}

Options parse_options(int argc, char** argv) {
  static constexpr std::array<option, 9> kOptions = {{
      {"allocator", required_argument, nullptr, 'a'},
      {"capacity", required_argument, nullptr, 'c'},
      {"headroom", required_argument, nullptr, 'r'},
      {"fit", no_argument, nullptr, 'f'},
      {"plugin-mode", no_argument, nullptr, 'm'},
      {"timing-passes", required_argument, nullptr, 'p'},
      {"timeline", no_argument, nullptr, 't'},
      {"help", no_argument, nullptr, 'h'},
  }};
  Options options;
  for (int key = 0; (key = getopt_long(argc, argv, "h", kOptions.data(), nullptr)) != -1;) {
    if (key == '?') throw std::invalid_argument("invalid option");
    if (key == 'a') options.allocators.push_back(parse_allocator(optarg));
    if (key == 'c') options.capacity = parse_uint64(optarg);
    if (key == 'r') options.headroom_percent = parse_uint64(optarg);
    if (key == 'p') options.timing_pass_count = parse_uint64(optarg);
    if (key == 'f') options.finds_min_capacity = true;
    if (key == 'm') options.is_plugin_mode = true;
    if (key == 't') options.timeline = true;
    if (key == 'h') options.help = true;
  }
  options.trace_paths.assign(argv + optind, argv + argc);
  if (options.trace_paths.empty() && !options.help) throw std::invalid_argument("no trace given");
  if (options.allocators.empty()) {
    std::ranges::transform(kAllocatorNames, std::back_inserter(options.allocators),
                           parse_allocator);
  }
  return options;
}

double get_driver_ms(const Costs& costs) { return static_cast<double>(costs.driver_us) / 1000; }

Json make_row(const std::string& path, const trace::Trace& trace, const PassConfig& pass,
              const PassResult& result) {
  return {
      {"trace", path},
      {"allocator", get_allocator_name(pass.allocator)},
      {"finished", result.is_finished},
      {"peak_live_bytes", std::reduce(trace.peak_live_bytes.begin(), trace.peak_live_bytes.end())},
      {"peak_held_bytes", result.peak_reserved_bytes},
      {"driver_ms", get_driver_ms(result.costs)},
      {"host_waits", result.costs.host_waits},
      {"ns_per_pair", nullptr},
      {"capacity_bytes", pass.capacity_bytes},
      {"allocations", result.allocation_count},
      {"memory_calls", result.costs.memory_calls},
      {"second_half_allocations", result.second_half_allocation_count},
      {"second_half_driver_ms", get_driver_ms(result.second_half_costs)},
      {"second_half_memory_calls", result.second_half_costs.memory_calls}};
}

Json make_timeline(const PassResult& result) {
  Json points = Json::array();
  for (size_t i = 0; i < result.timeline_point_count; ++i) {
    const TimelinePoint& point = result.timeline[i];
    points.push_back({point.allocation_count, point.live_bytes, point.reserved_bytes});
  }
  return points;
}

std::vector<Json> replay_trace(const std::string& path, const Options& options) {
  const trace::Trace trace = trace::read_trace(path);
  if (std::ranges::count(options.allocators, AllocatorKind::kSnugfit) > 0) load_snugfit();
  const PassRunner runner(path, trace);
  const uint64_t capacity_bytes =
      options.headroom_percent
          ? std::ranges::max(trace.peak_live_bytes) * (100 + *options.headroom_percent) / 100
          : options.capacity;

  std::vector<Json> rows;
  for (const AllocatorKind allocator : options.allocators) {
    const PassConfig pass{.allocator = allocator,
                          .capacity_bytes = capacity_bytes,
                          .is_plugin_mode = options.is_plugin_mode};
    const PassResult result = runner.run(pass);
    Json& row = rows.emplace_back(make_row(path, trace, pass, result));
    if (options.finds_min_capacity) row["fit_bytes"] = runner.find_min_capacity(pass);
    if (options.timeline) row["timeline"] = make_timeline(result);
  }
  // Interleave the allocators, so that background load affects them equally.
  for (uint64_t round = 0; round < options.timing_pass_count; ++round) {
    for (size_t i = 0; i < rows.size(); ++i) {
      if (!rows[i]["finished"].get<bool>()) continue;
      const PassResult result = runner.run(
          {options.allocators[i], capacity_bytes, /*is_timed=*/true, options.is_plugin_mode});
      const double ns_per_pair = std::round(result.ns_per_pair * 10) / 10;
      Json& best = rows[i]["ns_per_pair"];
      if (result.is_finished && (best.is_null() || ns_per_pair < best.get<double>()))
        best = ns_per_pair;
    }
  }
  return rows;
}

// An error in one trace does not stop the others.
int replay_traces(const Options& options) {
  int status = 0;
  for (const std::string& path : options.trace_paths) {
    try {
      for (const Json& row : replay_trace(path, options)) {
        std::println("{}", row.dump(-1, ' ', false, Json::error_handler_t::replace));
      }
      std::fflush(stdout);
    } catch (const std::exception& error) {
      std::println(stderr, "snugfit: {}", error.what());
      status = dynamic_cast<const trace::TraceError*>(&error) ? kExitBadInput : kExitPassFailed;
    }
  }
  return status;
}

}  // namespace
}  // namespace snugfit::replay

int main(int argc, char** argv) try {
  const auto options = snugfit::replay::parse_options(argc, argv);
  if (!options.help) return snugfit::replay::replay_traces(options);
  std::fputs(snugfit::replay::kUsage, stdout);
  return 0;
} catch (const std::exception& error) {
  std::print(stderr, "snugfit_replay: {}\n{}", error.what(), snugfit::replay::kUsage);
  return snugfit::replay::kExitBadInput;
}

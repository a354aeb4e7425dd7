#include "allocator/report/json.h"

#include <nlohmann/json.hpp>

#include "allocator/report/advice.h"
#include "allocator/report/limit_estimate.h"
#include "allocator/report/text.h"

namespace snugfit::report {
namespace {

using Json = nlohmann::ordered_json;

// Process names, library names and paths may be invalid UTF-8.
std::string serialize(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

template <typename Value>
Json value_or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

template <typename Item, typename Describe>
Json make_array(const std::vector<Item>& items, Describe describe) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(describe(item));
  return list;
}

Json describe_process(const driver::GpuProcess& process) {
  return {{"pid", process.pid}, {"name", process.name}, {"bytes", value_or_null(process.bytes)}};
}

Json describe_breakdown(const MemoryBreakdown& breakdown) {
  return {{"requested", breakdown.requested_bytes},
          {"rounding", breakdown.rounding_bytes},
          {"waiting_on_streams", breakdown.deferred_bytes},
          {"private_pools", breakdown.private_pool_bytes},
          {"partly_used", breakdown.partly_used_bytes},
          {"idle", breakdown.idle_bytes},
          {"this_process", breakdown.this_process_bytes},
          {"other_processes", breakdown.other_process_bytes},
          {"driver", breakdown.driver_bytes},
          {"unknown", breakdown.unknown_bytes},
          {"free", breakdown.free_bytes}};
}

void add_failure(const ReportInput& input, const MemoryBreakdown& breakdown, Json& json) {
  const Diagnosis diagnosis = diagnose(input, breakdown);
  json["verdict"] = get_cause_name(diagnosis.cause);
  json["request_bytes"] = value_or_null(input.failure.value().request_bytes);
  json["shortfall_bytes"] = diagnosis.shortfall_bytes;
  json["shortfall_is_estimate"] = diagnosis.is_estimate;
  json["spill_would_survive_bytes"] = value_or_null(diagnosis.required_spill_bytes);
  json["advice"] = build_advice(input, breakdown, diagnosis);
}

}  // namespace

std::string to_json(const ReportInput& input) {
  const MemoryBreakdown breakdown = compute_breakdown(input);
  const MemoryUsage& heap_usage = input.heap_usage;
  Json json = {{"format", "snugfit-report"},
               {"version", kFormatVersion},
               {"pid", input.pid},
               {"rank", value_or_null(input.rank)},
               {"device", input.device},
               {"verdict", nullptr},
               {"request_bytes", nullptr},
               {"shortfall_bytes", nullptr},
               {"shortfall_is_estimate", false},
               {"spill_would_survive_bytes", nullptr},
               {"advice", Json::array()}};
  if (input.failure) add_failure(input, breakdown, json);
  json["card_bytes"] = breakdown.total_bytes;
  json["allocated_bytes"] =
      heap_usage.requested_bytes + heap_usage.rounding_bytes + heap_usage.spilled_bytes;
  json["reserved_bytes"] = heap_usage.reserved_bytes;
  const std::size_t limit = std::min(heap_usage.limit, heap_usage.shared_limit);
  json["limit_bytes"] = limit == SIZE_MAX ? Json() : Json(limit);
  json["ledger"] = describe_breakdown(breakdown);
  json["processes"] = make_array(breakdown.other_processes, describe_process);
  json["unidentified_processes"] = make_array(breakdown.unidentified_processes, describe_process);
  json["libraries"] = make_array(input.libraries, [](const LibraryUsage& library) -> Json {
    return {{"name", library.name}, {"bytes", library.bytes}};
  });
  json["spill"] = {{"limit_bytes", heap_usage.spill_limit},
                   {"held_bytes", heap_usage.host_reserved_bytes},
                   {"live_bytes", heap_usage.spilled_bytes}};
  json["by_size"] = make_array(input.by_size, [](const BlockGroup& group) -> Json {
    return {{"each_bytes", group.block_bytes}, {"count", group.count}, {"bytes", group.bytes}};
  });
  json["by_source"] = make_array(input.by_source, [](const BlockGroup& group) -> Json {
    return {{"source", group.source}, {"count", group.count}, {"bytes", group.bytes}};
  });
  json["text"] = to_text(input);
  return serialize(json);
}

std::string to_json(const std::vector<Usage>& devices) {
  return serialize(make_array(devices, [](const Usage& usage) -> Json {
    const LifetimeStats& lifetime = usage.lifetime;
    return {{"device", usage.device},
            {"rank", value_or_null(usage.rank)},
            {"peak_live_bytes", lifetime.peak_live_bytes},
            {"peak_held_bytes", lifetime.peak_reserved_bytes},
            {"peak_host_bytes", lifetime.peak_host_bytes},
            {"smallest_limit_bytes", estimate_min_limit(lifetime)},
            {"outside_bytes", usage.outside_bytes},
            {"allocations", lifetime.allocation_count},
            {"ooms", lifetime.oom_count},
            {"moves", lifetime.remap_count},
            {"longest_idle_ms", lifetime.longest_idle.count()},
            {"longest_idle_bytes", lifetime.longest_idle_bytes},
            {"can_enable_idle_release", usage.can_enable_idle_release}};
  }));
}

}  // namespace snugfit::report

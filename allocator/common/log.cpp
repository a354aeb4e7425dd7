#include "allocator/common/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <memory>

namespace snugfit {
namespace {

std::atomic<LogLevel> threshold = LogLevel::kWarning;

spdlog::logger& get_logger() {
  // Never destroyed: tensors are freed during static destruction.
  static spdlog::logger* const instance = [] {
    auto* made = new spdlog::logger("snugfit", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("snugfit: %l: %v");
    made->set_level(spdlog::level::trace);
    return made;
  }();
  return *instance;
}

}  // namespace

void set_log_level(LogLevel level) { threshold = level; }

bool is_log_enabled(LogLevel level) { return level <= threshold.load(std::memory_order_relaxed); }

void log(LogLevel level, std::string_view message) noexcept {
  constexpr std::array kLevels = {spdlog::level::off, spdlog::level::err, spdlog::level::warn,
                                  spdlog::level::info, spdlog::level::debug};
  if (!is_log_enabled(level)) return;
  try {
    get_logger().log(kLevels[static_cast<std::size_t>(level)],
                     spdlog::string_view_t(message.data(), message.size()));
  } catch (const std::bad_alloc&) {
    std::fprintf(stderr, "snugfit: %.*s\n", static_cast<int>(message.size()), message.data());
  }
}

}  // namespace snugfit

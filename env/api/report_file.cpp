#include "env/api/report_file.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <format>
#include <utility>

#include "allocator/common/log.h"
#include "allocator/report/json.h"
#include "env/api/atomic_file.h"

namespace snugfit {
namespace {

namespace fs = std::filesystem;

std::string sanitize_file_name(std::string_view text) {
  constexpr std::string_view kAllowedCharacters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-";
  std::string sanitized(text.substr(0, 64));
  std::ranges::replace_if(
      sanitized,
      [&](char character) { return kAllowedCharacters.find(character) == kAllowedCharacters.npos; },
      '_');
  return sanitized;
}

// The directory may be shared by machines and containers, whose PIDs collide.
std::string format_file_name(const report::ReportInput& state) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return std::format("oom-{}{}-pid{}.json", sanitize_file_name(host.data()),
                     state.rank ? "-rank" + sanitize_file_name(*state.rank) : "", state.pid);
}

}  // namespace

void write_report_file(const std::string& output_directory, const report::ReportInput& state) {
  const fs::path path = fs::path(output_directory) / format_file_name(state);
  try {
    fs::create_directories(output_directory);
    write_file_atomically(path, report::to_json(state) + '\n');
  } catch (const std::system_error& error) {
    std::error_code ignored;
    fs::remove(get_temporary_path(path), ignored);
    static bool has_warned = false;
    if (std::exchange(has_warned, true)) return;
    log(LogLevel::kWarning,
        std::format("report_dir: cannot write {}: {}", path.string(), error.code().message()));
  }
}

}  // namespace snugfit

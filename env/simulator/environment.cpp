// The environment variables that the simulator reads and sets.

#include "env/simulator/environment.h"

#include <dlfcn.h>

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <utility>

#include "env/simulator/device_accounting.h"

namespace snugfit::sim {

namespace {

constexpr uint64_t kGiB = 1024 * kMiB;
constexpr uint64_t kMaxCapacityBytes = uint64_t{1} << 46;

uint64_t read_integer_variable(const char* name, uint64_t default_value, uint64_t max_value) {
  const char* value = std::getenv(name);
  std::string_view text = value == nullptr ? "" : value;
  constexpr std::string_view kWhitespace = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kWhitespace)));
  if (text.empty()) return default_value;
  text = text.substr(0, text.find_last_not_of(kWhitespace) + 1);

  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end() || number > max_value) {
    abort_with_message(
        std::format("{} must be an integer from 0 to {}, not '{}'", name, max_value, text));
  }
  return number;
}

// Runs before main, so Python's os.environ includes these variables.
[[gnu::constructor]] void set_library_variables() {
  setenv("TORCH_CUDNN_V8_API_DISABLED", "1", 1);  // Only the cuDNN v7 API is simulated.
  Dl_info library{};
  if (dladdr(&kGiB, &library) != 0) {
    // Triton links its launchers against the driver, and otherwise locates it with ldconfig.
    setenv("TRITON_LIBCUDA_PATH", std::filesystem::path(library.dli_fname).parent_path().c_str(),
           0);
  }
}

}  // namespace

void print_banner(const SnugfitSimConfig& config) {
  static bool is_printed = false;
  if (std::exchange(is_printed, true) || read_integer_variable("SNUGFIT_SIM_QUIET", 0, 1) == 1)
    return;
  std::fprintf(stderr, "snugfit simulator: %d simulated GPU%s of %g GiB; kernels compute nothing\n",
               config.devices, config.devices == 1 ? "" : "s",
               static_cast<double>(config.card_bytes) / kGiB);
}

}  // namespace snugfit::sim

SnugfitSimConfig snugfit_sim_default_config() {
  using namespace snugfit::sim;
  SnugfitSimConfig config{};
  config.card_bytes = read_integer_variable("SNUGFIT_SIM_CARD_BYTES", 80 * kGiB, kMaxCapacityBytes);
  config.others_bytes = read_integer_variable("SNUGFIT_SIM_OTHERS_BYTES", 0, config.card_bytes);
  config.context_bytes = read_integer_variable("SNUGFIT_SIM_CONTEXT_BYTES", 0, kMaxCapacityBytes);
  config.devices = static_cast<int32_t>(read_integer_variable("SNUGFIT_SIM_GPUS", 1, kMaxDevices));
  config.mapping_ceiling = 520'000;
  config.progress = kSimLagging;
  config.lag = 256;
  config.real_bytes = 1;
  return config;
}

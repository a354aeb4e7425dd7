// Sets NCCL's environment when this library loads. setenv() is not thread-safe, so it must not run
// in an allocation, which any thread may make while others call getenv().
#include <link.h>

#include <cstdlib>
#include <string_view>

#include "env/api/global_allocator.h"
#include "env/config/enable_flag.h"
#include "env/config/settings.h"

namespace snugfit {
namespace {

void disable_nccl_registration_for(const Options& options) {
  if (options.expandable_segments) setenv("NCCL_GRAPH_REGISTER", "0", 0);
}

// dlopen(RTLD_NOLOAD) would run that library's constructors before this one's have finished.
bool is_preload_service_mapped() {
  const auto is_service = [](dl_phdr_info* library, std::size_t, void*) {
    return std::string_view(library->dlpi_name).ends_with("/libsnugfit_preload_service.so") ? 1 : 0;
  };
  return dl_iterate_phdr(is_service, nullptr) != 0;
}

[[gnu::constructor]] void configure_nccl_at_load() {
  // Neither caller uses the C API. The preload library loads this one inside a hooked call, on any
  // thread, and `snugfit run --allocator torch` (SNUGFIT=0) loads it only for the exit summary.
  if (config::read_enable_flag().state == config::EnableFlag::State::kOff) return;
  if (is_preload_service_mapped()) return;
  try {
    disable_nccl_registration_for(config::load_from_environment());
  } catch (const config::Error&) {
    return;  // The first call that needs the settings reports it.
  }
}

}  // namespace

void disable_nccl_graph_registration() {
  disable_nccl_registration_for(get_global_allocator().get_options());
}

}  // namespace snugfit

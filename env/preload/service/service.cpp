// The service's entry point: reads the settings and routes each intercepted call.
#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <format>
#include <mutex>

#include "allocator/common/internal_allocation.h"
#include "allocator/common/log.h"
#include "env/api/global_allocator.h"
#include "env/api/oom_reporter.h"
#include "env/config/enable_flag.h"
#include "env/config/error.h"
#include "env/preload/library_names.h"
#include "env/preload/service/adapter_loader.h"
#include "env/preload/service/interceptor.h"
#include "env/preload/service/symbol_hooks.h"

namespace snugfit::preload {
namespace {

struct Settings {
  bool is_caching = true;
  Limit limit;
};

std::string_view get_environment_variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? text : "";
}

void validate_enable_flag() {
  const auto [state, text] = config::read_enable_flag();
  if (state != config::EnableFlag::State::kInvalid) return;
  throw config::Error(
      std::format("SNUGFIT: '{}' is not one of true, false, 1, 0, on, off, yes, no", text));
}

// An invalid setting terminates the program, as it does in Python.
Settings read_settings() try {
  validate_enable_flag();
  get_global_allocator();
  // PyTorch's per_process_memory_fraction does not apply: it exists to leave memory for external
  // libraries.
  return {get_environment_variable("PYTORCH_NO_CUDA_MEMORY_CACHING") != "1",
          parse_options("").limit};
} catch (const std::exception& error) {
  std::fprintf(stderr, "snugfit: %s\n", error.what());
  std::fflush(nullptr);
  _exit(1);
}

const Settings& get_settings() {
  static const Settings instance = read_settings();
  return instance;
}

std::atomic<bool> is_forked_child = false;

// The runtime initializes the driver itself, but a driver API caller must have called cuInit.
// Loading the driver takes the loader's lock, which a caller may hold, so this runs before the
// static initialization in get_interceptor().
bool has_driver(const Hook& hook) {
  static std::atomic<bool> has_devices = false;
  if (!has_devices && (!hook.is_driver_api() || driver::external::is_driver_initialized())) {
    has_devices = driver::get_device_count() > 0;
  }
  return has_devices;
}

// Never destroyed: programs free memory during static destruction.
Interceptor& get_interceptor() {
  static Interceptor* const instance = [] {
    auto* interceptor =
        new Interceptor(get_global_allocator(), get_settings().limit, get_settings().is_caching);
    set_library_usage_provider(
        [interceptor](int device) { return interceptor->get_library_usage(device); });
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
    return interceptor;
  }();
  return *instance;
}

void install_adapter_once(const Call& call) {
  static std::once_flag once;
  if (get_shim().is_plugin_claimed()) return;
  get_settings();
  std::call_once(once, [&] {
    const std::filesystem::path c10_cuda(get_library_path(call.get_target().function));
    std::error_code ignored;
    install_adapter(
        std::filesystem::weakly_canonical(c10_cuda.parent_path(), ignored).parent_path());
  });
}

int route_call(Call& call) {
  const Hook& hook = call.get_hook();
  if (call.get_target().function == nullptr) return kSymbolNotFound;
  if (hook.kind == HookKind::kGetProcAddress) return get_proc_address(call);
  // The heap's lock may be held, so this precedes all lazy initialization and every heap call.
  if (ScopedInternalAllocation::is_active_on_this_thread()) return call.forward();
  if (hook.kind == HookKind::kStartTorch) {
    install_adapter_once(call);
    return call.forward();
  }
  if (Call::is_nested() || is_forked_child) return call.forward();
  get_settings();
  try {
    return has_driver(hook) ? get_interceptor().dispatch_call(call) : call.forward();
  } catch (const HeapLockTimeout& error) {
    // The driver's own result would contradict those of the other pointer queries.
    log(LogLevel::kError, std::format("{} failed: {}", hook.symbol, error.what()));
    return kTimeout;
  } catch (const std::exception& error) {
    // With no driver, or a broken one, the caller gets CUDA's own status.
    log(LogLevel::kDebug, error.what());
    return call.get_or_forward_status();
  }
}

int dispatch_call(const Hook& hook, const Arguments& arguments, const void* caller) {
  Call call(hook, arguments, caller);
  const int status = route_call(call);
  if (status == kSuccess && (hook.kind == HookKind::kMap || hook.kind == HookKind::kUnmap)) {
    record_external_mapping(call);
  }
  return status;
}

}  // namespace
}  // namespace snugfit::preload

const snugfit::preload::Service* snugfit_preload_service(const snugfit::preload::Shim* shim) {
  using namespace snugfit::preload;
  static constexpr Service kService{dispatch_call, needs_real_functions};
  loaded_shim = shim;
  return &kService;
}

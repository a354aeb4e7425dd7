#include "allocator/driver/api.h"

#include <dlfcn.h>

#include <format>
#include <string>

#include "allocator/common/log.h"

#define SNUGFIT_QUOTE(versioned_name) #versioned_name

namespace snugfit::driver {
namespace {

template <typename Function>
void load_required_function(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr) {
    throw DriverError(std::format("snugfit: the CUDA driver is too old: it lacks {}", name),
                      CUDA_ERROR_NOT_FOUND);
  }
}

Api load_api() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw DriverError(std::format("snugfit: no CUDA driver was found: {}", dlerror()),
                      CUDA_ERROR_NO_DEVICE);
  }
  Api loaded;
#define SNUGFIT_LOAD(name) load_required_function(library, SNUGFIT_QUOTE(name), loaded.name);
  SNUGFIT_DRIVER_FUNCTIONS(SNUGFIT_LOAD)
#undef SNUGFIT_LOAD
#define SNUGFIT_LOAD(name) \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(dlsym(library, SNUGFIT_QUOTE(name)));
  SNUGFIT_OPTIONAL_DRIVER_FUNCTIONS(SNUGFIT_LOAD)
#undef SNUGFIT_LOAD
  return loaded;
}

std::string describe_error(CUresult result, const char* function_name) {
  const char* name = nullptr;
  get_api().cuGetErrorName(result, &name);
  return std::format("{} failed with {}", function_name,
                     name != nullptr ? name : std::to_string(result));
}

}  // namespace

const Api& get_api() {
  static Api loaded = load_api();  // Not const, so that a test can wrap a function.
  return loaded;
}

void check_result(CUresult result, const char* function_name) {
  if (result == CUDA_SUCCESS) return;
  const std::string message = "snugfit: " + describe_error(result, function_name);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw DriverOutOfMemoryError(message, result);
  throw DriverError(message, result);
}

bool has_succeeded(CUresult result, const char* function_name) noexcept {
  if (result == CUDA_SUCCESS) return true;
  try {
    // At exit the driver may shut down before the last tensors are freed.
    log(result == CUDA_ERROR_DEINITIALIZED ? LogLevel::kDebug : LogLevel::kWarning,
        describe_error(result, function_name));
  } catch (const std::bad_alloc&) {
    log(LogLevel::kWarning, function_name);
  }
  return false;
}

}  // namespace snugfit::driver

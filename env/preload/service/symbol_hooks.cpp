#include "env/preload/service/symbol_hooks.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "env/preload/library_names.h"

namespace snugfit::preload {
namespace {

// The newest CUDA against whose cudaTypedefs.h the list of hooks was checked.
constexpr int kNewestKnownVersion = 13050;
constexpr std::uint64_t kPerThreadStreamFlag = 2;

bool is_per_thread(const Hook& hook) { return std::string_view(hook.symbol).ends_with("_ptsz"); }

// Returns the variant of `name` that the driver selects for a caller built for `version`.
const Hook* find_variant(std::string_view name, int version, bool is_per_thread_requested) {
  const auto get_rank = [](const Hook& hook) {
    return std::pair(hook.min_version, is_per_thread(hook));
  };
  const Hook* best = nullptr;
  for (const Hook& hook : std::span(get_shim().hooks, get_shim().hook_count)) {
    const std::string_view symbol = hook.symbol;
    if (!hook.is_driver_api() || symbol.substr(0, symbol.find('_')) != name) continue;
    if (hook.min_version > version || (is_per_thread(hook) && !is_per_thread_requested)) continue;
    if (best == nullptr || get_rank(hook) > get_rank(*best)) best = &hook;
  }
  return best;
}

}  // namespace

bool needs_real_functions(const void* caller) {
  const char* path = get_library_path(caller);
  return get_file_name(path) == "libsnugfit.so" || (Call::is_nested() && is_driver_path(path));
}

int get_proc_address(Call& call) {
  const int status = call.forward();
  const auto* name = call.get_argument<const char*>(0);
  auto* result = call.get_argument<void**>(1);
  const auto version = call.get_argument<int>(2);
  const auto flags = call.get_argument<std::uint64_t>(3);
  if (status != kSuccess || name == nullptr || result == nullptr || *result == nullptr) {
    return status;
  }
  const Hook* hook = find_variant(name, version, (flags & kPerThreadStreamFlag) != 0);
  if (hook == nullptr || get_shim().find_in_driver(hook->symbol) == nullptr) return status;
  if (version > kNewestKnownVersion) {
    // A variant newer than kNewestKnownVersion may have different parameters.
    void* known_variant = nullptr;
    Call::invoke(call.get_target().function,
                 {call.get_argument<Word>(0), reinterpret_cast<Word>(&known_variant),
                  kNewestKnownVersion, flags});
    if (known_variant != *result) return status;
  }
  *result = hook->get_stub();
  return status;
}

}  // namespace snugfit::preload

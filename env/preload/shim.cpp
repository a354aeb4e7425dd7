// The library in LD_PRELOAD. It is in every process, so it needs only libc, runs nothing at start,
// and loads the service at the first intercepted call. With SNUGFIT=0 it never loads it.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "env/config/enable_flag.h"
#include "env/preload/hooks.h"
#include "env/preload/symbol_resolver.h"

using namespace snugfit::preload;

#define SNUGFIT_EXPORTED extern "C" [[gnu::visibility("default")]]
#define SNUGFIT_SIGNATURE(symbol, kind)                                                           \
  int symbol(Word a, SecondParameter<HookKind::kind> b, ThirdParameter<HookKind::kind> c, Word d, \
             Word e, Word f)
#define SNUGFIT_DECLARE(symbol, kind, min_version) SNUGFIT_EXPORTED SNUGFIT_SIGNATURE(symbol, kind);
SNUGFIT_HOOKS(
    SNUGFIT_DECLARE)  // NOLINT(readability-identifier-naming): CUDA and c10 set the names.

namespace snugfit::preload {
namespace {

#define SNUGFIT_ROW(symbol, kind, min_version)                                           \
  {#symbol, HookKind::kind, min_version, [] { return reinterpret_cast<void*>(symbol); }, \
   invoke_function<SecondParameter<HookKind::kind>, ThirdParameter<HookKind::kind>>},
constexpr Hook kHooks[] = {SNUGFIT_HOOKS(SNUGFIT_ROW)};

constexpr const Hook* find_hook(std::string_view symbol) {
  for (const Hook& hook : kHooks) {
    if (symbol == hook.symbol) return &hook;
  }
  return nullptr;
}

[[noreturn]] void exit_with_error(const char* reason) {
  std::fprintf(stderr,
               "snugfit: the preload library failed to initialize: %s. SNUGFIT=0 disables it.\n",
               reason);
  _exit(1);
}

// The shim takes no lock, because the caller may be a constructor that holds the loader's lock.
// Racing threads compute the same values.
enum class EnableState : std::uint8_t { kUnread, kEnabled, kDisabled };
constinit std::atomic<EnableState> enable_state = EnableState::kUnread;
constinit std::atomic<const Service*> loaded_service = nullptr;
constinit std::atomic<bool> is_claimed = false;

bool is_enabled() {
  if (enable_state == EnableState::kUnread) {
    // The service reports an invalid value.
    const bool is_off = config::read_enable_flag().state == config::EnableFlag::State::kOff;
    enable_state = is_off ? EnableState::kDisabled : EnableState::kEnabled;
  }
  return enable_state == EnableState::kEnabled;
}

constexpr Shim kShim{kHooks, std::size(kHooks), find_target, find_in_driver,
                     [] { return is_claimed.load(); }};

[[gnu::noinline]] const Service& load_service() {
  constexpr char kFile[] = "/libsnugfit_preload_service.so";
  char path[PATH_MAX + sizeof kFile];
  Dl_info info;
  void* self = nullptr;
  if (dladdr1(&kShim, &info, &self, RTLD_DL_LINKMAP) == 0 ||
      dlinfo(self, RTLD_DI_ORIGIN, path) != 0) {
    exit_with_error("it cannot find its own directory");
  }
  std::memcpy(path + std::strlen(path), kFile, sizeof kFile);
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* entry_point =
      library != nullptr ? get_real_dlsym()(library, "snugfit_preload_service") : nullptr;
  if (entry_point == nullptr) exit_with_error(dlerror());
  return *(loaded_service =
               reinterpret_cast<decltype(&snugfit_preload_service)>(entry_point)(&kShim));
}

const Service& get_service() {
  const Service* service = loaded_service.load();
  return service != nullptr ? *service : load_service();
}

Word encode_argument(Word word) { return word; }
template <typename Struct>
Word encode_argument(const Struct& value) {
  return reinterpret_cast<Word>(&value);
}

[[gnu::noinline]] int dispatch_call(const Hook& hook, const Arguments& arguments,
                                    const void* caller) {
  if (is_enabled()) return get_service().dispatch_call(hook, arguments, caller);
  void* function = find_target(hook.symbol, caller).function;
  return function != nullptr ? hook.invoke(function, arguments) : kSymbolNotFound;
}

// Implements dlsym for the name of a hooked function.
[[gnu::noinline]] void* look_up_hook(void* library, const Hook& hook, const void* caller) {
  void* found = get_real_dlsym()(library, hook.symbol);
  if (found == hook.get_stub()) {
    // Programs use this lookup to detect CUDA.
    return find_target(hook.symbol, caller).function != nullptr ? found : find_next(hook.symbol);
  }
  const bool is_intercepted = found != nullptr && hook.is_driver_api() && is_enabled() &&
                              found == find_in_driver(hook.symbol) &&
                              !get_service().needs_real_functions(caller);
  return is_intercepted ? hook.get_stub() : found;
}

}  // namespace
}  // namespace snugfit::preload

#define SNUGFIT_DEFINE(symbol, kind, min_version)                                      \
  SNUGFIT_SIGNATURE(symbol, kind) {                                                    \
    constexpr const Hook* kHook = find_hook(#symbol);                                  \
    return dispatch_call(*kHook, {a, encode_argument(b), encode_argument(c), d, e, f}, \
                         __builtin_return_address(0));                                 \
  }
SNUGFIT_HOOKS(SNUGFIT_DEFINE)

// A statically linked runtime finds the driver this way.
SNUGFIT_EXPORTED void* dlsym(void* library, const char* name) noexcept {
  if (library != RTLD_NEXT && name[0] == 'c' && name[1] == 'u') {
    if (const Hook* hook = find_hook(name)) {
      return look_up_hook(library, *hook, __builtin_return_address(0));
    }
  }
  // This must compile to a jump: RTLD_NEXT and RTLD_DEFAULT search by the return address.
  return get_real_dlsym()(library, name);
}

// The Python package calls this to detect the shim, and then installs the adapter itself.
SNUGFIT_EXPORTED void snugfit_preload_claim_plugin() { is_claimed = true; }

// The core calls this to check whether the other libraries' CUDA calls are intercepted.
SNUGFIT_EXPORTED bool snugfit_preload_is_active() { return is_enabled(); }

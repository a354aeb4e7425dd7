#include "env/preload/symbol_resolver.h"

#include <link.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "env/preload/library_names.h"

namespace snugfit::preload {
namespace {

// The loader's searches are slow, so each call site is resolved once. Entries are never removed.
struct CacheEntry {
  const CacheEntry* next;
  const char* symbol;
  const void* caller;
  Target target;
};

constinit std::array<std::atomic<const CacheEntry*>, 251> cache_buckets{};
constinit std::atomic<Dlsym> real_dlsym = nullptr;

bool is_cuda_path(const char* path) { return is_runtime_path(path) || is_driver_path(path); }

bool is_in_shim(const void* address) {
  return get_library_path(address) == get_library_path(&real_dlsym);
}

// Searches a loaded library and its dependencies.
void* find_in_library(const char* path, const char* symbol) {
  void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* found = get_real_dlsym()(library, symbol);
  dlclose(library);
  return found != nullptr && !is_in_shim(found) ? found : nullptr;
}

// dlopen can deadlock inside dl_iterate_phdr, so each iteration only copies one path.
void* find_in_cuda_libraries(const char* symbol) {
  struct Query {
    int skip_count;
    char path[PATH_MAX];
  } query;
  const auto copy_path = [](dl_phdr_info* library, std::size_t, void* data) {
    Query& state = *static_cast<Query*>(data);
    if (!is_cuda_path(library->dlpi_name) || state.skip_count-- > 0) return 0;
    return std::snprintf(state.path, sizeof state.path, "%s", library->dlpi_name);
  };
  for (int index = 0;; ++index) {
    query.skip_count = index;
    if (dl_iterate_phdr(copy_path, &query) == 0) return nullptr;
    if (void* found = find_in_library(query.path, symbol)) return found;
  }
}

// A process may have several runtimes, and Python loads them outside the global scope. The search
// order is a later interposer, the caller's own runtime, and then any runtime.
void* search_for_target(const char* symbol, const void* caller) {
  void* next = find_next(symbol);
  if (next != nullptr && !is_runtime_path(get_library_path(next))) return next;
  if (void* linked = find_in_library(get_library_path(caller), symbol)) {
    // An earlier interposer that forwards to the shim defines `symbol` itself.
    const bool is_earlier_interposer = get_library_path(linked) == get_library_path(caller) &&
                                       !is_in_shim(get_real_dlsym()(RTLD_DEFAULT, symbol));
    if (!is_earlier_interposer) return linked;
  }
  // The call came through a function pointer, or was a tail call.
  return next != nullptr ? next : find_in_cuda_libraries(symbol);
}

void* search_driver(const char* symbol, const void* /*caller*/) {
  return find_in_library("libcuda.so.1", symbol);
}

Target resolve_target(const char* symbol, const void* caller, decltype(&search_driver) search) {
  auto& bucket = cache_buckets[(reinterpret_cast<Word>(caller) ^ reinterpret_cast<Word>(symbol)) %
                               cache_buckets.size()];
  for (const CacheEntry* entry = bucket; entry != nullptr; entry = entry->next) {
    if (entry->symbol == symbol && entry->caller == caller) return entry->target;
  }

  Target target{.function = search(symbol, caller), .caller = "unknown"};
  if (target.function != nullptr) {
    const char* path = get_library_path(target.function);
    target.is_interposer = !is_cuda_path(path);
    dlopen(path, RTLD_LAZY | RTLD_NOLOAD);  // The cached address must stay valid.
  }
  dlerror();  // Otherwise the program's next check would report one of these searches.
  if (target.function == nullptr) return target;

  const std::string_view name = get_file_name(get_library_path(caller));
  auto* memory = static_cast<char*>(std::calloc(1, sizeof(CacheEntry) + name.size() + 1));
  if (memory == nullptr) return target;
  if (!name.empty()) {
    target.caller =
        static_cast<char*>(std::memcpy(memory + sizeof(CacheEntry), name.data(), name.size()));
  }
  auto* entry = new (memory) CacheEntry{bucket, symbol, caller, target};
  while (!bucket.compare_exchange_weak(entry->next, entry)) {
  }
  return target;
}

}  // namespace

Dlsym get_real_dlsym() {
  if (const Dlsym cached = real_dlsym.load()) return cached;
  // dlsym moved to libc in 2.34. The others are its first versions on x86-64 and AArch64.
  Dlsym in_libc = nullptr;
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"}) {
    if (in_libc == nullptr) in_libc = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", version));
  }
  // A later preload may intercept it too.
  return real_dlsym = reinterpret_cast<Dlsym>(in_libc(RTLD_NEXT, "dlsym"));
}

void* find_next(const char* symbol) {
  // Not a tail call, because RTLD_NEXT searches from the return address.
  void* volatile found = get_real_dlsym()(RTLD_NEXT, symbol);
  return found;
}

Target find_target(const char* symbol, const void* caller) {
  return resolve_target(symbol, caller, search_for_target);
}

void* find_in_driver(const char* symbol) {
  return resolve_target(symbol, nullptr, search_driver).function;
}

}  // namespace snugfit::preload

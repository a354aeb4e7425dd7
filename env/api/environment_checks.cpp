#include "env/api/environment_checks.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <format>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "allocator/common/log.h"
#include "env/api/global_allocator.h"

namespace snugfit {
namespace {

using namespace std::string_view_literals;

// These register a tensor's address range with a network adapter, and cache the registration.
// Mooncake's Python modules link its transfer engine statically.
constexpr std::array kRdmaLibraryPathParts = {"/libnixl"sv,     "/libtransfer_engine"sv,
                                              "/libmooncake"sv, "/mooncake/"sv,
                                              "/libucp"sv,      "/libuct"sv};

// The interfaces through which any other code registers device memory. NCCL loads them too, so they
// do not switch the heap to segments.
constexpr std::array kRegistrationLibraryPathParts = {"/libibverbs"sv, "/libfabric"sv,
                                                      "/libgdrapi"sv};

std::atomic<bool> are_segments_required = false;

// Locked around dl_iterate_phdr and fork. glibc does not reset that function's lock in a forked
// child, where the C++ unwinder would then deadlock at the first exception.
std::mutex library_list_mutex;

void require_segments(std::string_view reason) {
  if (are_segments_required.exchange(true)) return;
  log(LogLevel::kWarning,
      std::format("new memory comes from cudaMalloc segments, which waste more than pages, since "
                  "{}. To keep pages, set SNUGFIT_CONF=expandable_segments:True.",
                  reason));
}

unsigned long long get_library_load_count() {
  const std::lock_guard guard(library_list_mutex);
  unsigned long long count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* result) {
        *static_cast<unsigned long long*>(result) = library->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

// The path of a loaded library that contains one of `path_parts`. Empty if there is none.
std::string find_library(std::span<const std::string_view> path_parts) {
  struct Search {
    std::span<const std::string_view> path_parts;
    std::string path;
  } search{path_parts, {}};
  const std::lock_guard guard(library_list_mutex);
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* argument) {
        auto& [parts, path] = *static_cast<Search*>(argument);
        const std::string_view name = library->dlpi_name;
        const auto is_in_name = [&](std::string_view part) { return name.contains(part); };
        if (std::ranges::none_of(parts, is_in_name)) return 0;
        path = name;
        return 1;
      },
      &search);
  return search.path;
}

void check_rdma_libraries() {
  static std::atomic<unsigned long long> checked_load_count = 0;
  const unsigned long long load_count = get_library_load_count();
  if (load_count == checked_load_count) return;
  if (const std::string path = find_library(kRdmaLibraryPathParts); !path.empty()) {
    require_segments(std::format("{} may register tensors for RDMA", path));
  }
  checked_load_count = load_count;
}

// Pages are explicit where the user has asked PyTorch for expandable segments too.
bool can_switch_to_segments(Allocator& allocator) {
  const Options options = allocator.get_options();
  return options.expandable_segments && !options.segments.is_expandable_explicit;
}

template <typename Check>
void run_check(const Check& check) noexcept {
  try {
    Allocator& allocator = get_global_allocator();
    if (are_segments_required || !can_switch_to_segments(allocator)) return;
    check();
    if (are_segments_required)
      allocator.update_options([](Options&) {});  // Invalidates the fast path.
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, error.what());  // As in a forked child, which cannot allocate.
  }
}

}  // namespace

bool is_preload_library_active() {
  using IsActive = bool (*)();
  const auto is_active =
      reinterpret_cast<IsActive>(dlsym(RTLD_DEFAULT, "snugfit_preload_is_active"));
  dlerror();  // Clears the error, which the program's next dlerror() would return.
  return is_active != nullptr && is_active();
}

void install_environment_checks(Allocator& allocator) {
  const auto unlock = [] { library_list_mutex.unlock(); };
  pthread_atfork([] { library_list_mutex.lock(); }, unlock, unlock);
  // torch_memory_saver's preload library can pause only what comes from cudaMalloc.
  const auto is_in_memory_saver_region =
      reinterpret_cast<bool (*)()>(dlsym(RTLD_DEFAULT, "tms_get_interesting_region"));
  const bool has_hooks = is_preload_library_active();
  allocator.update_options([=](Options& options) {
    options.has_hooks = has_hooks;
    options.can_segments_be_paused = is_in_memory_saver_region != nullptr;
    options.may_have_registrations = [] {
      return !find_library(kRegistrationLibraryPathParts).empty();
    };
    options.requires_segments = [=] {
      if (is_in_memory_saver_region != nullptr && is_in_memory_saver_region()) {
        require_segments("torch_memory_saver's region covers allocations outside a MemPool");
      }
      check_rdma_libraries();
      return are_segments_required.load();
    };
  });
}

}  // namespace snugfit

void snugfit_check_loaded_libraries() { snugfit::run_check(snugfit::check_rdma_libraries); }

void snugfit_require_segments(const char* reason) {
  snugfit::run_check([&] { snugfit::require_segments(reason); });
}

#include "env/preload/service/adapter_loader.h"

#include <dlfcn.h>

#include <format>
#include <fstream>
#include <sstream>
#include <string>

#include "allocator/common/log.h"
#include "env/api/exit_summary.h"
#include "env/preload/library_names.h"

namespace snugfit::preload {
namespace {

namespace fs = std::filesystem;

// Returns the first version number after `marker`, such as 2.11.0+cu130, or "" if there is none.
std::string read_version(const fs::path& file, std::string_view marker = "") {
  std::ostringstream contents;
  contents << std::ifstream(file).rdbuf();
  const std::string text = contents.str();
  const std::size_t begin = text.find_first_of("0123456789", text.find(marker));
  if (begin == text.npos) return "";
  return text.substr(begin, text.find_first_of("'\"\r\n", begin) - begin);
}

// Returns an error message, or "" if the versions match. Reads them from files, because loading an
// adapter built for another ABI can crash.
std::string check_torch_version(const fs::path& library_directory, const fs::path& torch_root) {
  std::string running_version = read_version(torch_root / "version.py", "__version__ =");
  if (running_version.empty()) running_version = read_version(torch_root / "build-version");
  if (running_version.empty()) {
    return torch_root.string() +
           " has neither version.py nor build-version to identify its version. Link the program "
           "with "
           "snugfit::torch and call snugfit_torch_install().";
  }
  const std::string build_version = read_version(library_directory / "snugfit_torch_version.txt");
  if (build_version == running_version) return "";
  return "the plugin was built for " +
         (build_version.empty() ? "no PyTorch" : "PyTorch " + build_version) +
         ", and this is PyTorch " + running_version +
         ". To fix this, start the program with: snugfit run --libtorch '" + torch_root.string() +
         "' -- PROGRAM";
}

std::string load_and_install(const fs::path& library_directory) {
  void* adapter =
      dlopen((library_directory / "libsnugfit_torch.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* install = adapter != nullptr ? dlsym(adapter, "snugfit_torch_install") : nullptr;
  const char* error =
      install != nullptr ? reinterpret_cast<const char* (*)()>(install)() : dlerror();
  return error != nullptr ? error : "";
}

}  // namespace

void install_adapter(const fs::path& torch_root) {
  // The adapter extends a class of this library, which a program that uses only c10 lacks.
  if (dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) == nullptr) return;
  const fs::path library_directory =
      fs::path(get_library_path(reinterpret_cast<void*>(&install_adapter))).parent_path();
  // A program that links the adapter has one for its own PyTorch.
  const bool is_linked = dlopen("libsnugfit_torch.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  std::string error_message = is_linked ? "" : check_torch_version(library_directory, torch_root);
  if (error_message.empty()) {
    error_message = load_and_install(is_linked ? fs::path() : library_directory);
  }
  if (error_message.empty()) return register_exit_summary();
  log(LogLevel::kError, "PyTorch keeps its own allocator: " + error_message);
}

}  // namespace snugfit::preload

#include "torch_plugin/adapter/install.h"

#include <c10/core/AllocatorConfig.h>
#include <pthread.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>

#include "allocator/common/log.h"
#include "env/api/global_allocator.h"
#include "torch_plugin/adapter/settings.h"
#include "torch_plugin/adapter/torch_allocator.h"

namespace snugfit::adapter {
namespace {

namespace pluggable = torch::cuda::CUDAPluggableAllocator;
using TorchConfig = c10::CachingAllocator::AcceleratorAllocatorConfig;

constexpr std::uint8_t kPriority = 100;

std::atomic<TorchAllocator*> installed_adapter = nullptr;

// Compares names, because the recorder may wrap the adapter.
bool is_active() {
  TorchAllocator* adapter = installed_adapter;
  return adapter != nullptr && caching::name() == adapter->name();
}

void install() {
  if (is_active()) return;
  const std::string current_name = caching::name();
  if (current_name != "native") {
    return log(LogLevel::kWarning,
               "disabled, since PyTorch's allocator is set to " + current_name + ".");
  }
  if (caching::get()->initialized()) {
    throw std::runtime_error(
        "it is too late to install snugfit: this process has already used CUDA");
  }
  // Reads the environment now, while a backend named there is still the current one, and before
  // snugfit does, so that a value that PyTorch rejects gets PyTorch's message.
  caching::CUDAAllocatorConfig::instance();
  Allocator& allocator = get_global_allocator();
  if (!torch_compat::kIsTestedRelease) {
    log(LogLevel::kWarning, "PyTorch " TORCH_VERSION
                            " is newer than the releases that this snugfit was tested with, so its "
                            "new allocator features may not work. Check for a newer snugfit.");
  }
  const bool was_expandable = TorchConfig::use_expandable_segments();
  const auto pytorch_hook = TorchConfig::getConfigParserHook();

  // PyTorch drops its reference when a script installs another allocator, and at exit. The adapter
  // is never destroyed, since tensors are freed during static destruction.
  const auto uninstall = [=, native_allocator = caching::get()](TorchAllocator* torch_allocator) {
    if (torch_allocator->initialized() || is_active()) return;
    installed_adapter = nullptr;
    c10::SetAllocator(c10::kCUDA, native_allocator, kPriority);
    TorchConfig::getConfigParserHook() = pytorch_hook;
    publish_expandable_segments(was_expandable);
    log(LogLevel::kWarning, "disabled, since the program installed an allocator of its own.");
  };
  const std::shared_ptr<TorchAllocator> adapter(new TorchAllocator(allocator, *caching::get()),
                                                uninstall);
  adapter->apply_settings_at_install();
  disable_nccl_graph_registration();
  TorchConfig::getConfigParserHook() = [pytorch_hook,
                                        torch_allocator = adapter.get()](const std::string& text) {
    // First, because PyTorch's hook asserts that a backend in `text` equals name().
    torch_allocator->record_requested_backend(text);
    if (pytorch_hook) pytorch_hook(text);
    torch_allocator->apply_settings(text);
  };
  pluggable::changeCurrentAllocator(adapter);
  // changeCurrentAllocator() does not update the allocator of torch.accelerator.
  c10::SetAllocator(c10::kCUDA, adapter.get(), kPriority);
  installed_adapter = adapter.get();
  pthread_atfork(nullptr, nullptr, [] {
    if (TorchAllocator* torch_allocator = installed_adapter)
      torch_allocator->recover_in_forked_child();
  });
}

}  // namespace
}  // namespace snugfit::adapter

const char* snugfit_torch_install() {
  static std::mutex mutex;
  thread_local std::string message;
  try {
    const std::lock_guard guard(mutex);
    snugfit::adapter::install();
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}

int snugfit_torch_is_active() { return snugfit::adapter::is_active() ? 1 : 0; }

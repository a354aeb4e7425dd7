#include "env/api/global_allocator.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <string>

#include "allocator/common/log.h"
#include "env/api/environment_checks.h"
#include "env/config/settings.h"

namespace snugfit {
namespace {

std::atomic<Allocator*> instance = nullptr;
std::atomic<bool> has_inherited_heaps = false;

void disable_in_forked_child() {
  instance.load()->disable_after_fork();
  instance.load()->for_each_heap([](Heap&) { has_inherited_heaps = true; });
}

Allocator* create_allocator() {
  const Options options = config::load_from_environment();
  set_log_level(options.log);
  // Registered after the driver's exit handlers, it runs before them.
  instance = Allocator::create(options, [] {
               std::atexit([] { instance.load()->stop_release_thread(); });
             }).release();
  install_environment_checks(*instance);
  pthread_atfork(nullptr, nullptr, disable_in_forked_child);
  return instance;
}

}  // namespace

Allocator& get_global_allocator() {
  static Allocator* const allocator = create_allocator();
  return *allocator;
}

Allocator* get_global_allocator_if_created() { return instance; }

void throw_if_forked() {
  if (has_inherited_heaps) throw UseAfterForkError();
}

Options parse_options(std::string_view pytorch_settings) {
  static const auto* const snugfit_settings = new std::string(config::read_reparsable_settings());
  return config::parse_settings({config::kSnugfitVariableName, *snugfit_settings},
                                {"allocator settings", pytorch_settings});
}

}  // namespace snugfit

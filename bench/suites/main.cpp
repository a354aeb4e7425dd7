// snugfit_bench: Google Benchmark suites for one interface, on the simulated GPU.

#include <benchmark/benchmark.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include <cstdio>
#include <print>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "allocator/allocator.h"
#include "bench/suites/scenarios.h"
#include "env/api/replay_api.h"
#include "env/api/snugfit.h"
#include "env/simulator/control.h"
#include "torch_plugin/replay/allocators.h"

namespace snugfit::suites {
namespace {

constexpr const char* kUsage =
    "usage: snugfit_bench INTERFACE [--plugin-mode] [--benchmark_filter=REGEX and the like]\n"
    "INTERFACE is core or c-api, or for c10::Allocator one of snugfit, torch, torch-expandable.\n"
    "snugfit behaves as with the preload library, or with --plugin-mode as with SNUGFIT=1.\n";

struct Core {
  using Block = void*;
  static inline Allocator* allocator = nullptr;

  static void set_stream(Stream /*stream*/) {}
  static Block allocate(std::size_t bytes, Stream stream) {
    return allocator->allocate(0, bytes, stream);
  }
  static void free(Block& block) { allocator->free(std::exchange(block, nullptr)); }
  static void record_stream(Block block, Stream stream) {
    allocator->get_heap(0).record_stream(block, 0, stream);
  }
  static void empty_cache() { allocator->get_heap(0).empty_cache(); }
};

struct CApi {
  using Block = void*;

  static void check_status(SnugfitStatus status) {
    if (status != kSnugfitOk) throw std::runtime_error(snugfit_last_error());
  }
  static void set_stream(Stream /*stream*/) {}
  static Block allocate(std::size_t bytes, Stream stream) {
    Block block = nullptr;
    check_status(snugfit_allocate(&block, bytes, 0, stream));
    return block;
  }
  static void free(Block& block) {
    check_status(snugfit_deallocate(std::exchange(block, nullptr)));
  }
  static void record_stream(Block block, Stream stream) {
    check_status(snugfit_record_stream(block, 0, stream));
  }
  static void empty_cache() { check_status(snugfit_empty_cache()); }
};

struct C10 {
  using Block = c10::DataPtr;

  static c10::cuda::CUDAStream to_torch_stream(Stream stream) {
    return stream == nullptr ? c10::cuda::getDefaultCUDAStream(0)
                             : c10::cuda::getStreamFromExternal(stream, 0);
  }
  static void set_stream(Stream stream) {
    c10::cuda::setCurrentCUDAStream(to_torch_stream(stream));
  }
  static Block allocate(std::size_t bytes, Stream /*stream*/) {
    return c10::cuda::CUDACachingAllocator::get()->allocate(bytes);
  }
  static void free(Block& block) { block.clear(); }
  static void record_stream(const Block& block, Stream stream) {
    c10::cuda::CUDACachingAllocator::recordStream(block, to_torch_stream(stream));
  }
  static void empty_cache() { c10::cuda::CUDACachingAllocator::emptyCache(); }
};

template <typename Subject>
int run_scenarios() {
  register_scenarios<Subject>();
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}

int run_interface(std::string_view name, bool is_plugin_mode) {
  SnugfitSimConfig config = snugfit_sim_default_config();
  config.real_bytes = 0;
  snugfit_sim_reset(&config);
  benchmark::AddCustomContext("gpu", "simulated");

  if (name == "c-api") {
    if (!is_plugin_mode) snugfit_assume_hooks();
    return run_scenarios<CApi>();
  }
  if (name == "core") {
    const auto allocator = Allocator::create({});
    allocator->set_has_hooks(!is_plugin_mode);
    Core::allocator = allocator.get();
    const int status = run_scenarios<Core>();
    Core::allocator = nullptr;
    return status;
  }
  replay::install_allocator(replay::parse_allocator(name), 1, is_plugin_mode);
  return run_scenarios<C10>();
}

}  // namespace
}  // namespace snugfit::suites

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  std::vector<std::string_view> arguments(argv + 1, argv + argc);
  const bool is_plugin_mode = std::erase(arguments, "--plugin-mode") > 0;
  if (arguments.size() != 1) throw std::invalid_argument("expected exactly one INTERFACE");
  return snugfit::suites::run_interface(arguments.front(), is_plugin_mode);
} catch (const std::invalid_argument& error) {
  std::print(stderr, "snugfit_bench: {}\n{}", error.what(), snugfit::suites::kUsage);
  return 2;
} catch (const std::exception& error) {
  std::println(stderr, "snugfit_bench: {}", error.what());
  return 1;
}

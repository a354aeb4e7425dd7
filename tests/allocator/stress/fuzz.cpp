// Runs a RandomProgram for each seed. A seed is deterministic unless the host is so slow that the
// remap budget measures a slow driver. Every 16th seed also writes and verifies real bytes.
#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>
#include <print>

#include "allocator/common/log.h"
#include "tests/allocator/stress/program.h"

namespace snugfit::test {
namespace {

struct FuzzOptions {
  std::uint64_t first_seed = 1;
  std::uint64_t seed_count = 100;
  std::uint64_t operation_count = 2000;
  std::uint64_t check_interval = 1;
};

// Returns false, after printing the error, if an invariant is violated.
bool run_seed(std::uint64_t seed, const FuzzOptions& options, Coverage& coverage) {
  RandomProgram program(seed, seed % 16 == 0, coverage);
  std::uint64_t operation_number = 1;
  try {
    for (; operation_number <= options.operation_count; ++operation_number) {
      program.run_operation();
      if (operation_number % options.check_interval == 0) program.run_full_check();
    }
    program.free_all_and_check_leaks();
    return true;
  } catch (const std::exception& error) {
    std::println("seed {}, operation {} ({}): {}", seed, operation_number,
                 program.get_last_operation(), error.what());
    return false;
  }
}

int run_fuzzer(const FuzzOptions& options) {
  constexpr int kMaxFailures = 30;
  set_log_level(LogLevel::kOff);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Coverage coverage;
  int failure_count = 0;
  for (std::uint64_t index = 0; index < options.seed_count && failure_count < kMaxFailures;
       ++index) {
    if (!run_seed(options.first_seed + index, options, coverage)) ++failure_count;
  }
  const std::pair<const char*, std::uint64_t> counts[] = {
      {"operations", coverage.operations},
      {"full checks", coverage.full_checks},
      {"allocations", coverage.allocations},
      {"remaps", coverage.remaps},
      {"OOMs", coverage.ooms},
      {"spilling heaps", coverage.spilling_heaps},
      {"replays", coverage.replays},
      {"restores", coverage.restores},
      {"checks of freed blocks in graphs", coverage.freed_references},
      {"driver faults", coverage.faults}};
  for (const auto& [name, count] : counts) {
    std::println("{:12} {}", count, name);
    // In a long run, a count of 0 means that the fuzzer no longer covers that path.
    if (count == 0 && options.seed_count >= 50) ++failure_count;
  }
  return failure_count == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace snugfit::test

int main(int argc, char** argv) {
  snugfit::test::FuzzOptions options;
  const CLI::Range positive_integer(std::int64_t{1}, INT64_MAX);
  CLI::App app("Checks the heap's invariants under random programs on a simulated GPU.");
  const auto add_positional = [&](const char* name, std::uint64_t& value, const char* description) {
    app.add_option(name, value, description)->check(positive_integer)->capture_default_str();
  };
  add_positional("FIRST_SEED", options.first_seed, "Seed of the first program");
  add_positional("SEEDS", options.seed_count, "Number of programs");
  add_positional("OPERATIONS", options.operation_count, "Operations per program");
  add_positional("CHECK_INTERVAL", options.check_interval, "Operations per full check");
  CLI11_PARSE(app, argc, argv);
  return snugfit::test::run_fuzzer(options);
}

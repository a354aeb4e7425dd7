#!/usr/bin/env bash
# Runs the C++ tests and the parsers' fuzzers under sanitizers. Needs env/setup.sh to have run.
# Usage: tests/sanitize.sh [address|thread]   (both by default)
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# run_tests SANITIZER TEST_REGEX TARGET...
run_tests() {
  local preset=sanitize-$1 test_regex=$2 job_count=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
  shift 2
  CXXFLAGS=$(env/clang_flags.sh) cmake --preset "$preset" --log-level=WARNING \
    "-D$(grep ^SNUGFIT_CUDA_INCLUDE build/CMakeCache.txt)"
  ninja -C "build/$preset" -j "$job_count" "$@"
  ctest --test-dir "build/$preset" --output-on-failure --no-tests=error --parallel "$job_count" \
    --timeout 600 --tests-regex "^($(IFS='|' && echo "$*")$test_regex)\$"
}

# The preload tests also cover the C API, and the replay covers the PyTorch adapter.
run_address_tests() {
  run_tests address '|preload\..*|adapter_replay' allocator_test heap_fuzz threads_test ipc_test \
    report_test config_test trace_test settings_fuzz trace_fuzz preload_test snugfit_replay
}

run_thread_tests() { run_tests thread '' threads_test ipc_test; }

case ${1:-both} in
  address | thread) "run_$1_tests" ;;
  both) run_address_tests; run_thread_tests ;;
  *) echo "usage: tests/sanitize.sh [address|thread]" >&2; exit 2 ;;
esac

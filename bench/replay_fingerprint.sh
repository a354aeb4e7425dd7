#!/usr/bin/env bash
# Prints snugfit's reserved bytes, driver calls and host waits for each trace, in six configurations.
# The output is deterministic, so a refactoring must leave it identical.
# Usage: bench/replay_fingerprint.sh TRACE... > after.txt && diff before.txt after.txt
set -euo pipefail
build_directory=${SNUGFIT_BUILD_DIR:-$(dirname "${BASH_SOURCE[0]}")/../build}
traces=("$@")

# replay_traces SETTINGS [FLAG...]
replay_traces() {
  echo "SNUGFIT_CONF=$*"
  SNUGFIT_CONF=$1 "$build_directory/bin/snugfit_replay" --allocator snugfit --timing-passes 0 \
    "${@:2}" "${traces[@]}"
}

replay_traces ""
replay_traces "" --plugin-mode
replay_traces "" --headroom 3
replay_traces moves:fenced
replay_traces expandable_segments:False --headroom 25
replay_traces expandable_segments:False,max_split_size_mb:128

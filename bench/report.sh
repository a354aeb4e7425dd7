#!/usr/bin/env bash
# Measures everything in docs/benchmarks.md, and updates its tables, benchmarks.csv and memory.png.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

if [[ -z ${SNUGFIT_BUILD_DIR:-} ]]; then
  "$root/env/setup.sh" snugfit_preload snugfit_recorder snugfit_replay snugfit_bench
fi
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
exec "$root/.venv/bin/python" -m bench.report "$@"

#!/usr/bin/env bash
# Sets up, builds, and runs every test. No GPU is needed.
# Usage: tests/run.sh [--torch VERSION] [PYTEST ARGUMENT...]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

build_dir=build venv=.venv
if [[ ${1:-} == --torch ]]; then
  export SNUGFIT_TORCH=${2:?--torch needs a version, such as 2.16.0}
  shift 2
fi
if [[ -n ${SNUGFIT_TORCH:-} ]]; then
  build_dir=build/torch-$SNUGFIT_TORCH venv=build/torch-$SNUGFIT_TORCH/venv
  export SNUGFIT_BUILD_DIR=$PWD/$build_dir
fi

env/setup.sh
ctest --test-dir "$build_dir" --output-on-failure --no-tests=error --parallel "$(nproc)" --timeout 600
"$venv/bin/python" -m pytest "$@"

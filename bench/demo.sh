#!/usr/bin/env bash
# Trains a 1.1B Llama under PyTorch's two modes and under snugfit, and prints the memory of each.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

env/setup.sh snugfit_torch snugfit_preload snugfit_recorder snugfit_replay
exec .venv/bin/python -m bench.demo "$@"

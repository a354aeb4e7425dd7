#!/usr/bin/env bash
# Checks snugfit on a real GPU in under 10 minutes, with no network. See docs/gpu-check.md.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

python=$root/.venv/bin/python
[[ -x $python ]] || python=python3
export PYTHONPATH=$root:$root/torch_plugin${PYTHONPATH:+:$PYTHONPATH}
exec "${SNUGFIT_PYTHON:-$python}" -m bench.gpu_check "$@"

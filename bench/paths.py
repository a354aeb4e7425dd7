"""Paths and commands that the benchmarks share."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TRACES = ROOT / "build" / "traces"
HELD_OUT_TRACES = TRACES / "held-out"

SNUGFIT_COMMAND = (sys.executable, "-m", "snugfit")

"""Finds traces, and runs the replayer on them."""

import json
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bench import allocators
from snugfit import _native

Result = dict[str, Any]  # One JSON object of `snugfit replay --json`.


class Trace(NamedTuple):
    set_name: str
    path: Path
    is_fixed_shape: bool = False

    @property
    def name(self) -> str:
        return self.path.name.removesuffix(".gz").removesuffix(".csv")


class Case(NamedTuple):
    """One trace on one device. `results` is keyed by allocator name."""

    trace: Trace
    results: dict[str, Result]


def find_traces(directory: Path) -> list[Path]:
    """Skips other CSV files, such as a table of results stored beside the traces."""

    def is_trace(path: Path) -> bool:
        if path.name.endswith(".csv.gz"):
            return True
        if path.suffix != ".csv":
            return False
        with path.open("rb") as file:
            prefix = file.read(4096).lower()
        return all(re.search(rb"\b%b\b" % word, prefix) for word in (b"alloc", b"stream"))

    return [path for path in sorted(directory.iterdir()) if path.is_file() and is_trace(path)]


def replay_traces(
    traces: Sequence[Trace], allocator_names: Sequence[str], *options: str, **variables: str
) -> list[Case]:
    if not traces:
        return []
    command = [
        str(_native.get_replay_program()),
        *(f"--allocator={name}" for name in allocator_names),
        *options,
        "--",
        *(str(trace.path) for trace in traces),
    ]
    environment = allocators.make_environment(**variables)
    process = subprocess.run(command, env=environment, stdout=subprocess.PIPE)
    if process.returncode != 0:
        raise SystemExit(
            f"snugfit_replay exited with status {process.returncode}; its tables were not updated"
        )
    rows = map(json.loads, process.stdout.splitlines())
    return [Case(trace, {name: next(rows) for name in allocator_names}) for trace in traces]

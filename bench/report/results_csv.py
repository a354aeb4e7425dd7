"""Writes benchmarks.csv: one row for each part, scenario, mode, trace and allocator."""

import csv
from collections.abc import Iterator
from pathlib import Path

from bench.report.replays import Section
from bench.report.targets import SNUGFIT

_RESULT_KEYS = (
    "allocator",
    "finished",
    "capacity_bytes",
    "peak_live_bytes",
    "peak_held_bytes",
    "fit_bytes",
    "allocations",
    "memory_calls",
    "driver_ms",
    "host_waits",
    "second_half_allocations",
    "second_half_memory_calls",
    "second_half_driver_ms",
    "ns_per_pair",
)
_COLUMNS = ("part", "scenario", "trace", "set", "mode", *_RESULT_KEYS)


def _make_rows(part: str, section: Section) -> Iterator[dict[str, object]]:
    """PyTorch's results are the same in each mode, so they get one row with an empty `mode`."""
    for scenario, cases_by_mode in section.scenarios.items():
        for mode_index, (mode, cases) in enumerate(cases_by_mode.items()):
            for trace, results in cases:
                for allocator, result in results.items():
                    if allocator != SNUGFIT and mode_index > 0:
                        continue
                    yield {key: result.get(key) for key in _RESULT_KEYS} | {
                        "part": part,
                        "scenario": scenario,
                        "trace": trace.name,
                        "set": trace.set_name,
                        "mode": mode if allocator == SNUGFIT else "",
                    }


def replace_rows(path: Path, part: str, section: Section) -> None:
    """Replaces the rows of `part`, and keeps the rows of the other parts."""
    rows = list(_make_rows(part, section))
    if path.exists():
        with path.open(encoding="utf-8", newline="") as file:
            rows += [dict(row) for row in csv.DictReader(file) if row["part"] != part]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, _COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(rows, key=lambda row: str(row["part"])))

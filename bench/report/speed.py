"""The parts of the report that run microbenchmarks on this machine. Each returns its Markdown."""

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench import allocators, paths
from bench.report.tables import format_table
from snugfit import _native

_INTERFACES = {
    "core": "Core",
    "c-api": "C API",
    "snugfit": "c10, snugfit",
    "torch": "c10, PyTorch",
    "torch-expandable": "c10, expandable",
}
_HOST_MEMORY_FILTERS = ("host_memory/tiny", "host_memory/large")
_PYTHON_PROCESS_COUNT = 3


def describe_machine() -> str:
    model_match = re.search(
        r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE
    )
    return (
        f"Timed on {model_match[1] if model_match else platform.machine()}, {os.cpu_count()} cores."
    )


def _run_json_command(command: Sequence[str], allocator: str = "torch") -> Any:
    environment = allocators.make_environment(allocator, SNUGFIT_SIM_QUIET="1")
    process = subprocess.run(
        command, env=environment, cwd=paths.ROOT, capture_output=True, text=True
    )
    if process.returncode != 0:
        raise SystemExit(f"{process.stderr}{' '.join(command)} failed")
    return json.loads(process.stdout)


def _run_suite(
    interface: str, benchmark_filter: str, options: Sequence[str]
) -> dict[str, dict[str, Any]]:
    print(f"snugfit_bench {interface} {benchmark_filter}", file=sys.stderr)
    program = str(_native.find_artifact("bin/snugfit_bench"))
    command = [
        program,
        interface,
        f"--benchmark_filter={benchmark_filter}",
        "--benchmark_format=json",
    ]
    command += options
    return {
        row["name"].partition("/iterations")[0]: row
        for row in _run_json_command(command)["benchmarks"]
    }


def _compare_interfaces(
    heading: str, counter: str, benchmark_filters: Sequence[str], options: Sequence[str]
) -> str:
    rows: dict[str, list[str]] = {}
    for interface in _INTERFACES:
        for benchmark_filter in benchmark_filters:
            for name, row in _run_suite(interface, benchmark_filter, options).items():
                rows.setdefault(name, [f"`{name}`"]).append(f"{row[counter]:,.0f}")
    return format_table([heading, *_INTERFACES.values()], rows.values())


def measure_suites(options: Sequence[str]) -> str:
    time_table = _compare_interfaces("ns per pair", "ns_per_pair", ["-host_memory"], options)
    # One process per benchmark, because allocators reuse their block metadata.
    memory_table = _compare_interfaces(
        "Host bytes per live block", "host_bytes_per_block", _HOST_MEMORY_FILTERS, options
    )
    return f"{describe_machine()}\n\n{time_table}\n\n{memory_table}"


def measure_python(options: Sequence[str]) -> str:
    # `--allocator torch` omits the preload library, so with SNUGFIT=1 it selects plugin mode.
    is_plugin_mode = "--plugin-mode" in options
    minimums: dict[str, dict[str, float]] = {}
    for _ in range(_PYTHON_PROCESS_COUNT):
        for allocator in allocators.SIMULATED:
            run_allocator = "snugfit" if allocator == "snugfit" and not is_plugin_mode else "torch"
            run_arguments = ["run", "--simulate", "80G", "--allocator", run_allocator, "--"]
            if allocator == "snugfit" and is_plugin_mode:
                run_arguments += ["env", "-u", "SNUGFIT_RUN", "SNUGFIT=1"]
            command = [
                *paths.SNUGFIT_COMMAND,
                *run_arguments,
                sys.executable,
                "-m",
                "bench.python_timing",
            ]
            for metric, value in _run_json_command(command, allocator).items():
                row = minimums.setdefault(metric, {})
                row[allocator] = min(value, row.get(allocator, value))
    rows = (
        [metric, *(f"{value:,.0f}" for value in row.values())] for metric, row in minimums.items()
    )
    return f"{describe_machine()}\n\n{format_table(['Metric', *allocators.SIMULATED], rows)}"

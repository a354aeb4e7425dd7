"""Replay traces or PyTorch memory snapshots through each allocator, on a simulated GPU."""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from snugfit import _native, _pytorch
from snugfit._errors import SnugfitError, print_message
from snugfit.cli import allocator_settings, process
from snugfit.cli.summary import format_size

ReplayResult = dict[str, Any]

ALLOCATORS = ("snugfit", "torch", "torch-expandable")
_INVALID_INPUT_STATUS = 2
_MIB = 1 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "traces",
        nargs="+",
        metavar="TRACE",
        help="a trace from `snugfit run --record` (CSV, plain or gzip), or a memory snapshot",
    )
    parser.add_argument(
        "--capacity",
        type=allocator_settings.parse_capacity,
        default=80 << 30,
        metavar="SIZE",
        help="memory size of the simulated GPU, such as 24G (default: 80G)",
    )
    parser.add_argument(
        "--allocator",
        action="append",
        type=str.lower,
        choices=ALLOCATORS,
        metavar="NAME",
        help=f"one of {', '.join(ALLOCATORS)}; may be repeated (default: all)",
    )
    parser.add_argument(
        "--fit",
        action="store_true",
        help="also find the minimum capacity at which each one finishes",
    )
    parser.add_argument(
        "--plugin-mode",
        action="store_true",
        help="replay snugfit as under SNUGFIT=1 (default: as under `snugfit run`)",
    )
    parser.add_argument(
        "--json", action="store_true", help="print one object per line for each trace and allocator"
    )
    parser.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help="draw live and reserved memory (.png, .svg or .pdf)",
    )


def main(args: argparse.Namespace) -> int:
    allocators = list(dict.fromkeys(args.allocator or ALLOCATORS))
    if "snugfit" in allocators:
        allocator_settings.validate_environment()
    if args.plot:
        if find_spec("matplotlib") is None:
            raise SnugfitError("--plot needs matplotlib: pip install matplotlib")
        from snugfit.cli import plot  # Imported here because matplotlib is slow to load.

        plot.validate_output_path(args.plot)
    options = [f"--capacity={args.capacity}", *(f"--allocator={name}" for name in allocators)]
    if args.fit:
        options.append("--fit")
    if args.plugin_mode:
        options.append("--plugin-mode")
    if args.plot:
        options.append("--timeline")

    traces: list[list[ReplayResult]] = []
    with tempfile.TemporaryDirectory(prefix="snugfit-") as temporary_directory:
        display_names, are_all_readable = _convert_snapshots(args.traces, Path(temporary_directory))
        replayer = _Replayer(options, list(display_names))
        for results in replayer.iterate_results(len(allocators)):
            for result in results:
                result["trace"] = display_names.get(result["trace"], result["trace"])
            if not traces:
                _print_simulation_notice(args)
            traces.append(results)
            _print_output(_format_json_lines(results) if args.json else _format_table(results))
    if args.plot and traces:
        plot.save_plot(traces, args.plot)
    return replayer.status or (0 if are_all_readable else _INVALID_INPUT_STATUS)


def _convert_snapshots(
    paths: Sequence[str], temporary_directory: Path
) -> tuple[dict[str, str], bool]:
    """Returns the user's path for each trace file, and whether every snapshot was converted."""
    from snugfit.cli import snapshot  # Imported here because multiprocessing is slow to load.

    display_names = {}
    are_all_readable = True
    for path in paths:
        if not snapshot.is_snapshot(Path(path)):
            display_names[path] = path
            continue
        trace = Path(tempfile.mkdtemp(dir=temporary_directory), Path(path).name)
        try:
            snapshot.convert_to_trace(Path(path), trace)
        except SnugfitError as error:
            print_message(str(error))
            are_all_readable = False
        else:
            display_names[str(trace)] = path
    return display_names, are_all_readable


class _Replayer:
    """Runs snugfit_replay, which reports errors and progress on standard error itself."""

    def __init__(self, options: Sequence[str], traces: Sequence[str]) -> None:
        self._options = options
        self._traces = traces
        self.status = 0

    def iterate_results(self, allocator_count: int) -> Iterator[list[ReplayResult]]:
        """Yields the results of each trace as they arrive, then sets `status`."""
        if not self._traces:
            return
        command = [str(_native.get_replay_program()), *self._options, "--", *self._traces]
        environment = dict(os.environ)
        process.prepend_library_path(environment, _pytorch.find_installed().directory / "lib")
        # Descriptors stay open for names such as /dev/fd/63.
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, close_fds=False, env=environment
        ) as child:
            try:
                results = []
                for line in child.stdout or ():
                    results.append(json.loads(line))
                    if len(results) == allocator_count:
                        yield results
                        results = []
                self.status = child.wait()
            finally:
                child.kill()
        if self.status < 0:
            raise SnugfitError(
                f"the replayer was terminated by a signal: {signal.strsignal(-self.status)}"
            )


def _print_simulation_notice(args: argparse.Namespace) -> None:
    notice = f"Simulated {format_size(args.capacity)} GPU; driver time is modelled, not measured."
    if args.json:
        print_message(notice)
    else:
        _print_output(notice)


def _print_output(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # As after `| head`.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)


def _format_json_lines(results: Sequence[ReplayResult]) -> str:
    return "\n".join(
        json.dumps({key: value for key, value in result.items() if key != "timeline"})
        for result in results
    )


def _format_mebibytes(size: int) -> str:
    return f"{size / _MIB:,.0f}"


def _format_cells(result: ReplayResult) -> dict[str, str]:
    """The table's row for one result, by heading."""
    waste = result["peak_held_bytes"] - result["peak_live_bytes"]
    waste_cell = _format_mebibytes(waste) if waste >= 0 else "spilled"
    cells = {
        "reserved MiB": _format_mebibytes(result["peak_held_bytes"]),
        "waste MiB": waste_cell if result["finished"] else "-",
        "driver ms": f"{result['driver_ms']:,.1f}",
        "host waits": f"{result['host_waits']:,}",
        "ns/pair": "-" if result["ns_per_pair"] is None else f"{result['ns_per_pair']:,.0f}",
    }
    if "fit_bytes" in result:
        cells["fit MiB"] = _format_mebibytes(result["fit_bytes"])
    return cells


def _format_table(results: Sequence[ReplayResult]) -> str:
    def format_line(name: str, cells: Sequence[str]) -> str:
        return f"  {name:<16}" + "".join(f" {cell:>12}" for cell in cells)

    first_result = results[0]
    peak_live = _format_mebibytes(first_result["peak_live_bytes"])
    lines = [
        f"\n{first_result['trace']}: peak live {peak_live} MiB",
        format_line("allocator", list(_format_cells(first_result))),
    ]
    for result in results:
        lines.append(format_line(result["allocator"], list(_format_cells(result).values())))
        if not result["finished"]:
            lines[-1] += f"  out of memory at allocation {result['allocations'] + 1:,}"
    return "\n".join(lines)

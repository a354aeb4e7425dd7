"""Measure snugfit against PyTorch, and update benchmarks.md, benchmarks.csv and memory.png."""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import allocators, paths
from bench.report import replays, results_csv, speed, tables
from bench.report.traces import Trace, find_traces
from bench.workloads import WORKLOADS
from bench.workloads.record import record_trace
from snugfit import SnugfitError

_MEMORY_PARTS = {
    "roomy": replays.measure_large_device,
    "fit": replays.measure_minimum_capacity,
    "tight": replays.measure_memory_pressure,
    "segments": replays.measure_segments,
}
_REPLAY_PARTS = (*_MEMORY_PARTS, "speed")
_MICROBENCHMARK_PARTS = {"suites": speed.measure_suites, "python": speed.measure_python}
_PARTS = (*_REPLAY_PARTS, *_MICROBENCHMARK_PARTS, "picture")
_PLOTTED_WORKLOADS = ("varying_finetune", "serving_streams")


def _parse_trace_set(argument: str) -> list[Trace]:
    name, _, directory_name = argument.partition("=")
    if not name.strip() or not directory_name:
        raise argparse.ArgumentTypeError(f"expected NAME=DIRECTORY, got {argument!r}")
    directory = Path(directory_name).expanduser()
    if not directory.is_dir():
        raise argparse.ArgumentTypeError(f"{directory_name} is not a directory")
    if not (trace_paths := find_traces(directory)):
        raise argparse.ArgumentTypeError(f"{directory_name} contains no trace (.csv or .csv.gz)")
    return [Trace(name.strip(), path) for path in trace_paths]


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/report.sh", description=__doc__)
    parser.add_argument(
        "sets",
        nargs="*",
        type=_parse_trace_set,
        metavar="NAME=DIRECTORY",
        help="also replay the traces in DIRECTORY, and report them as the set NAME",
    )
    parser.add_argument(
        "--only",
        action="append",
        choices=_PARTS,
        metavar="PART",
        help=f"one of {', '.join(_PARTS)}; may be repeated (default: all)",
    )
    parser.add_argument(
        "--fixed-shape",
        action="append",
        default=[],
        metavar="TRACE",
        help="the name, without .csv, of a trace in those sets whose shapes never change",
    )
    parser.add_argument(
        "--plugin-mode",
        action="store_true",
        help="time and plot snugfit as under SNUGFIT=1 (memory is always measured in both modes)",
    )
    parser.add_argument("--no-workloads", action="store_true", help="replay only the sets given")
    parser.add_argument(
        "--docs",
        type=Path,
        default=paths.ROOT / "docs",
        metavar="DIRECTORY",
        help="the directory of benchmarks.md, benchmarks.csv and memory.png (default: docs)",
    )
    args = parser.parse_intermixed_args()
    if args.no_workloads and not args.sets:
        parser.error("--no-workloads needs a NAME=DIRECTORY")
    args.traces = [
        trace._replace(is_fixed_shape=trace.name in args.fixed_shape)
        for traces in args.sets
        for trace in traces
    ]
    if unknown_names := set(args.fixed_shape) - {trace.name for trace in args.traces}:
        parser.error(f"--fixed-shape: the given sets have no trace named {min(unknown_names)}")
    return args


def _get_or_record_trace(name: str) -> Trace:
    workload = WORKLOADS[name]
    if not workload.trace_path.exists():
        record_trace(workload)
    set_name = "Held out" if workload.is_held_out else "Tuning"
    return Trace(set_name, workload.trace_path, workload.is_fixed_shape)


def _plot_memory(output_path: Path, options: Sequence[str]) -> None:
    trace_paths = [str(_get_or_record_trace(name).path) for name in _PLOTTED_WORKLOADS]
    command = [*paths.SNUGFIT_COMMAND, "replay", *options, "--plot", str(output_path), *trace_paths]
    if subprocess.run(command, env=allocators.make_environment()).returncode != 0:
        raise SystemExit(f"snugfit replay failed to write {output_path}")


def _measure_part(part: str, traces: Sequence[Trace], options: Sequence[str]) -> replays.Section:
    if part in _MEMORY_PARTS:
        return _MEMORY_PARTS[part](traces)
    if part == "speed":
        section = replays.measure_speed(traces, options)
    else:
        section = replays.Section(_MICROBENCHMARK_PARTS[part](options), scenarios={})
    if "--plugin-mode" in options:
        notice = "snugfit ran in plugin mode, without the preload library."
        return section._replace(markdown=f"{notice}\n\n{section.markdown}")
    return section


def main() -> None:
    args = _parse_arguments()
    parts = [part for part in _PARTS if part in (args.only or _PARTS)]
    page = args.docs / "benchmarks.md"
    table_parts = [part for part in parts if part != "picture"]
    for part in table_parts:
        tables.check_region_exists(page, part)
    traces = args.traces
    if not args.no_workloads and any(part in _REPLAY_PARTS for part in parts):
        workload_names = sorted(WORKLOADS, key=lambda name: WORKLOADS[name].is_held_out)
        traces = [*map(_get_or_record_trace, workload_names), *traces]
    options = ["--plugin-mode"] if args.plugin_mode else []
    for part in table_parts:
        print(f"measuring: {part}", file=sys.stderr)
        section = _measure_part(part, traces, options)
        tables.replace_region(page, part, section.markdown)
        results_csv.replace_rows(page.with_suffix(".csv"), part, section)
        print(f"\n{section.markdown}\n", flush=True)
    if "picture" in parts:
        _plot_memory(args.docs / "memory.png", options)


try:
    main()
except SnugfitError as error:
    raise SystemExit(str(error)) from None

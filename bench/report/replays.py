"""The parts of the report that replay traces."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from bench import allocators
from bench.report import speed, targets
from bench.report.tables import format_mib, format_table, format_targets
from bench.report.targets import DEFAULT, EXPANDABLE, SNUGFIT, Target, get_waste_bytes
from bench.report.traces import Case, Trace, replay_traces

_MODE_TITLES = {"preload": "With the preload library", "plugin": "With `SNUGFIT=1`"}
_SMALL_DEVICE_BYTES = 8 << 30
_SEGMENT_SETTINGS = (
    "",
    "max_split_size_mb:128",
    "roundup_power2_divisions:4",
    "garbage_collection_threshold:0.6",
)

CasesByMode = dict[str, list[Case]]


class Section(NamedTuple):
    markdown: str
    scenarios: dict[str, CasesByMode]  # Keyed by device capacity or by allocator setting.


def _replay_both_modes(
    traces: Sequence[Trace], baselines: Sequence[str], *options: str, **variables: str
) -> CasesByMode:
    """Replays the `baselines` allocators only once, since snugfit's mode does not affect them."""
    options += ("--timing-passes=0",)
    preload_cases = replay_traces(traces, (SNUGFIT, *baselines), *options, **variables)
    plugin_cases = replay_traces(traces, (SNUGFIT,), "--plugin-mode", *options, **variables)
    return {
        "preload": preload_cases,
        "plugin": [
            Case(preload.trace, preload.results | plugin.results)
            for preload, plugin in zip(preload_cases, plugin_cases, strict=True)
        ],
    }


def _make_section(scenarios: Mapping[str, tuple[Sequence[Target], CasesByMode]]) -> Section:
    """Evaluates each scenario's targets, in one table for each mode."""
    paragraphs = []
    for mode, title in _MODE_TITLES.items():
        comparisons = [(each, cases[mode]) for each, cases in scenarios.values()]
        paragraphs += [f"### {title}", format_targets(comparisons)]
    return Section("\n\n".join(paragraphs), {name: cases for name, (_, cases) in scenarios.items()})


def measure_large_device(traces: Sequence[Trace]) -> Section:
    cases = _replay_both_modes(traces, (DEFAULT, EXPANDABLE))
    return _make_section({"80 GiB": (targets.LARGE_DEVICE, cases)})


def measure_minimum_capacity(traces: Sequence[Trace]) -> Section:
    cases = _replay_both_modes(traces, (DEFAULT, EXPANDABLE), "--fit")
    return _make_section({"80 GiB": (targets.MINIMUM_CAPACITY, cases)})


def measure_memory_pressure(traces: Sequence[Trace]) -> Section:
    headroom_cases = _replay_both_modes(traces, (EXPANDABLE,), "--headroom=3")
    small_traces = [
        case.trace
        for case in headroom_cases["preload"]
        if case.results[SNUGFIT]["peak_live_bytes"] <= _SMALL_DEVICE_BYTES
    ]
    scenarios = {
        "3% headroom": headroom_cases,
        "8 GiB": _replay_both_modes(
            small_traces, (EXPANDABLE,), f"--capacity={_SMALL_DEVICE_BYTES}"
        ),
    }
    return _make_section(
        {name: (targets.make_pressure_targets(name), cases) for name, cases in scenarios.items()}
    )


def _format_waste_cells(cases: Sequence[Case], allocator: str) -> list[str]:
    results = [case.results[allocator] for case in cases]
    max_ratio = max(result["peak_held_bytes"] / result["peak_live_bytes"] for result in results)
    mean_cells = (
        format_mib(geometric_mean(get_waste_bytes(result, key) for result in results))
        for key in ("peak_held_bytes", "fit_bytes")
    )
    return [*mean_cells, f"{max_ratio:.2f}x"]


def measure_segments(traces: Sequence[Trace]) -> Section:
    scenarios, rows = {}, []
    for setting in _SEGMENT_SETTINGS:
        label = f"`{setting}`" if setting else "no setting"
        cases = _replay_both_modes(
            traces,
            (DEFAULT,),
            "--fit",
            SNUGFIT_CONF="expandable_segments:False",
            PYTORCH_CUDA_ALLOC_CONF=setting,  # snugfit reads this variable too.
        )
        scenarios[setting or label] = targets.make_segment_targets(label), cases
        cells_by_allocator = (
            *(_format_waste_cells(cases[mode], SNUGFIT) for mode in _MODE_TITLES),
            _format_waste_cells(cases["preload"], DEFAULT),
        )
        rows.append([label, *map(" / ".join, zip(*cells_by_allocator, strict=True))])
    headings = [
        "Setting",
        "Mean waste at 80 GiB, MiB",
        "Mean waste at minimum capacity, MiB",
        "Reserved / live, worst trace",
    ]
    section = _make_section(scenarios)
    legend = "Each cell gives snugfit with the preload library / with `SNUGFIT=1` / PyTorch."
    return section._replace(
        markdown=f"{legend}\n\n{format_table(headings, rows)}\n\n{section.markdown}"
    )


def measure_speed(traces: Sequence[Trace], options: Sequence[str]) -> Section:
    """Times all allocators in one run of the replayer, so that machine load affects them alike."""
    cases = replay_traces(traces, allocators.SIMULATED, *options)
    markdown = f"{speed.describe_machine()}\n\n{format_targets([(targets.SPEED, cases)])}"
    mode = "plugin" if "--plugin-mode" in options else "preload"
    return Section(markdown, {"80 GiB": {mode: cases}})

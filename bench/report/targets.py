"""The benchmark targets, and the metrics that they bound."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, geometric_mean
from typing import Literal, NamedTuple

from bench.report.traces import Case, Result

MIB = 1 << 20
SNUGFIT, DEFAULT, EXPANDABLE = "snugfit", "torch", "torch-expandable"

_MIN_WASTE_BYTES = 16 * MIB
_MIN_DRIVER_MS = 0.001

Metric = Callable[[Case], float | None]  # Returns None for a case that it does not apply to.


class Target(NamedTuple):
    title: str
    metric: Metric
    aggregate: Callable[[Sequence[float]], float]
    relation: Literal["at least", "at most"]
    bound: float
    unit: str = ""

    def compute_value(self, cases: Sequence[Case]) -> float | None:
        values = [value for case in cases if (value := self.metric(case)) is not None]
        return self.aggregate(values) if values else None

    def is_met(self, value: float) -> bool:
        if math.isclose(value, self.bound):
            return True
        return value > self.bound if self.relation == "at least" else value < self.bound


def get_waste_bytes(result: Result, key: str = "peak_held_bytes") -> float:
    return float(max(result[key] - result["peak_live_bytes"], _MIN_WASTE_BYTES))


def _get_second_half_us(result: Result) -> float:
    """Modelled driver time per allocation, in the second half of the trace."""
    return float(result["second_half_driver_ms"] * 1000 / max(result["second_half_allocations"], 1))


def _compare_with(baseline_name: str, compare: Callable[[Result, Result], float]) -> Metric:
    """Skips runs that ran out of memory, whose counts are partial. See _make_failure_target."""

    def compute_metric(case: Case) -> float | None:
        snugfit, baseline = case.results[SNUGFIT], case.results[baseline_name]
        return compare(snugfit, baseline) if snugfit["finished"] and baseline["finished"] else None

    return compute_metric


def _make_snugfit_metric(get_value: Callable[[Result], float]) -> Metric:
    return _compare_with(SNUGFIT, lambda snugfit, _: get_value(snugfit))


def _make_failure_target(scenario: str) -> Target:
    def is_snugfit_only_failure(case: Case) -> float:
        finished_names = {name for name, result in case.results.items() if result["finished"]}
        return bool(finished_names) and SNUGFIT not in finished_names

    title = f"Traces that only PyTorch finishes, {scenario}"
    return Target(title, is_snugfit_only_failure, sum, "at most", 0)


def _get_percent_of_waste_bound(result: Result) -> float:
    return float(100 * get_waste_bytes(result) / (0.02 * result["peak_live_bytes"] + 64 * MIB))


def _get_speedup(case: Case) -> float | None:
    snugfit_ns = case.results[SNUGFIT]["ns_per_pair"]
    torch_ns = [ns for name in (DEFAULT, EXPANDABLE) if (ns := case.results[name]["ns_per_pair"])]
    return float(min(torch_ns) / snugfit_ns) if snugfit_ns and torch_ns else None


def _get_driver_time_ratio(snugfit: Result, baseline: Result) -> float:
    snugfit_ms, baseline_ms = (max(r["driver_ms"], _MIN_DRIVER_MS) for r in (snugfit, baseline))
    return float(snugfit_ms / baseline_ms)


def _get_fixed_shape_call_count(case: Case) -> float | None:
    return case.results[SNUGFIT]["second_half_memory_calls"] if case.trace.is_fixed_shape else None


def _get_fit_wastes(case: Case) -> tuple[float, float]:
    """Waste at the minimum capacity, for snugfit and for the better PyTorch mode."""
    snugfit_bytes, *torch_bytes = (
        get_waste_bytes(case.results[name], "fit_bytes") for name in (SNUGFIT, DEFAULT, EXPANDABLE)
    )
    return snugfit_bytes, min(torch_bytes)


def _get_fit_waste_reduction(case: Case) -> float:
    snugfit_bytes, torch_bytes = _get_fit_wastes(case)
    return torch_bytes / snugfit_bytes


def _get_fit_excess_mib(case: Case) -> float:
    snugfit_bytes, torch_bytes = _get_fit_wastes(case)
    return (snugfit_bytes - torch_bytes) / MIB


_get_waste_reduction = _compare_with(
    EXPANDABLE, lambda snugfit, baseline: get_waste_bytes(baseline) / get_waste_bytes(snugfit)
)
_get_extra_driver_us = _compare_with(
    EXPANDABLE,
    lambda snugfit, baseline: _get_second_half_us(snugfit) - _get_second_half_us(baseline),
)
_get_extra_wait_count = _compare_with(
    EXPANDABLE, lambda snugfit, baseline: snugfit["host_waits"] - baseline["host_waits"]
)
_get_reserved_ratio = _compare_with(
    DEFAULT, lambda snugfit, baseline: snugfit["peak_held_bytes"] / baseline["peak_held_bytes"]
)


def _get_fit_ratio(case: Case) -> float:
    return float(case.results[SNUGFIT]["fit_bytes"] / case.results[DEFAULT]["fit_bytes"])


# fmt: off
LARGE_DEVICE = (
    Target("Waste reduction against expandable, mean",
           _get_waste_reduction, geometric_mean, "at least", 4, "x"),
    Target("Waste as a share of (2% of live + 64 MiB), worst trace",
           _make_snugfit_metric(_get_percent_of_waste_bound), max, "at most", 100, "%"),
    Target("Driver time relative to expandable, mean",
           _compare_with(EXPANDABLE, _get_driver_time_ratio), geometric_mean, "at most", 2, "x"),
    Target("Second-half driver time per allocation minus expandable's, worst trace",
           _get_extra_driver_us, max, "at most", 0.5, " µs"),
    Target("Second-half memory calls on fixed shapes",
           _get_fixed_shape_call_count, sum, "at most", 0),
    Target("Host waits",
           _make_snugfit_metric(lambda result: result["host_waits"]), sum, "at most", 0),
    _make_failure_target("80 GiB"),
)

SPEED = (
    Target("Speedup over the faster PyTorch mode, mean",
           _get_speedup, geometric_mean, "at least", 4, "x"),
    Target("Speedup over the faster PyTorch mode, worst trace",
           _get_speedup, min, "at least", 2, "x"),
)

MINIMUM_CAPACITY = (
    Target("Waste reduction against the better PyTorch mode, mean",
           _get_fit_waste_reduction, geometric_mean, "at least", 2, "x"),
    Target("Waste minus the better PyTorch mode's, worst trace",
           _get_fit_excess_mib, max, "at most", 64, " MiB"),
)


def make_pressure_targets(scenario: str) -> tuple[Target, ...]:
    return (
        Target(f"Total host waits minus expandable's, {scenario}",
               _get_extra_wait_count, sum, "at most", 0),
        Target(f"Second-half driver time per allocation minus expandable's, average, {scenario}",
               _get_extra_driver_us, fmean, "at most", 2, " µs"),
        _make_failure_target(scenario),
    )


def make_segment_targets(setting: str) -> tuple[Target, ...]:
    return (
        Target(f"Peak reserved relative to PyTorch, mean, {setting}",
               _get_reserved_ratio, geometric_mean, "at most", 1, "x"),
        Target(f"Minimum capacity relative to PyTorch, mean, {setting}",
               _get_fit_ratio, geometric_mean, "at most", 1, "x"),
        _make_failure_target(setting),
    )
# fmt: on

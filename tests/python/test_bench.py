"""Tests the workloads, the report's metrics and output files, and the GPU check's step runner."""

import csv
import math
import os
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from bench.gpu_check import runner  # noqa: E402
from bench.report import tables, targets  # noqa: E402
from bench.report.traces import Case, Trace  # noqa: E402
from bench.workloads import WORKLOADS  # noqa: E402

MIB = 1 << 20
ROOT_ON_PYTHONPATH = {
    "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
}


def test_every_workload_runs_under_snugfit(simulate):
    process = simulate(
        """
        import gc, json, torch
        from bench.workloads import WORKLOADS
        from bench.workloads.run import run_workload

        # Reaches the second token of generation, and the first resize of the point cloud.
        step_counts = {"growing_cache": 2, "growing_tensors": 11}
        peaks = {}
        for name, workload in WORKLOADS.items():
            torch.cuda.reset_peak_memory_stats()
            initial_bytes = torch.cuda.memory_allocated()
            run_workload(workload, step_counts.get(name, 1))
            peaks[name] = torch.cuda.max_memory_allocated() - initial_bytes
            gc.collect()
        print(json.dumps(peaks))
        """,
        capacity="80G",
        env=ROOT_ON_PYTHONPATH,
    )
    assert process.json.keys() == WORKLOADS.keys()
    assert all(500 * MIB < peak < 40_000 * MIB for peak in process.json.values()), process.json


def make_result(waste_mib=0, fit_waste_mib=0, **overrides):
    return {
        "finished": True,
        "peak_live_bytes": 1800 * MIB,
        "peak_held_bytes": (1800 + waste_mib) * MIB,
        "fit_bytes": (1800 + fit_waste_mib) * MIB,
        "ns_per_pair": 100,
        "driver_ms": 10,
        "host_waits": 0,
        "second_half_allocations": 1000,
        "second_half_driver_ms": 0,
        "second_half_memory_calls": 0,
    } | overrides


def make_case(snugfit, default, expandable, set_name="a", is_fixed_shape=False):
    results = {"snugfit": snugfit, "torch": default, "torch-expandable": expandable}
    return Case(Trace(set_name, Path("t.csv"), is_fixed_shape), results)


CASES = [
    make_case(
        make_result(2, 0, ns_per_pair=50, driver_ms=80, second_half_memory_calls=3),
        make_result(900, 32, ns_per_pair=400),
        make_result(32, 500, ns_per_pair=900, second_half_driver_ms=1, host_waits=7),
        is_fixed_shape=True,
    ),
    make_case(
        make_result(
            150, 128, driver_ms=5, second_half_driver_ms=4, second_half_memory_calls=9, host_waits=2
        ),
        make_result(0, 300, ns_per_pair=500),
        make_result(1200, 16, ns_per_pair=200),
        set_name="b",
    ),
]


@pytest.mark.parametrize(
    ("target_group", "expected_values", "expected_met"),
    [
        (targets.LARGE_DEVICE, [4, 150, 2, 4, 3, 2, 0], "+-+---+"),
        (targets.SPEED, [4, 2], "++"),
        (targets.MINIMUM_CAPACITY, [0.5, 112], "--"),
        (targets.make_pressure_targets(""), [-5, 1.5, 0], "+++"),
        (
            targets.make_segment_targets(""),
            [math.sqrt(1802 / 2700 * 1950 / 1800), math.sqrt(1800 / 1832 * 1928 / 2100), 0],
            "+++",
        ),
    ],
)
def test_targets_compute_expected_values(target_group, expected_values, expected_met):
    values = [target.compute_value(CASES) for target in target_group]
    assert values == pytest.approx(expected_values)
    met = ("-+"[target.is_met(value)] for target, value in zip(target_group, values, strict=True))
    assert "".join(met) == expected_met


def test_out_of_memory_misses_target_and_does_not_reduce_waste():
    failed = make_case(
        make_result(finished=False, ns_per_pair=None), make_result(), make_result(9000)
    )
    waste_target, *_, failure_target = targets.LARGE_DEVICE
    assert waste_target.compute_value([*CASES, failed]) == waste_target.compute_value(CASES)
    rows = tables.format_targets([([waste_target, failure_target], [*CASES, failed])]).splitlines()
    assert rows[2].endswith("| **2x, missed** | 8x |")
    assert rows[3].endswith("| **1, missed** | **1, missed** | 0 |")


def read_csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_report_replaces_only_selected_parts(run_command, tmp_path):
    page = Path(shutil.copy(ROOT / "docs" / "benchmarks.md", tmp_path))
    csv_path = Path(shutil.copy(ROOT / "docs" / "benchmarks.csv", tmp_path))
    old_text, old_rows = page.read_text(), read_csv_rows(csv_path)
    lines = (f"alloc,1,{(50 + step) * MIB},0\nfree,1,,\nstep,,,\n" for step in range(8))
    (tmp_path / "rising.csv").write_text("op,id,bytes,stream\n" + "".join(lines))
    command = sys.executable, "-m", "bench.report", "--no-workloads", "--docs", tmp_path

    # benchmarks.csv is in the same directory, and must not be read as a trace.
    run_command(*command, "--only", "fit", f"Custom={tmp_path}", env=ROOT_ON_PYTHONPATH)
    prefix, remainder = old_text.split("<!-- generated: fit -->")
    new_text, new_rows = page.read_text(), read_csv_rows(csv_path)
    assert new_text != old_text
    assert new_text.startswith(prefix)
    assert new_text.endswith(remainder.split("<!-- end -->", 1)[1])
    assert [r for r in new_rows if r["part"] != "fit"] == [
        r for r in old_rows if r["part"] != "fit"
    ]
    fit_rows = [row for row in new_rows if row["part"] == "fit"]
    assert [(row["allocator"], row["mode"]) for row in fit_rows] == [
        ("snugfit", "preload"),
        ("torch", ""),
        ("torch-expandable", ""),
        ("snugfit", "plugin"),
    ]
    assert {(row["trace"], row["set"], row["peak_live_bytes"]) for row in fit_rows} == {
        ("rising", "Custom", str(57 * MIB))
    }

    rejected = run_command(*command, tmp_path, env=ROOT_ON_PYTHONPATH, expected_status=2)
    assert "NAME=DIRECTORY" in rejected.stderr


def test_published_results_cover_exactly_the_repository_workloads():
    rows = read_csv_rows(ROOT / "docs" / "benchmarks.csv")
    assert {row["trace"] for row in rows} == WORKLOADS.keys()


def test_gpu_check_runner_keeps_findings_for_every_exit_status(tmp_path):
    final_statements = {
        "crashes": "os.kill(os.getpid(), 9)",
        "fails": "require(False, 'false claim')",
        "hangs": "time.sleep(600)",
        "passes": "pass",
    }
    for name, statement in final_statements.items():
        source = f"""
            import os, time
            from bench.gpu_check.step import note, require
            LIMIT_S = {1 if name == "hangs" else 60}
            def main():
                note("finding", [1])
                {statement}
            """
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
    (tmp_path / "syntax_error.py").write_text("def (")

    steps = runner.discover_steps(tmp_path).values()
    *outcomes, syntax_error_outcome = (
        runner.run_step(step, dict(os.environ), step.timeout_s) for step in steps
    )
    expected_statuses = ["failed with status -9", "failed with status 1", "timed out", "passed"]
    assert [outcome["status"] for outcome in outcomes] == expected_statuses
    assert all(outcomes[index]["findings"] == {"finding": [1]} for index in (0, 1, 3))
    assert "false claim" in outcomes[1]["output"]
    assert "SyntaxError" in syntax_error_outcome["output"]

"""The summary of `snugfit run` suggests idle_release after a long idle period."""

import json

import pytest

from snugfit.cli import summary

GIB = 1 << 30
SUGGESTION = (
    "  3.00 GiB stayed reserved and unused for 45 s. To let other processes use it: "
    "SNUGFIT_CONF=idle_release:10s"
)
SCRIPT = """
    import ctypes, json, time, snugfit

    core = ctypes.CDLL(snugfit.library_path())
    core.snugfit_summary_json.restype = ctypes.c_char_p
    pointer = ctypes.c_void_p()
    assert core.snugfit_allocate(ctypes.byref(pointer), ctypes.c_size_t(3 << 30), 0, None) == 0
    assert core.snugfit_deallocate(pointer) == 0
    for _ in range(600):
        (row,) = json.loads(core.snugfit_summary_json())
        if row["longest_idle_ms"] > 0 or not row["can_enable_idle_release"]:
            break
        time.sleep(0.1)
    print(json.dumps(row))
"""


def format_summary(row, summary_directory):
    fields = {"pid": 12, "program": "program", "rank": row["rank"], "allocator": "snugfit"}
    (summary_directory / "12.json").write_text(json.dumps(fields | {"devices": [row]}))
    return summary.format_summary(summary_directory, is_simulated=True)


def test_suggests_idle_release_after_30_seconds(simulate, tmp_path):
    row = simulate(SCRIPT, simulator_only=True, env={"SLURM_PROCID": "5"}).json
    assert row["longest_idle_ms"] > 0
    assert 3 * GIB <= row["longest_idle_bytes"] <= row["peak_held_bytes"]

    row["longest_idle_bytes"] = 3 * GIB
    lines = format_summary(row | {"longest_idle_ms": 45_200}, tmp_path)
    assert lines[0].startswith("process 12 (program, rank 5)")
    assert SUGGESTION in lines
    assert "idle_release" not in str(format_summary(row | {"longest_idle_ms": 29_999}, tmp_path))


@pytest.mark.parametrize("setting", ["idle_release:1h", "expandable_segments:False"])
def test_no_suggestion_when_it_would_change_nothing(simulate, tmp_path, setting):
    row = simulate(SCRIPT, simulator_only=True, env={"SNUGFIT_CONF": setting}).json
    assert "idle_release" not in str(format_summary(row | {"longest_idle_ms": 45_200}, tmp_path))

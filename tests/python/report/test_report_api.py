"""last_oom(), report(), report_dir and the JSON format."""

import json
import os
import re
from pathlib import Path

import pytest
from gpu_steps import MIB, allocate_mib, try_allocate

import snugfit
from snugfit import SnugfitError
from snugfit.cli import summary

VERSION_1_REPORT = Path(__file__).with_name("version1.json")
REPORTS_DOC = Path(__file__).parents[3] / "docs" / "reports.md"
SPECIAL_CHARACTER_NAME = 'mo"del {0} %s\\ $(x) 模型\x1b[2J'


def request_reports():
    import torch

    assert snugfit.last_oom() is None
    assert snugfit.report()["ledger"]["free"] == 1024 * MIB
    assert not torch.cuda.is_initialized()
    retained = allocate_mib(100, "cuda:1")
    for device in (1, "cuda:1", retained.device):
        assert snugfit.report(device)["allocated_bytes"] == 100 * MIB
    with torch.cuda.device(1):
        assert snugfit.report()["device"] == snugfit.report("cuda")["device"] == 1
    for invalid_device, message in (
        (2, "no GPU 2; this process sees 2"),
        (-1, "no GPU -1"),
        ("cpu", "CUDA"),
    ):
        with pytest.raises(SnugfitError, match=message):
            snugfit.report(invalid_device)
    with pytest.raises(SnugfitError, match="no GPU 4294967296"):
        snugfit.report(1 << 32)

    oom_report = try_allocate(2000)
    assert snugfit.report()["verdict"] is None
    assert snugfit.report().keys() == oom_report.keys()
    assert snugfit.last_oom() == oom_report
    if (child := os.fork()) == 0:
        os._exit(snugfit.last_oom() is not None)
    return os.waitpid(child, 0)[1]


def test_reports_on_demand(run_on_gpu):
    assert run_on_gpu(request_reports, capacity_mib=1024, context_mib=50, gpu_count=2) == 0


def test_report_needs_snugfit_to_be_installed():
    with pytest.raises(SnugfitError, match=r"call snugfit.install\(\) first"):
        snugfit.report()


def fail_with_history(file_name):
    import torch

    torch.cuda.memory._record_memory_history()
    source = "a = [empty(100 << 18, device='cuda') for _ in range(3)]\nb = a[0].clone()"
    namespace = {"empty": torch.empty}
    exec(compile(source, file_name, "exec"), namespace)
    try_allocate(2000)
    return try_allocate(700)


@pytest.fixture(scope="module")
def saved_report(run_on_gpu, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reports") / 'My "runs", {0}; 模型' / "oom"
    options = {"conf": f"report_dir:'{directory}',limit:1G", "env": {"RANK": "../3"}}
    return run_on_gpu(
        fail_with_history,
        f"{SPECIAL_CHARACTER_NAME}.py",
        capacity_mib=1024,
        others_mib=100,
        **options,
    ), directory


def test_history_adds_source_lines_and_preserves_special_characters(saved_report):
    report, _ = saved_report
    assert report["by_source"] == [
        {"source": f"{SPECIAL_CHARACTER_NAME}.py:1", "count": 3, "bytes": 300 * MIB},
        {"source": f"{SPECIAL_CHARACTER_NAME}.py:2", "count": 1, "bytes": 100 * MIB},
    ]
    assert (
        f"300.00 MiB  in 3 blocks from {SPECIAL_CHARACTER_NAME}.py:1".replace("\x1b", "?")
        in report["text"]
    )


def test_report_dir_has_the_last_report_of_each_process_and_rank(saved_report):
    report, directory = saved_report
    [file] = directory.iterdir()
    assert re.fullmatch(rf"oom-[\w-]+-rank___3-pid{report['pid']}\.json", file.name)
    assert snugfit.read_report(file) == report
    assert report["rank"] == "../3"


def replace_directory_with_file(directory):
    directory.write_text("a file in place of the directory")
    return [try_allocate(2000)["verdict"] for _ in range(2)]


def test_unwritable_report_dir_warns_once_and_still_raises_oom(run_on_gpu, tmp_path):
    directory = tmp_path / "oom"
    warning = f"snugfit: warning: report_dir: cannot write {directory}"
    options = {
        "capacity_mib": 1024,
        "conf": f"report_dir:'{directory}'",
        "expected_output": [warning],
    }
    assert (
        run_on_gpu(replace_directory_with_file, directory, **options) == ["request_too_large"] * 2
    )


def get_schema(value, path=""):
    """Returns the path and type of every value in a JSON document."""
    if isinstance(value, dict):
        return {entry for key in value for entry in get_schema(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {entry for item in value for entry in get_schema(item, f"{path}[]")}
    return {(path, type(value))}


def test_version_1_report_is_readable_and_its_keys_are_still_written(saved_report):
    stored = snugfit.read_report(VERSION_1_REPORT)
    assert stored["verdict"] == "does_not_fit"
    assert sum(stored["ledger"].values()) == stored["card_bytes"]
    assert get_schema(stored) <= get_schema(saved_report[0])


def test_every_key_is_documented(saved_report):
    keys = {key for path, _ in get_schema(saved_report[0]) for key in re.findall(r"\w+", path)}
    assert keys | saved_report[0].keys() <= set(re.findall(r"`(\w+)`", REPORTS_DOC.read_text()))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read .*No such file"),
        (b"\xff{", "is not JSON"),
        (b"[]", "is not a snugfit report"),
        (json.dumps({"format": "snugfit-report", "version": 2}).encode(), "format version 2"),
    ],
)
def test_read_report_rejects_invalid_file(tmp_path, content, message):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(SnugfitError, match=message):
        snugfit.read_report(tmp_path / "file")


def format_summary(devices, summary_directory, is_simulated):
    fields = {"pid": 7, "program": "job.py", "rank": None, "allocator": "snugfit"}
    (summary_directory / "7.json").write_text(json.dumps(fields | {"devices": devices}))
    return summary.format_summary(summary_directory, is_simulated)


def test_summary_reports_spilling_and_ooms(tmp_path):
    spilled = {"device": 0, "peak_live_bytes": 300 * MIB, "peak_held_bytes": 256 * MIB}
    spilled |= {"peak_host_bytes": 44 * MIB, "smallest_limit_bytes": 318 * MIB}
    failed = {"device": 1, "peak_live_bytes": 0, "peak_held_bytes": 0, "ooms": 2}
    lines = format_summary([spilled, failed], tmp_path, is_simulated=False)
    assert lines[0].endswith("peak reserved 256.0 MiB, peak spilled 44.0 MiB")
    assert lines[1] == "  minimum GPU memory: 318 MiB"
    assert lines[4] == "  2 requests ran out of memory. If that ended the job, it needs more."
    assert "excludes other processes" in lines[5]


def test_summary_marks_minimum_capacity_as_upper_bound(tmp_path):
    usage = {"device": 0, "peak_live_bytes": 8000 * MIB, "peak_held_bytes": 30000 * MIB}
    usage["smallest_limit_bytes"] = 30064 * MIB
    assert "less may suffice" in format_summary([usage], tmp_path, is_simulated=True)[3]

"""Each check in features/ passes under snugfit, and returns the same value as under PyTorch."""

import functools
import json
import os
import re
import socket
import sys
from pathlib import Path

import pytest

from snugfit import _native

ROOT = Path(__file__).parents[2]
FEATURES = Path(__file__).parent / "features"
ALLOCATORS = {
    "torch": ("torch", {}),
    "snugfit": ("snugfit", {}),
    "snugfit-segments": ("snugfit", {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False"}),
}
TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
# Importing PyTorch takes longer than most checks, so the modules of a group share a process.
GROUPS = {
    "core": ("memory", "graphs", "pools", "version_specific", "inspection", "devices"),
    "compiled": ("compiled",),
    "without_peers": ("without_peers",),
    "sharing": ("sharing",),
    "frameworks": ("frameworks",),
    "ranks": ("ranks",),
    "pluggable": ("pluggable",),
}
GPU_COUNTS = {"frameworks": 1, "ranks": 3}  # With two, the Trainer would use NCCL.


def list_cases():
    for group, modules in GROUPS.items():
        for allocator in ("snugfit", "snugfit-segments") if group == "core" else ("snugfit",):
            for module in modules:
                source = (FEATURES / f"{module}.py").read_text()
                for name in re.findall(r"^def check_(\w+)", source, re.MULTILINE):
                    check = f"{module}.check_{name}"
                    yield pytest.param(group, check, allocator, id=f"{module}.{name}-{allocator}")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def run_group(snugfit_cli, tmp_path_factory):
    """run_group(group, allocator) returns the completed process, with each rank's outcomes."""
    compiler_cache = tmp_path_factory.mktemp("inductor")

    @functools.cache
    def run(group, allocator):
        directory = tmp_path_factory.mktemp(group)
        backend, env = ALLOCATORS[allocator]
        env = env | {
            "SNUGFIT_CONF": f"report_dir:{directory / 'reports'}",
            "SNUGFIT_TEST_PROBE": str(_native.find_artifact("lib/libsnugfit_test_probe.so")),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            "TORCHINDUCTOR_CACHE_DIR": str(compiler_cache),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
        }
        launcher = (*TORCHRUN, f"--master-port={find_free_port()}") if group == "ranks" else ()
        flags = "--simulate", "8G", "--gpus", GPU_COUNTS.get(group, 2), "--allocator", backend
        command = sys.executable, *launcher, FEATURES / "run.py", directory, *GROUPS[group]
        process = snugfit_cli("run", *flags, "--", *command, env=env, expected_status=None)
        files = sorted(directory.glob("[0-9]"))
        process.ranks = [dict(map(json.loads, file.read_text().splitlines())) for file in files]
        process.reports = directory / "reports"
        return process

    return run


def get_values(process, check):
    for rank in process.ranks or [{}]:
        if check not in rank:
            pytest.fail(f"the process exited early:\n{process.stderr}", pytrace=False)
        if "skipped" in rank[check]:
            pytest.skip(rank[check]["skipped"])
        if "error" in rank[check]:
            pytest.fail(rank[check]["error"], pytrace=False)
    return [rank[check]["value"] for rank in process.ranks]


@pytest.mark.parametrize(("group", "check", "allocator"), list(list_cases()))
def test_check_matches_pytorch(run_group, group, check, allocator):
    assert get_values(run_group(group, allocator), check) == get_values(
        run_group(group, "torch"), check
    )


@pytest.mark.parametrize("group", GROUPS)
def test_every_process_exits_successfully(run_group, group):
    for allocator in "torch", "snugfit":
        process = run_group(group, allocator)
        assert process.returncode == 0, process.stderr
        assert "not simulated" not in process.stderr
    assert ("disabled, since" if group == "pluggable" else "snugfit: peak live") in process.stderr


def test_only_a_setting_that_cannot_take_effect_logs_a_warning(run_group):
    warnings = run_group("core", "snugfit").stderr
    assert "graph_capture_record_stream_reuse" not in warnings
    assert warnings.count("goes on using pages") == 1


def test_each_rank_has_its_own_summary_and_report(run_group):
    process = run_group("ranks", "snugfit")
    summaries = re.findall(r"rank (\d)\), GPU (\d), snugfit", process.stderr)
    reports = [json.loads(file.read_text()) for file in process.reports.glob("*.json")]
    reports = [(str(report["rank"]), str(report["device"])) for report in reports]
    assert sorted(summaries) == sorted(reports) == [("0", "1"), ("1", "2")]

"""`snugfit doctor`."""

import re
import signal
import sys

import pytest

from snugfit import SnugfitError
from snugfit.cli import doctor, pytorch_conf

DOCTOR_COMMAND = (sys.executable, "-m", "snugfit", "doctor")


def test_shows_devices_processes_features_pytorch_and_setting_sources(snugfit_cli):
    env = {
        "SNUGFIT_CONF": "limit:6G,max_split_size_mb:256",
        "PYTORCH_ALLOC_CONF": "max_split_size_mb:128,expandable_segments:False",
    }
    flags = "--simulate", "8G", "--gpus", "2", "--held-by-others", "3G"
    output = snugfit_cli("run", *flags, "--", *DOCTOR_COMMAND, env=env).stdout
    for expected in (
        r"Driver: for CUDA 13\.0",
        r"GPU 1: snugfit simulated GPU, 8\.00 GiB\n  memory: 5\.00 GiB free",
        r"3\.00 GiB used by process \d+ \(simulated-\S+\)",
        r"virtual memory: yes.*\n  fences: yes\n  host pages: yes",
        r"PyTorch: 2\.\d+\.\d+\+cu\d+, in .*\n.*\n  it loads",
        r"limit +6G +SNUGFIT_CONF",
        r"max_split_size_mb +256 +SNUGFIT_CONF",
        r"expandable_segments +False +PYTORCH_ALLOC_CONF",
        r"idle_release +off +default",
        "No problem found",
    ):
        assert re.search(expected, output), expected


def test_reports_unsupported_features(simulate):
    script = """
        import ctypes
        from snugfit.cli import doctor

        for call in b"cuMemCreate", b"cuCtxRecordEvent":
            ctypes.CDLL("libcuda.so.1").snugfit_sim_fail(call, ctypes.c_uint64(1), 801, 1)
        print(*doctor._check_devices(), sep="\\n")
    """
    assert re.search(
        r"virtual memory: no.*\n  fences: no.*\n  host pages: no", simulate(script).stdout
    )


def test_full_device_is_a_problem(snugfit_cli):
    script = "from snugfit.cli import doctor; print(*doctor._check_devices())"
    flags = "--simulate", "1G", "--held-by-others", "1G"
    result = snugfit_cli("run", *flags, sys.executable, "-c", script, expected_status=1)
    assert "a GPU could not be probed" in result.stderr


def test_driver_older_than_pytorch_is_a_problem(monkeypatch):
    monkeypatch.setattr(doctor, "_describe_driver", lambda: {"cuda_version": [11, 8]})
    with pytest.raises(SnugfitError, match="the driver supports only CUDA 11"):
        list(doctor._check_plugin())


def test_reports_every_problem_without_a_gpu(run_command):
    env = {
        "CUDA_VISIBLE_DEVICES": "",
        "SNUGFIT": "maybe",
        "SNUGFIT_CONF": "limit:6",
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    }
    output = run_command(*DOCTOR_COMMAND, env=env, expected_status=1).stdout
    assert "No usable GPU" in output
    assert "--simulate" in output
    assert "no effect, since TORCH_DEVICE_BACKEND_AUTOLOAD is off" in output
    assert "SNUGFIT='maybe' is neither" in output
    assert "limit: '6' needs a unit" in output
    assert output.endswith("\n3 problems, besides having no usable GPU.\n")


@pytest.mark.parametrize(
    ("settings", "expected_outcome", "expected_fix"),
    [
        (
            '"max_split_size_mb=1GB; Expandable_Segments:true limit:6G"',
            "`import torch` aborts",
            "export PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:1024,expandable_segments:True; "
            "export SNUGFIT_CONF=limit:6G",
        ),
        (
            "backend:cudaMallocAsync,speed:11",
            "fails when CUDA starts",
            "export PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync",
        ),
        ("backend:cudaMallocAsync, roundup_power2_divisions:[256:1,>:4]", None, None),
    ],
)
def test_explains_only_settings_that_pytorch_rejects(
    monkeypatch, settings, expected_outcome, expected_fix
):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", settings)
    lines = pytorch_conf.explain_invalid_settings()
    if expected_outcome is None:
        assert lines == []
    else:
        assert expected_outcome in lines[0]
        assert lines[-1] == f"To fix it, run: {expected_fix}"


def test_run_suggests_doctor_when_pytorch_aborts(snugfit_cli, tmp_path):
    env = {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb=512"}
    arguments = "run", sys.executable, "-c", "import torch"
    result = snugfit_cli(*arguments, env=env, expected_status=-signal.SIGABRT, cwd=tmp_path)
    assert result.stderr.endswith("`snugfit doctor` checks it.\n")

"""SNUGFIT=1 and snugfit.install(), and their error messages."""

import sys

import pytest

from snugfit import SnugfitError, _install

PRINT_BACKEND_SCRIPT = "import torch; print(torch.cuda.get_allocator_backend())"
TRY_INSTALL_SCRIPT = """
import snugfit, torch

def try_install():
    try:
        snugfit.install()
    except snugfit.SnugfitError as error:
        print(error)
    else:
        print(torch.cuda.get_allocator_backend())
"""


def test_importing_snugfit_does_not_import_pytorch(run_command):
    script = "import sys, snugfit.__main__; snugfit.mark_step(); print('torch' in sys.modules)"
    assert run_command(sys.executable, "-c", script, env={"SNUGFIT": "1"}).stdout == "False\n"


def test_enable_flag_ignores_case_whitespace_and_quotes(monkeypatch):
    def read_flag(text):
        monkeypatch.setenv("SNUGFIT", text)
        return _install.read_enable_flag()

    assert all(map(read_flag, ["1", "True", "ON", "yes", '"1"', "1\r", "' on '"]))
    assert not any(map(read_flag, ["0", "False", "off", "no", "", " "]))
    with pytest.raises(SnugfitError, match=r"SNUGFIT='limit:6G' is neither.*SNUGFIT_CONF"):
        read_flag("limit:6G")


def test_enable_flag_installs_at_import_without_a_gpu(run_command):
    result = run_command(sys.executable, "-c", PRINT_BACKEND_SCRIPT, env={"SNUGFIT": "yes"})
    assert (result.stdout, result.stderr) == ("snugfit\n", "")


def test_invalid_setting_exits_at_import(run_command):
    env = {"SNUGFIT": "1", "SNUGFIT_CONF": "limit:6"}
    result = run_command(sys.executable, "-c", PRINT_BACKEND_SCRIPT, env=env, expected_status=1)
    assert result.stderr.startswith("snugfit: SNUGFIT_CONF: limit: '6' needs a unit")


def test_install_reports_each_failure_and_can_be_retried(simulate):
    attempts = """
import os
from unittest.mock import patch

with patch("torch.version.cuda", None):
    try_install()
newer = snugfit._pytorch.find_installed()._replace(version="2.99.0+cu130")
with patch("snugfit._pytorch.find_installed", lambda: newer):
    try_install()
with patch.dict(os.environ, SNUGFIT_CONF="moves:lazy"):
    try_install()
try_install()
torch.empty(1, device="cuda")
try_install()
"""
    lines = simulate(TRY_INSTALL_SCRIPT + attempts, simulator_only=True).stdout.splitlines()
    no_cuda_error, version_error, setting_error, *backends = lines
    assert "built without CUDA" in no_cuda_error
    assert "but this is PyTorch 2.99.0" in version_error
    assert "moves: 'lazy'" in setting_error
    assert backends == ["snugfit", "snugfit"]


def test_install_fails_after_cuda_initialization(simulate):
    result = simulate(
        TRY_INSTALL_SCRIPT + "torch.empty(1, device='cuda'); try_install()", simulator_only=True
    )
    assert "too late" in result.stdout


def test_keeps_cuda_malloc_async_and_warns_once(simulate):
    env = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    result = simulate(TRY_INSTALL_SCRIPT + "try_install()", env=env)
    assert result.stdout == "cudaMallocAsync\n"
    assert result.stderr.count("disabled, since") == 1

"""Runs functions under real PyTorch on the simulator, each with its own device and settings."""

import functools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from snugfit import _native

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def run_on_gpu():
    """run_on_gpu(function, *arguments, capacity_mib=N, conf="") returns the function's result.

    `expected_output` has the prefix of each line that it must print. By default it is empty.
    """
    environment = os.environ | {
        "LD_PRELOAD": str(_native.get_simulator_library()),
        "SNUGFIT_SIM_QUIET": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    }
    command = [sys.executable, Path(__file__).with_name("fork_server.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def run(
        function,
        *arguments,
        capacity_mib,
        others_mib=0,
        context_mib=0,
        gpu_count=1,
        conf="",
        env=None,
        expected_output=(),
    ):
        variables = {
            "SNUGFIT_SIM_CARD_BYTES": str(capacity_mib << 20),
            "SNUGFIT_SIM_OTHERS_BYTES": str(others_mib << 20),
            "SNUGFIT_SIM_CONTEXT_BYTES": str(context_mib << 20),
            "SNUGFIT_SIM_GPUS": str(gpu_count),
            "SNUGFIT_CONF": conf,
        }
        call = pickle.dumps(functools.partial(function, *arguments))
        pickle.dump((call, variables | (env or {})), server.stdin)
        server.stdin.flush()
        exit_status, result, output = pickle.load(server.stdout)
        text = output.decode(errors="replace")
        assert exit_status == 0, text
        lines = text.splitlines()
        assert len(lines) == len(expected_output) and all(
            map(str.startswith, lines, expected_output)
        ), text
        return pickle.loads(result)

    with subprocess.Popen(command, env=environment, **pipes) as server:
        yield run

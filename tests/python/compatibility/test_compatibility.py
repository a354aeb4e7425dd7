"""Runs each case in each of its modes on the simulator. PyTorch's allocator is the control."""

import os
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from torch_memory_saver.utils import get_binary_path_from_package

from compatibility import cases  # noqa: F401 (registers them)
from compatibility.registry import CASES
from snugfit import _native

CONCURRENT_RUNNERS = 4


def build_environment(mode, startup):
    libraries = [_native.get_simulator_library()]
    if mode == "preload":
        libraries.insert(0, _native.get_preload_library())
    if startup.preloads_memory_saver:  # First, where its configure_subprocess() puts it.
        libraries.insert(0, get_binary_path_from_package("torch_memory_saver_hook_mode_preload"))
    import_paths = [Path(__file__).parents[1], os.environ.get("PYTHONPATH")]
    return dict(startup.variables) | {
        "LD_PRELOAD": ":".join(map(str, libraries)),
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, import_paths))),
        "SNUGFIT": {"torch": "0", "plugin": "1"}.get(mode, ""),
        "SNUGFIT_SIM_QUIET": "1",
    }


@pytest.fixture(scope="module")
def runners(request, run_command, tmp_path_factory):
    """Starts the selected cases. Maps (mode, startup) to (future, output_directory)."""
    groups = defaultdict(list)
    for item in request.session.items:
        if item.path == request.path:
            name, mode = item.callspec.params["name"], item.callspec.params["mode"]
            groups[mode, CASES[name].startup].append(name)

    def start_runner(mode, startup, names):
        output_directory = tmp_path_factory.mktemp(mode)
        command = sys.executable, "-m", "compatibility.runner", output_directory, mode, *names
        future = executor.submit(run_command, *command, env=build_environment(mode, startup))
        return future, output_directory

    with ThreadPoolExecutor(CONCURRENT_RUNNERS) as executor:
        yield {key: start_runner(*key, names) for key, names in groups.items()}


@pytest.mark.parametrize(
    ("name", "mode"), [(name, mode) for name, case in CASES.items() for mode in case.modes]
)
def test_program_runs(runners, name, mode):
    future, output_directory = runners[mode, CASES[name].startup]
    future.result()
    if status := int((output_directory / f"{name}.status").read_text()):
        log = (output_directory / f"{name}.log").read_text(errors="replace")
        pytest.fail(f"exit status {status}, expected 0:\n{log}", pytrace=False)

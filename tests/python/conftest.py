"""Fixtures that run the real `snugfit` command, and real PyTorch on the simulator."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from snugfit import _native, _pytorch

TIMEOUT_SECONDS = 300


@pytest.fixture(scope="session", autouse=True)
def _unset_allocator_variables():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SNUGFIT", "SNUGFIT_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"):
            patch.delenv(name, raising=False)
        yield


class CommandResult(subprocess.CompletedProcess):
    @property
    def json(self):
        """The last line of standard output, parsed."""
        return json.loads(self.stdout.splitlines()[-1])


@pytest.fixture(scope="session")
def run_command():
    """run_command(*arguments, env={}, expected_status=0). None accepts any exit status."""

    def run(*arguments, env=None, expected_status=0, **options):
        process = subprocess.run(
            [str(argument) for argument in arguments],
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            **options,
        )
        assert expected_status in (None, process.returncode), f"{process.stdout}\n{process.stderr}"
        return CommandResult(process.args, process.returncode, process.stdout, process.stderr)

    return run


@pytest.fixture(scope="session")
def snugfit_cli(run_command):
    """snugfit_cli("run", ...), with the keywords of run_command."""
    return lambda *arguments, **options: run_command(
        sys.executable, "-m", "snugfit", *arguments, **options
    )


@pytest.fixture(scope="session")
def simulate(snugfit_cli, tmp_path_factory):
    """simulate(source, *flags, capacity="8G") runs a script under `snugfit run --simulate`.

    With simulator_only=True the script gets only the simulated GPU, without snugfit.
    Other keywords are those of run_command.
    """

    def run(source, *flags, capacity="8G", simulator_only=False, env=None, **options):
        script = tmp_path_factory.mktemp("script") / "script.py"
        script.write_text(textwrap.dedent(source))
        assignments = [f"{name}={value}" for name, value in (env or {}).items()]
        unset_snugfit = ["env", "-u", "SNUGFIT", "-u", "SNUGFIT_RUN", *assignments]
        prefix = unset_snugfit if simulator_only else []
        flags += ("--allocator", "torch") if simulator_only else ()  # Omits the preload library.
        arguments = ["run", "--simulate", capacity, *flags, "--", *prefix, sys.executable, script]
        return snugfit_cli(*arguments, env=None if simulator_only else env, **options)

    return run


@pytest.fixture(scope="session")
def build_dir():
    return _native.get_core_library().parents[1]


@pytest.fixture(scope="session")
def cuda_includes(build_dir):
    """Compiler flags for the CUDA headers that the build found."""
    cache = (build_dir / "CMakeCache.txt").read_text()
    return [
        f"-I{directory}" for directory in re.findall(r"SNUGFIT_CUDA_\w*INCLUDE:\w+=(.+)", cache)
    ]


@pytest.fixture(scope="session")
def libtorch_program(run_command, cuda_includes, tmp_path_factory):
    """A program, not linked to snugfit, that allocates 100 MiB and prints the allocator's name."""
    source = Path(__file__).parents[1] / "env/preload/programs/libtorch.cpp"
    program = tmp_path_factory.mktemp("libtorch") / "libtorch_program"
    torch_directory = _pytorch.find_installed().directory
    link_flags = [
        f"-L{torch_directory}/lib",
        f"-Wl,-rpath,{torch_directory}/lib,--no-as-needed,--allow-shlib-undefined",
    ]
    link_flags += ["-ltorch_cuda", "-ltorch_cpu", "-lc10_cuda", "-lc10"]
    run_command(
        "c++",
        "-std=c++23",
        f"-I{torch_directory}/include",
        *cuda_includes,
        source,
        "-o",
        program,
        *link_flags,
    )
    return program

"""Tests each installation method, from outside the checkout.

Compiling everything again takes minutes, so the wheel here is packaged from the current build.
SNUGFIT_TEST_FROM_SOURCE=1 installs from the checkout's git URL instead, which needs PyPI.
"""

import os
import shutil
import site
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from snugfit import _jit_build, _native, _pytorch

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs" / "examples"
CLEARED_VARIABLES = {"PYTHONPATH": "", "SNUGFIT_BUILD_DIR": ""}
SIMULATE_ARGUMENTS = ("run", "--simulate", "4G")

# Replaces the project's CMakeLists.txt, and installs the existing build's outputs.
INSTALL_ONLY_CMAKELISTS = """
cmake_minimum_required(VERSION 4.4)
project(packed NONE)
install(CODE [[include("{build_dir}/cmake_install.cmake")]] ALL_COMPONENTS)
"""


@pytest.fixture(scope="module")
def requirement(run_command, build_dir, tmp_path_factory):
    """The argument for `pip install`."""
    if os.environ.get("SNUGFIT_TEST_FROM_SOURCE") == "1":
        return f"git+{ROOT.as_uri()}"
    directory = tmp_path_factory.mktemp("wheel")
    (directory / "CMakeLists.txt").write_text(INSTALL_ONLY_CMAKELISTS.format(build_dir=build_dir))
    options = ["--no-build-isolation", f"--config-settings=cmake.source-dir={directory}"]
    run_command(sys.executable, "-m", "pip", "wheel", *options, "--wheel-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


class VirtualEnvironment:
    """A new virtual environment, with the test environment's packages except snugfit."""

    def __init__(self, directory, run_command, requirement):
        self.directory, self._run_command = directory, run_command
        self.cache = directory / "cache"
        venv.create(directory, symlinks=True)
        (packages,) = directory.glob("lib/*/site-packages")
        self.native = packages / "snugfit" / "native"
        (directory / "shared_packages").mkdir()
        for entry in Path(site.getsitepackages()[0]).iterdir():
            if "snugfit" not in entry.name:
                (directory / "shared_packages" / entry.name).symlink_to(entry)
        (packages / "shared_packages.pth").write_text(str(directory / "shared_packages"))
        self.run("python", "-m", "pip", "install", "--disable-pip-version-check", requirement)

    def run(self, program, *arguments, env=None, **options):
        variables = CLEARED_VARIABLES | {"XDG_CACHE_HOME": str(self.cache)} | (env or {})
        command = self.directory / "bin" / program, *arguments
        return self._run_command(*command, env=variables, cwd=self.directory, **options)

    def simulate(self, *arguments, **options):
        return self.run("snugfit", *SIMULATE_ARGUMENTS, *arguments, **options)

    def train(self, *flags, **options):
        return self.simulate(
            *flags, self.directory / "bin/python", EXAMPLES / "train.py", **options
        )


@pytest.fixture(scope="module")
def installed(run_command, requirement, tmp_path_factory):
    return VirtualEnvironment(tmp_path_factory.mktemp("environment"), run_command, requirement)


def test_installed_package_trains_records_and_replays_without_building(installed):
    process = installed.train("--record", "trace.csv")
    assert process.stdout.startswith("allocator: snugfit\n")
    assert "expandable" in installed.run("snugfit", "replay", "trace.csv").stdout
    assert installed.run("snugfit", "path").stdout.startswith(str(installed.native))
    assert installed.run("snugfit", "--version").stdout.startswith("snugfit 0.")
    assert not installed.cache.exists()


@pytest.fixture
def upgraded(installed):
    """Emulates a PyTorch upgrade: the adapter for the old version must not be loaded."""
    files = [
        installed.native / part
        for part in (_jit_build.VERSION_FILE, _jit_build.ADAPTER.output_path)
    ]
    saved_contents = [file.read_bytes() for file in files]
    for file in files:
        file.write_text("2.10.0+cu128\n")
    yield installed
    for file, content in zip(files, saved_contents, strict=True):
        file.write_bytes(content)


def test_failed_rebuild_after_upgrade_reports_remedy(upgraded):
    def get_build_error(**env):
        env["XDG_CACHE_HOME"] = env.get("XDG_CACHE_HOME", str(upgraded.directory / "failures"))
        arguments = "snugfit", "path", "--libtorch", _pytorch.find_installed().directory
        return upgraded.run(*arguments, env=env, expected_status=2).stderr

    assert "run: pip install cmake" in get_build_error(PATH="")
    assert "apt-get install g++" in get_build_error(CXX="no-such-compiler")
    assert "pip install torch==2.10.0\n" in get_build_error(
        CXXFLAGS="-DCUDAAllocator=1 -Wfatal-errors"
    )
    assert "Set XDG_CACHE_HOME" in get_build_error(
        XDG_CACHE_HOME=str(upgraded.directory / "pyvenv.cfg")
    )


def test_ranks_share_one_rebuild_after_upgrade(upgraded, libtorch_program):
    torch_directory = _pytorch.find_installed().directory
    stale_run = upgraded.simulate(libtorch_program)
    assert stale_run.stdout == "native\n"
    assert f"snugfit run --libtorch '{torch_directory}'" in stale_run.stderr

    with ThreadPoolExecutor() as executor:
        python_futures = [executor.submit(upgraded.train) for _ in range(2)]
        libtorch_futures = [
            executor.submit(upgraded.simulate, "--libtorch", torch_directory, libtorch_program)
            for _ in range(6)
        ]
    ranks = [rank.result() for rank in python_futures + libtorch_futures]
    assert all("snugfit\n" in rank.stdout for rank in ranks)
    assert sum(rank.stderr.count("building the plugin") for rank in ranks) == 1


@pytest.fixture(scope="module")
def build_example(run_command, build_dir, tmp_path_factory):
    """Builds against a `cmake --install` prefix that was relocated afterwards."""
    directory = tmp_path_factory.mktemp("cmake")
    run_command("cmake", "--install", build_dir, "--prefix", directory / "first")
    prefix = (directory / "first").rename(directory / "prefix")

    def build(name):
        source = shutil.copytree(EXAMPLES / name, directory / name)
        torch_directory = _pytorch.find_installed().directory
        search_options = [
            f"-DCMAKE_PREFIX_PATH={prefix};{torch_directory}",
            # The linker would take the toolkit's NCCL, which may be older than PyTorch's.
            f"-DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,{torch_directory.parent}/nvidia/nccl/lib",
        ]
        env = {"TORCH_CUDA_ARCH_LIST": "8.0"}  # Otherwise CMake queries the GPU.
        run_command(
            "cmake", "-GNinja", "-S", source, "-B", source / "build", *search_options, env=env
        )
        run_command("cmake", "--build", source / "build")
        return source / "build" / f"{name}_example"

    return build


def make_simulator_variables():
    return {"LD_PRELOAD": str(_native.get_simulator_library())}


def test_c_example_builds_and_runs(build_example, run_command):
    program = build_example("c")
    assert "most allocated: 64 MiB" in run_command(program, env=make_simulator_variables()).stdout
    limited_variables = make_simulator_variables() | {"SNUGFIT_CONF": "limit:32MiB"}
    assert "out of memory" in run_command(program, env=limited_variables, expected_status=1).stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="find_package(Torch) needs nvcc")
def test_libtorch_example_builds_and_runs(build_example, run_command):
    program = build_example("libtorch")
    assert run_command(program, env=make_simulator_variables()).stdout == "allocator: snugfit\n"

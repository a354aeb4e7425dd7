"""Bundles snugfit's libraries for a machine that cannot build them, and locates them there."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import tomllib

from bench import allocators, paths
from bench.gpu_check import step

_BUILD_DIRECTORY = paths.ROOT / "build"
_BUNDLE_DIRECTORY = _BUILD_DIRECTORY / "gpu-bundle"
_BUILD_TIMEOUT_S = 180
_TARGETS = ("snugfit_torch", "snugfit_preload", "snugfit_recorder", "snugfit_simulator")
_BUILD_FAILURE_HINT = """\
snugfit's libraries were not found, and the build failed (see CMake's message above).
On a machine with network access, run `bench/gpu_check.sh --prepare`. Then copy build/gpu-bundle
to the same path in this checkout, and run this again."""


def _is_built(directory: Path) -> bool:
    return (directory / "lib" / "libsnugfit_torch.so").exists()


def _get_configured_build_directory() -> Path | None:
    if not (configured_path := os.environ.get("SNUGFIT_BUILD_DIR")):
        return None
    if not _is_built(Path(configured_path)):
        raise SystemExit(f"SNUGFIT_BUILD_DIR={configured_path} has no lib/libsnugfit_torch.so")
    return Path(configured_path).resolve()


def _hash_sources() -> str:
    digest = hashlib.sha256()
    for directory in ("allocator", "env", "torch_plugin"):
        for file in sorted((paths.ROOT / directory).rglob("*")):
            if file.suffix in (".cpp", ".h", ".c"):
                digest.update(file.read_bytes())
    return digest.hexdigest()


def prepare_bundle(torch_version: str | None) -> None:
    """Builds the bundle for PyTorch `torch_version`, or for the PyTorch of .venv."""
    if torch_version or (source := _get_configured_build_directory()) is None:
        source = _BUILD_DIRECTORY / f"torch-{torch_version}" if torch_version else _BUILD_DIRECTORY
        variables = os.environ | {"SNUGFIT_TORCH": torch_version or ""}
        if subprocess.run([paths.ROOT / "env" / "setup.sh", *_TARGETS], env=variables).returncode:
            raise SystemExit("the build failed")
    if source == _BUNDLE_DIRECTORY:
        raise SystemExit("SNUGFIT_BUILD_DIR names the bundle itself; unset it")
    shutil.rmtree(_BUNDLE_DIRECTORY, ignore_errors=True)
    shutil.copytree(source / "lib", _BUNDLE_DIRECTORY / "lib")
    (_BUNDLE_DIRECTORY / "sources.sha256").write_text(_hash_sources())
    bundle_mib = sum(file.stat().st_size for file in _BUNDLE_DIRECTORY.rglob("*")) / 2**20
    print(f"Copy the checkout with build/gpu-bundle ({bundle_mib:.1f} MiB) to the GPU machine.")


def find_build_directory() -> Path:
    if configured_directory := _get_configured_build_directory():
        return configured_directory
    if _is_built(_BUILD_DIRECTORY):
        return _BUILD_DIRECTORY
    if not _is_built(_BUNDLE_DIRECTORY):
        return _build_locally()
    if (_BUNDLE_DIRECTORY / "sources.sha256").read_text() != _hash_sources():
        print("warning: the bundle was built from different sources; run --prepare again.")
    return _BUNDLE_DIRECTORY


def _build_locally() -> Path:
    directory = _BUILD_DIRECTORY / "gpu-build"
    options = ["-DSNUGFIT_TESTS=OFF", f"-DSNUGFIT_PYTHON={sys.executable}", "--log-level=WARNING"]
    try:
        subprocess.run(["cmake", "-S", str(paths.ROOT), "-B", str(directory), *options], check=True)
        build = ["cmake", "--build", str(directory), f"-j{os.cpu_count()}"]
        subprocess.run(build, check=True, timeout=_BUILD_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise SystemExit("the build timed out; run this again to resume it") from None
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"{error}\n{_BUILD_FAILURE_HINT}") from None
    if not _is_built(directory):
        raise SystemExit(f"{sys.executable} has no CUDA build of PyTorch; set SNUGFIT_PYTHON")
    return directory


def _declare_entry_points(directory: Path) -> None:
    """Writes package metadata to `directory`, so that SNUGFIT=1 works without `pip install`."""
    project = tomllib.loads((paths.ROOT / "pyproject.toml").read_text())["project"]
    metadata = directory / f"snugfit-{project['version']}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: snugfit\nVersion: {project['version']}\n")
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines) + "\n")


def make_environment(
    build_dir: Path, temporary_directory: Path, *, is_simulated: bool
) -> dict[str, str]:
    variables = allocators.make_environment(SNUGFIT_BUILD_DIR=str(build_dir))
    variables |= {
        step.SCRATCH_VARIABLE: str(temporary_directory),
        step.SIMULATED_VARIABLE: str(int(is_simulated)),
    }

    def prepend_path(name: str, entry: object) -> None:
        variables[name] = ":".join(filter(None, (str(entry), variables.get(name))))

    _declare_entry_points(temporary_directory)
    prepend_path("PYTHONPATH", temporary_directory)
    # Takes precedence over the RUNPATH entries of the build machine.
    prepend_path("LD_LIBRARY_PATH", build_dir / "lib")
    if is_simulated:
        prepend_path("LD_LIBRARY_PATH", build_dir / "lib" / "simulator")
        prepend_path("LD_PRELOAD", "libcuda.so.1")
        variables["SNUGFIT_SIM_QUIET"] = "1"
    return variables

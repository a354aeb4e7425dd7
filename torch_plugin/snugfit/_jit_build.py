"""Builds the targets that depend on PyTorch's ABI, if the prebuilt ones are for another version."""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from snugfit._errors import SnugfitError, print_message
from snugfit._pytorch import PyTorch


class BuildTarget(NamedTuple):
    name: str
    source_directory: str
    output_path: str


ADAPTER = BuildTarget("plugin", "torch_plugin/adapter", "lib/libsnugfit_torch.so")
RECORDER = BuildTarget("recorder", "torch_plugin/recorder", "lib/libsnugfit_recorder.so")
REPLAYER = BuildTarget("replayer", "torch_plugin/replay", "bin/snugfit_replay")
VERSION_FILE = "lib/snugfit_torch_version.txt"

# The preload library installs the plugin in its own directory, so each build links to these.
_SYMLINKED_LIBRARIES = ("libsnugfit.so", "libsnugfit_preload.so", "libsnugfit_preload_service.so")
_CMAKE_ERROR_PATTERN = re.compile(r"^CMake Error.*\n((?:\n?  .*\n)+)", re.MULTILINE)


class BuildCache:
    """The targets built for one PyTorch and one snugfit installation, in a build tree's layout."""

    def __init__(
        self, install_directory: Path, prebuilt_version: str | None, pytorch: PyTorch
    ) -> None:
        self._install_directory = install_directory
        self._prebuilt_version = prebuilt_version
        self._pytorch = pytorch
        self._source_directory = install_directory / "share" / "snugfit" / "source"
        # A checkout's sources cannot be used: they may have changed since its core was built.
        if not self._source_directory.is_dir():
            built_for = f"PyTorch {prebuilt_version}" if prebuilt_version else "no PyTorch"
            raise SnugfitError(
                f"{install_directory} was built for {built_for}, but this is PyTorch "
                f"{pytorch.version}. In the checkout, run env/setup.sh for its own .venv, or "
                "`pip install .` for any other PyTorch."
            )
        cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self.directory = Path(
            cache_home, "snugfit", f"{pytorch.version}-{self._compute_digest()}"
        ).absolute()

    def _compute_digest(self) -> str:
        digest = hashlib.sha256(
            os.fsencode(f"{self._install_directory}\0{self._pytorch.directory}")
        )
        for file in (
            self._install_directory / "lib" / "libsnugfit.so",
            *sorted(self._source_directory.rglob("*")),
        ):
            if file.is_file():
                digest.update(file.read_bytes())
        return digest.hexdigest()[:16]

    def get_or_build(self, target: BuildTarget) -> Path:
        """Returns the target's output path. If ranks start concurrently, only one builds it."""
        file = self.directory / target.output_path
        if file.exists():
            return file
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with open(self.directory / "lock", "w") as lock:
                # Without file locking, each rank builds, and the outputs are equivalent.
                with contextlib.suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_EX)
                if not file.exists():
                    self._build(target)
        except OSError as error:
            raise SnugfitError(
                f"cannot build the {target.name} in {self.directory}: {error.strerror}. "
                "Set XDG_CACHE_HOME to a writable directory."
            ) from error
        return file

    def _build(self, target: BuildTarget) -> None:
        cmake = shutil.which("cmake", path=sysconfig.get_path("scripts")) or shutil.which("cmake")
        description = f"the {target.name} for PyTorch {self._pytorch.version}"
        if cmake is None:
            raise SnugfitError(
                f"building {description} needs CMake. To fix it, run: pip install cmake"
            )
        print_message(f"building {description}, once. It is cached in {self.directory}")
        with tempfile.TemporaryDirectory(prefix="build-", dir=self.directory) as build_directory:
            options = [
                f"-DSNUGFIT_PREBUILT={self._install_directory}",
                f"-DSNUGFIT_TORCH_DIR={self._pytorch.directory}",
                f"-DSNUGFIT_PART={target.source_directory}",
            ]
            self._run_cmake(
                [cmake, "-S", str(self._source_directory), "-B", build_directory, *options],
                description,
            )
            self._run_cmake([cmake, "--build", build_directory, "--parallel", "2"], description)
            if target is ADAPTER:
                for name in _SYMLINKED_LIBRARIES:
                    Path(build_directory, name).symlink_to(self._install_directory / "lib" / name)
                    Path(build_directory, name).replace(self.directory / "lib" / name)
                Path(build_directory, VERSION_FILE).replace(self.directory / VERSION_FILE)
            # Last, and atomically, because readers take no lock.
            Path(build_directory, target.output_path).replace(self.directory / target.output_path)

    def _run_cmake(self, command: list[str], description: str) -> None:
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        result = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if result.returncode != 0:
            log_path = self.directory / "failed.log"
            log_path.write_text(result.stdout)
            hint = self._get_failure_hint(result.stdout)
            raise SnugfitError(f"cannot build {description} (see {log_path}). {hint}")

    def _get_failure_hint(self, output: str) -> str:
        if re.search("CMAKE_(C_COMPILER|CXX_COMPILER|MAKE_PROGRAM)", output):
            return "It needs a compiler. On Debian or Ubuntu, run: sudo apt-get install g++ make"
        if cmake_error := _CMAKE_ERROR_PATTERN.search(output):
            return " ".join(cmake_error[1].split())
        hint = "This snugfit may be too old for it: install a newer one"
        if self._prebuilt_version:
            hint += f", or run: pip install torch=={self._prebuilt_version.partition('+')[0]}"
        return hint

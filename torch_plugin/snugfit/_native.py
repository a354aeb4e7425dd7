"""Finds, loads and calls the native binaries. A wheel has the layout of a CMake build tree."""

import ctypes
import functools
import json
import os
from pathlib import Path
from typing import Any

from snugfit import _jit_build, _pytorch
from snugfit._errors import SnugfitError


def _get_root_directory() -> Path:
    if build_directory := os.environ.get("SNUGFIT_BUILD_DIR"):
        return Path(build_directory).resolve()
    package = Path(__file__).resolve().parent
    is_in_checkout = package.parent.name == "torch_plugin"
    return package.parents[1] / "build" if is_in_checkout else package / "native"


def find_artifact(relative_path: str) -> Path:
    """Returns the compiled file at `relative_path`, such as "lib/libsnugfit.so"."""
    path = _get_root_directory() / relative_path
    if not path.exists():
        raise SnugfitError(
            f"{path} is missing. In a checkout, run env/setup.sh; otherwise reinstall snugfit."
        )
    return path


def _get_pytorch_target(
    target: _jit_build.BuildTarget, pytorch: _pytorch.PyTorch | None = None
) -> Path:
    """A target that depends on PyTorch's ABI, by default for the PyTorch of this environment."""
    pytorch = pytorch or _pytorch.find_installed()
    if read_prebuilt_version() == pytorch.version:
        return find_artifact(target.output_path)
    return _create_build_cache(pytorch).get_or_build(target)


def read_prebuilt_version() -> str | None:
    # Read from a file, because merely loading an adapter for another ABI can crash.
    file = _get_root_directory() / _jit_build.VERSION_FILE
    return file.read_text().strip() if file.exists() else None


def _create_build_cache(pytorch: _pytorch.PyTorch) -> _jit_build.BuildCache:
    get_core_library()  # Raises if nothing has been built.
    return _jit_build.BuildCache(_get_root_directory(), read_prebuilt_version(), pytorch)


def get_core_library() -> Path:
    return find_artifact("lib/libsnugfit.so")


def get_preload_library(libtorch: _pytorch.PyTorch | None = None) -> Path:
    """It installs the plugin in its own directory, unless the Python package has installed one."""
    if libtorch is None or read_prebuilt_version() == libtorch.version:
        return find_artifact("lib/libsnugfit_preload.so")
    return _get_pytorch_target(_jit_build.ADAPTER, libtorch).with_name("libsnugfit_preload.so")


def get_adapter_library() -> Path:
    return _get_pytorch_target(_jit_build.ADAPTER)


def get_recorder_library() -> Path:
    return _get_pytorch_target(_jit_build.RECORDER)


def get_simulator_library() -> Path:
    return find_artifact("lib/simulator/libcuda.so.1")


def get_replay_program() -> Path:
    get_adapter_library()  # The program loads it.
    return _get_pytorch_target(_jit_build.REPLAYER)


def load_library(library: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise SnugfitError(f"cannot load {library.name}: {error}") from error


@functools.cache
def load_core_library() -> ctypes.CDLL:
    return load_library(get_core_library())


def call_json_function(name: str, *arguments: object) -> Any:
    """Calls a function of the core library that returns JSON. See env/api/json_call.h."""
    result = json.loads(_call_string_function(load_core_library(), name, *arguments))
    if isinstance(result, dict) and "error" in result:
        raise SnugfitError(result["error"])
    return result


def call_for_error_message(library: ctypes.CDLL, name: str, *arguments: object) -> str:
    """Calls a function that returns null or an error, as the public snugfit_torch_install does.

    Returns the empty string on success.
    """
    return _call_string_function(library, name, *arguments).decode(errors="replace")


def _call_string_function(library: ctypes.CDLL, name: str, *arguments: object) -> bytes:
    function = library[name]
    function.restype = ctypes.c_char_p
    return function(*arguments) or b""

"""Helpers for the steps that test the preload library."""

import os
from importlib.util import find_spec

from bench.gpu_check import step
from snugfit import _native

LIMIT_MIB = 2048


def get_libraries(*, with_snugfit: bool) -> list[str]:
    """The entries of a child's LD_PRELOAD."""
    inherited = [os.environ["LD_PRELOAD"]] if "LD_PRELOAD" in os.environ else []
    return [str(_native.get_preload_library()), *inherited] if with_snugfit else inherited


def make_variables() -> dict[str, str]:
    """Environment variables that give a child the preload library and a limit of LIMIT_MIB."""
    libraries = ":".join(get_libraries(with_snugfit=True))
    return {"LD_PRELOAD": libraries, "SNUGFIT_CONF": f"limit:{LIMIT_MIB}MiB"}


def skip_unless_usable(package: str) -> None:
    if find_spec(package) is None:
        step.skip(f"{package} is not installed")
    if step.SIMULATED:
        step.skip(
            f"{package} links the CUDA runtime statically, which the simulator does not support"
        )

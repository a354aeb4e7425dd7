"""Declares the cases. A case is a function that fails by raising, or by aborting the simulator."""

from collections.abc import Callable
from typing import NamedTuple

# "torch" is the control, "plugin" is SNUGFIT=1 alone, and "preload" is the preload library.
# In a fourth mode, "manual", only the simulator is loaded and the case calls install().
ALL_MODES = ("torch", "plugin", "preload")
SNUGFIT_MODES = ("plugin", "preload")


class Startup(NamedTuple):
    """What a process must have before it imports PyTorch. Equal values share one import."""

    variables: tuple[tuple[str, str], ...]
    preloads_memory_saver: bool


class Case(NamedTuple):
    function: Callable[[], None]
    modes: tuple[str, ...]
    startup: Startup
    capacity_mib: int
    gpu_count: int
    sleeps: bool  # If set, the case runs concurrently with the cases after it.


CASES: dict[str, Case] = {}


def register_case(
    *,
    modes=ALL_MODES,
    capacity_mib=8192,
    gpu_count=1,
    sleeps=False,
    preloads_memory_saver=False,
    **variables,
):
    def register(function):
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        startup = Startup(tuple(variables.items()), preloads_memory_saver)
        CASES[name] = Case(function, modes, startup, capacity_mib, gpu_count, sleeps)
        return function

    return register

"""Runs checks under PyTorch's allocator, as the control, and under both modes of snugfit."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from bench.gpu_check import preload, step

ALL_MODES = ("torch", "plugin", "preload")

# Maps each claim to whether it is true. None means that the simulator cannot evaluate it.
Claims = dict[str, bool | None]


class Check(NamedTuple):
    function: Callable[[], Claims]  # A top-level function, called in a fresh process.
    modes: Sequence[str] = ALL_MODES
    variables: dict[str, str] | None = None
    first_library: str = ""  # Precedes every other library in LD_PRELOAD.


def skip_on_simulator(is_true: bool) -> bool | None:
    """Returns None on the simulator. For a claim that depends on kernel output."""
    return None if step.SIMULATED else is_true


def _run_check(check: Check, mode: str) -> Claims:
    libraries = [check.first_library, *preload.get_libraries(with_snugfit=mode == "preload")]
    variables = {"LD_PRELOAD": ":".join(filter(None, libraries)), **(check.variables or {})}
    allocator = "torch" if mode == "torch" else "snugfit"
    try:
        return dict(step.under(allocator, check.function, **variables))
    except ChildProcessError as error:
        return {f"the process exits with status 0 ({error})": False}


def run_checks(checks: dict[str, Check]) -> None:
    """Runs every check in each of its modes concurrently. Fails the step if any claim is false."""
    runs = {f"{name} [{m}]": (check, m) for name, check in checks.items() for m in check.modes}
    false_claims = []
    with ThreadPoolExecutor(3 if step.SIMULATED else len(runs)) as executor:
        futures = {label: executor.submit(_run_check, *run) for label, run in runs.items()}
        for label, future in futures.items():
            claims = future.result()
            step.note(label, claims)
            false_claims += [f"{label}: {text}" for text, value in claims.items() if value is False]
    step.require(not false_claims, "; ".join(false_claims))

"""The API for steps: recording results, and running code under a given allocator."""

import inspect
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from bench import allocators
from snugfit import _native

FINDINGS_VARIABLE = "SNUGFIT_CHECK_FINDINGS"
SCRATCH_VARIABLE = "SNUGFIT_CHECK_SCRATCH"
SIMULATED_VARIABLE = "SNUGFIT_CHECK_SIMULATED"
SKIPPED_STATUS = 77

SIMULATED = os.environ.get(SIMULATED_VARIABLE) == "1"


def scratch() -> Path:
    """Returns a temporary directory that all steps share. It is removed when the check ends."""
    return Path(os.environ[SCRATCH_VARIABLE])


def note(name: str, value: object) -> None:
    """Adds a finding to the results. It is kept even if the step then crashes or hangs."""
    with open(os.environ[FINDINGS_VARIABLE], "a") as findings:
        findings.write(json.dumps([name, value]) + "\n")


def require(condition: object, claim: str) -> None:
    """Fails the step unless `condition` is true."""
    if not condition:
        raise SystemExit(f"  check failed: {claim}")


def skip(reason: str) -> NoReturn:
    """Ends the step as neither passed nor failed."""
    note("skipped", reason)
    raise SystemExit(SKIPPED_STATUS)


def require_computed(condition: object, claim: str) -> None:
    """Like require, for a claim about kernel output. It is not evaluated on the simulator."""
    note(claim, "not evaluated: the simulator runs no kernels" if SIMULATED else bool(condition))
    require(SIMULATED or condition, claim)


def under(
    allocator: str, function: Callable[..., Any], *arguments: object, **variables: str
) -> Any:
    """Calls a top-level function in a fresh process. Arguments and result are passed as JSON.

    `allocator` is one of bench.allocators.ALL, and `variables` are added to the environment.
    """
    with tempfile.NamedTemporaryFile("r") as result_file:
        call_arguments = [
            inspect.getfile(function),
            function.__name__,
            json.dumps(arguments),
            result_file.name,
        ]
        status = subprocess.run(
            [sys.executable, "-m", "bench.gpu_check.call", *call_arguments],
            env=allocators.make_environment(allocator, **variables),
        ).returncode
        if status != 0:
            raise ChildProcessError(f"{function.__name__} under {allocator}: status {status}")
        return json.load(result_file)


def snugfit_summary() -> dict[str, Any]:
    """Returns snugfit's cumulative statistics for the first device that this process used."""
    devices = _native.call_json_function("snugfit_summary_json")
    require(devices, "this process allocated through snugfit")
    return dict(devices[0])

"""Finds the steps, and runs each in its own process, so that a failure does not stop the others."""

import ast
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from bench import paths
from bench.gpu_check.step import FINDINGS_VARIABLE, SKIPPED_STATUS

_DEFAULT_TIMEOUT_S = 30
_MAX_OUTPUT_BYTES = 4000


class Step(NamedTuple):
    name: str
    question: str
    timeout_s: float
    file: Path


def discover_steps(directory: Path) -> dict[str, Step]:
    return {file.stem: _parse_step(file) for file in sorted(directory.glob("[!_]*.py"))}


def _parse_step(file: Path) -> Step:
    """Parses `file` without executing it. A file with a syntax error fails when its step runs."""
    question, timeout_s = "", _DEFAULT_TIMEOUT_S
    with contextlib.suppress(SyntaxError, ValueError):
        module = ast.parse(file.read_text())
        question = (ast.get_docstring(module) or "").partition("\n")[0]
        for node in module.body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "LIMIT_S":
                timeout_s = ast.literal_eval(node.value)
    return Step(file.stem, question, timeout_s, file)


def run_step(step: Step, environment: dict[str, str], timeout_s: float) -> dict[str, Any]:
    start_time = time.monotonic()
    with tempfile.NamedTemporaryFile("r") as findings, tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "bench.gpu_check.call", str(step.file), "main"],
            cwd=paths.ROOT,
            env=environment | {FINDINGS_VARIABLE: findings.name},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            exit_status = process.wait(timeout_s)
            status = {0: "passed", SKIPPED_STATUS: "skipped"}.get(
                exit_status, f"failed with status {exit_status}"
            )
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            # No wait() follows: a process blocked in the driver may never exit.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        outcome = {
            "question": step.question,
            "status": status,
            "seconds": round(time.monotonic() - start_time, 1),
            "findings": dict(json.loads(line) for line in findings if line.endswith("\n")),
        }
        if status != "passed":
            output.seek(0)
            outcome["output"] = output.read()[-_MAX_OUTPUT_BYTES:].decode(errors="replace")
    return outcome


def describe_device(environment: dict[str, str]) -> dict[str, Any]:
    """Raises SystemExit if there is no usable GPU."""
    file = Path(__file__).with_name("machine.py")
    outcome = run_step(_parse_step(file), environment, _DEFAULT_TIMEOUT_S)
    if outcome["status"] != "passed":
        reason = outcome["output"].strip().rpartition("\n")[2] or outcome["status"]
        raise SystemExit(f"no usable GPU ({reason}). To use the simulator, add --simulate.")
    return dict(outcome["findings"])

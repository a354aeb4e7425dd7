"""Imports PyTorch once, and runs each named case in a fork that has not yet initialized CUDA.

Usage: python -m compatibility.runner OUTPUT_DIRECTORY MODE CASE...
Writes each case's output to CASE.log, and its exit status to CASE.status.
"""

import os
import signal
import sys
import traceback
from pathlib import Path

from compatibility import cases  # noqa: F401 (registers them)
from compatibility.registry import CASES, SNUGFIT_MODES
from compatibility.support import MIB, is_snugfit_active

TIMEOUT_SECONDS = 120


def start_case(name, mode, output_directory):
    """Returns the child's process id."""
    if process_id := os.fork():
        return process_id
    try:
        signal.alarm(TIMEOUT_SECONDS)
        with open(output_directory / f"{name}.log", "w") as log:
            for descriptor in 1, 2:
                os.dup2(log.fileno(), descriptor)
        case = CASES[name]
        os.environ["SNUGFIT_SIM_CARD_BYTES"] = str(case.capacity_mib * MIB)
        os.environ["SNUGFIT_SIM_GPUS"] = str(case.gpu_count)
        case.function()
        if mode != "manual":
            assert is_snugfit_active() == (mode in SNUGFIT_MODES), f"wrong allocator for {mode=}"
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main(output_directory, mode, *names):
    output_directory = Path(output_directory)

    def wait_for_case(name, process_id):
        status = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        (output_directory / f"{name}.status").write_text(str(status))

    sleeping = {
        name: start_case(name, mode, output_directory) for name in names if CASES[name].sleeps
    }
    for name in names:
        if name not in sleeping:
            wait_for_case(name, start_case(name, mode, output_directory))
    for name, process_id in sleeping.items():
        wait_for_case(name, process_id)


if __name__ == "__main__":
    main(*sys.argv[1:])

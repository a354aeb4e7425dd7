"""Writes a process's peak memory for the summary of `snugfit run`. See env/api/exit_summary.h."""

import functools
import json
import multiprocessing.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from snugfit import _native
from snugfit._backend import is_snugfit_active
from snugfit._errors import SnugfitError, print_message

_DeviceUsage = dict[str, Any]  # A row of snugfit_summary_json(), or a subset of its keys.


def _get_allocator_name() -> str:
    return "snugfit" if is_snugfit_active() else torch.cuda.get_allocator_backend()


class _PyTorchPeakTracker:
    """PyTorch's peaks over the lifetime of the process, across resets of its statistics."""

    def __init__(self) -> None:
        self._usage_by_device: dict[int, _DeviceUsage] = {}
        for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
            setattr(torch._C, name, self._wrap_reset(getattr(torch._C, name)))

    def _wrap_reset(self, reset: Callable[[int], None]) -> Callable[[int], None]:
        @functools.wraps(reset)
        def read_then_reset(device: int) -> None:
            self.read_usage()
            reset(device)

        return read_then_reset

    def read_usage(self) -> list[_DeviceUsage]:
        if torch.cuda.is_initialized() and _get_allocator_name() == "native":
            for device in range(torch.cuda.device_count()):
                statistics = torch.cuda.memory_stats_as_nested_dict(device)
                usage = self._usage_by_device.setdefault(device, {"device": device})
                for key, statistic in (
                    ("peak_live_bytes", "requested_bytes"),
                    ("peak_held_bytes", "reserved_bytes"),
                ):
                    usage[key] = max(usage.get(key, 0), statistics[statistic]["all"]["peak"])
        return list(self._usage_by_device.values())


def _read_snugfit_usage() -> list[_DeviceUsage]:
    devices: list[_DeviceUsage] = _native.call_json_function("snugfit_summary_json")
    return devices


def register_exit_summary(summary_directory: str) -> None:
    """Writes the summary file when CUDA is initialized, and again at exit."""
    read_usage = _read_snugfit_usage if is_snugfit_active() else _PyTorchPeakTracker().read_usage

    def write_summary(devices: list[_DeviceUsage] | None) -> None:
        program = Path(sys.argv[0]).name
        arguments = summary_directory, program, _get_allocator_name(), json.dumps(devices)
        try:
            _native.call_json_function(
                "snugfit_write_exit_summary_json", *map(os.fsencode, arguments)
            )
        except SnugfitError as error:
            if devices is not None:  # Only the write at exit reports a failure.
                print_message(f"process {os.getpid()} cannot write its exit summary: {error}")

    def on_cuda_initialized() -> None:
        write_summary(None)  # Remains if the process is killed.
        # Unlike atexit, this also runs in multiprocessing's workers, and never in their forks.
        multiprocessing.util.Finalize(None, lambda: write_summary(read_usage()), exitpriority=0)

    torch.cuda._lazy_call(on_cuda_initialized)

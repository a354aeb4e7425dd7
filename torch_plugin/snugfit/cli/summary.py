"""Reads the files described in env/api/exit_summary.h, and formats the summary of `snugfit run`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

_MIB = 1 << 20
_GIB = 1 << 30
_MIN_REPORTED_IDLE_MS = 30_000
_MEASURED_ALLOCATORS = {"snugfit": "snugfit", "native": "PyTorch's allocator"}
_SIMULATED_ESTIMATE_NOTE = (
    "the minimum GPU memory is an estimate. It excludes the CUDA context, cuDNN workspaces, "
    "and anything that depends on tensor values."
)
_MEASURED_ESTIMATE_NOTE = (
    "the minimum GPU memory is an estimate. It excludes other processes and the driver's own "
    "memory, and includes the CUDA context only where NVML lists this process."
)
_UPPER_BOUND_NOTE = (
    "  that is well above the live peak, so less may suffice: use --record, then "
    "`snugfit replay --fit`"
)


@dataclasses.dataclass
class _DeviceUsage:
    """The fields are named after the keys of snugfit_summary_json()."""

    device: int
    peak_live_bytes: int
    peak_held_bytes: int
    # PyTorch's allocator does not report the remaining fields.
    peak_host_bytes: int = 0
    ooms: int = 0
    smallest_limit_bytes: int = 0
    outside_bytes: int = 0  # The CUDA context and other libraries, at exit.
    longest_idle_ms: int = 0
    longest_idle_bytes: int = 0
    can_enable_idle_release: bool = False

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> "_DeviceUsage":
        return cls(**{key: row[key] for key in row.keys() & cls.__dataclass_fields__.keys()})

    def format_peaks(self) -> str:
        text = (
            f"peak live {format_size(self.peak_live_bytes)}, "
            f"peak reserved {format_size(self.peak_held_bytes)}"
        )
        if self.peak_host_bytes:
            text += f", peak spilled {format_size(self.peak_host_bytes)}"
        return text

    def format_requirements(self) -> list[str]:
        """Sizes are in whole MiB, so that they can be used as settings."""
        lines = []
        if self.smallest_limit_bytes:
            total_mib = _round_up_to_mib(self.smallest_limit_bytes + self.outside_bytes)
            limit_mib = _round_up_to_mib(self.smallest_limit_bytes)
            lines.append(f"  minimum GPU memory: {total_mib} MiB")
            if total_mib > limit_mib:
                lines[-1] += f", of which {total_mib - limit_mib} MiB is outside the allocator"
            lines.append(f"  to limit its tensors to that: SNUGFIT_CONF=limit:{limit_mib}MiB")
            if self.smallest_limit_bytes > self.peak_live_bytes * 1.1 + 128 * _MIB:
                lines.append(_UPPER_BOUND_NOTE)
        if self.ooms:
            requests = "1 request" if self.ooms == 1 else f"{self.ooms} requests"
            lines.append(f"  {requests} ran out of memory. If that ended the job, it needs more.")
        if self.can_enable_idle_release and self.longest_idle_ms >= _MIN_REPORTED_IDLE_MS:
            lines.append(
                f"  {format_size(self.longest_idle_bytes)} stayed reserved and unused for "
                f"{self.longest_idle_ms // 1000} s. To let other processes use it: "
                "SNUGFIT_CONF=idle_release:10s"
            )
        return lines


@dataclasses.dataclass
class _ProcessSummary:
    pid: int
    program: str
    rank: str | None
    allocator: str
    devices: list[_DeviceUsage] | None  # None until the process exits normally.

    @classmethod
    def from_file(cls, path: Path) -> "_ProcessSummary":
        fields = json.loads(path.read_bytes())
        if fields["devices"] is not None:
            fields["devices"] = [_DeviceUsage.from_json(row) for row in fields["devices"]]
        return cls(**fields)

    def format_lines(self) -> list[str]:
        rank = "" if self.rank is None else f", rank {self.rank}"
        label = f"process {self.pid} ({self.program}{rank})"
        if self.allocator not in _MEASURED_ALLOCATORS:
            return [f"{label} used the {self.allocator} allocator, which is not measured"]
        if self.devices is None:
            return [
                f"{label} used CUDA but wrote no statistics: it exited abnormally, or is still "
                "running"
            ]
        allocator = _MEASURED_ALLOCATORS[self.allocator]
        lines = []
        for usage in self.devices:
            if usage.peak_held_bytes or usage.peak_host_bytes or usage.ooms:
                lines.append(f"{label}, GPU {usage.device}, {allocator}: {usage.format_peaks()}")
                lines += usage.format_requirements()
        return lines


def format_size(size: int) -> str:
    return f"{size / _GIB:.2f} GiB" if size >= _GIB else f"{size / _MIB:.1f} MiB"


def _round_up_to_mib(size: int) -> int:
    return -(-size // _MIB)


def format_summary(summary_directory: Path, is_simulated: bool) -> list[str]:
    processes = [_ProcessSummary.from_file(path) for path in summary_directory.glob("*.json")]
    processes.sort(key=lambda process: process.pid)
    lines = [line for process in processes for line in process.format_lines()]
    if any(usage.smallest_limit_bytes for process in processes for usage in process.devices or []):
        lines.append(_SIMULATED_ESTIMATE_NOTE if is_simulated else _MEASURED_ESTIMATE_NOTE)
    return lines or [
        "no process used the allocator for CUDA tensors, which is all that this summary counts"
    ]

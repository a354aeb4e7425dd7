"""Converts a PyTorch memory snapshot to a trace, without running any code from it."""

from __future__ import annotations

import heapq
import multiprocessing
import pickle
import resource
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from snugfit._errors import SnugfitError

MAX_SNAPSHOT_BYTES = 2 << 30
MAX_DEVICES = 16

# Loading a real snapshot takes about ten times its size.
_MEMORY_LIMIT_PER_INPUT_BYTE = 40
_BASE_MEMORY_LIMIT = 1 << 30
# A real snapshot takes under a tenth of this CPU time.
_CPU_SECONDS_PER_INPUT_BYTE = 1e-6
_BASE_CPU_SECONDS = 2

_FREE_ACTIONS = ("free_requested", "free_completed", "free")


class _TraceRow(NamedTuple):
    time_us: int
    op: str
    block: tuple[int, int] = (0, 0)  # Device and address.
    size: int = 0
    stream: int = 0


class _DataOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        qualified_name = f"{module}.{name}"[:80]
        raise SnugfitError(
            f"it references the Python object {qualified_name!r}, and a snapshot contains only data"
        )


def is_snapshot(path: Path) -> bool:
    """Whether `path` is a pickle. False for a pipe, because reading it would consume its data."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(1) == pickle.PROTO
    except OSError:
        return False  # The trace reader reports the error.


def convert_to_trace(snapshot: Path, trace: Path) -> None:
    """Writes the history in `snapshot` to `trace`, or raises SnugfitError."""
    try:
        size = snapshot.stat().st_size
        if size > MAX_SNAPSHOT_BYTES:
            raise SnugfitError(f"it is over the limit of {MAX_SNAPSHOT_BYTES >> 30} GiB")
        # A few bytes of pickle can ask for any amount of memory or time, or overflow the stack.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
            worker.submit(_convert_within_limits, size, snapshot, trace).result()
    except (MemoryError, BrokenProcessPool):
        cause = "it is corrupt, or needs more memory than is available"
    except (SnugfitError, OSError) as error:
        cause = str(error)
    else:
        return
    raise SnugfitError(f"{snapshot}: cannot read the snapshot: {cause}")


def _convert_within_limits(size: int, snapshot: Path, trace: Path) -> None:
    signal.setitimer(signal.ITIMER_PROF, _BASE_CPU_SECONDS + _CPU_SECONDS_PER_INPUT_BYTE * size)
    memory_limit = _BASE_MEMORY_LIMIT + _MEMORY_LIMIT_PER_INPUT_BYTE * size
    virtual_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    if soft_limit == resource.RLIM_INFINITY or soft_limit > virtual_bytes + memory_limit:
        resource.setrlimit(resource.RLIMIT_AS, (virtual_bytes + memory_limit, hard_limit))
    try:
        with snapshot.open("rb") as file:
            content = _DataOnlyUnpickler(file).load()
        _write_trace(_extract_rows(content), trace)
    except (pickle.UnpicklingError, EOFError, OverflowError, ValueError):
        raise SnugfitError("it is truncated or corrupt") from None
    except (LookupError, TypeError, AttributeError):
        raise SnugfitError("it is not what torch.cuda.memory._dump_snapshot() writes") from None


def _require_uint64(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 1 << 64:
        raise TypeError
    return value


def _extract_rows(content: Any) -> Iterator[_TraceRow]:
    histories = content["device_traces"]
    if not any(histories):
        raise SnugfitError(
            "it has no history; call torch.cuda.memory._record_memory_history() before the work"
        )
    if len(histories) > MAX_DEVICES:
        raise SnugfitError(f"it is over the limit of {MAX_DEVICES} devices")
    initial_rows: list[_TraceRow] = []
    timelines = [_extract_step_rows(content.get("external_annotations", []))]
    for device, history in enumerate(histories):
        rows = _extract_history_rows(device, history)
        initial_rows += _find_initially_live_blocks(device, rows, content["segments"])
        timelines.append(rows)
    return chain(initial_rows, heapq.merge(*timelines, key=lambda row: row.time_us))


def _extract_history_rows(device: int, history: Any) -> list[_TraceRow]:
    rows = []
    freed_addresses: set[int] = (
        set()
    )  # A free is listed when it is requested, and again when it completes.
    for entry in history:
        if entry["action"] != "alloc" and entry["action"] not in _FREE_ACTIONS:
            continue
        address = _require_uint64(entry["addr"])
        if entry["action"] == "alloc":
            op = "alloc"
            freed_addresses.discard(address)
        elif address in freed_addresses:
            continue
        else:
            op = "free"
            freed_addresses.add(address)
        size, stream = _require_uint64(entry["size"]), _require_uint64(entry["stream"])
        rows.append(
            _TraceRow(_require_uint64(entry.get("time_us", 0)), op, (device, address), size, stream)
        )
    return rows


def _find_initially_live_blocks(
    device: int, rows: list[_TraceRow], segments: Any
) -> list[_TraceRow]:
    """Blocks allocated before the history starts: it lists only their free, or nothing."""
    first_rows = {row.block: row for row in reversed(rows)}
    blocks = [row._replace(op="alloc") for row in first_rows.values() if row.op == "free"]
    for segment in segments:
        if segment["device"] != device:
            continue
        address = _require_uint64(segment["address"])
        for block in segment["blocks"]:
            if block["state"] == "active_allocated" and (device, address) not in first_rows:
                size = _require_uint64(block["requested_size"])
                blocks.append(
                    _TraceRow(
                        0, "alloc", (device, address), size, _require_uint64(segment["stream"])
                    )
                )
            address += _require_uint64(block["size"])
    return sorted(blocks, key=lambda row: row.block)


def _extract_step_rows(annotations: Any) -> list[_TraceRow]:
    """Takes step boundaries from the first of these annotation types that the snapshot has."""
    for name_prefix in ("Optimizer.step#", "ProfilerStep#", "Optimizer.zero_grad#"):
        times = [
            _require_uint64(annotation["time_us"])
            for annotation in annotations
            if annotation.get("name", "").startswith(name_prefix)
            and annotation.get("stage") == "END"
        ]
        if times:
            return [_TraceRow(time, "step") for time in sorted(times)]
    return []


def _write_trace(rows: Iterator[_TraceRow], trace: Path) -> None:
    id_by_block: dict[tuple[int, int], int] = {}
    with trace.open("w") as file:
        file.write("op,id,bytes,stream,device\n")
        for row_index, row in enumerate(rows):
            if row.op == "alloc":
                if row.block in id_by_block:
                    raise SnugfitError("its history lacks frees; record it without skip_actions")
                id_by_block[row.block] = row_index
                file.write(f"alloc,{row_index},{row.size},{row.stream},{row.block[0]}\n")
            elif row.op == "free":
                file.write(f"free,{id_by_block.pop(row.block)}\n")
            else:
                file.write("step\n")

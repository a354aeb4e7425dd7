"""Records a program's allocations as a trace, for `snugfit run --record`.

Each process that allocates writes its own file in a spool directory next to the trace. That file is
always a valid trace. After the command exits, `finish_recording` gives each file its final name.
"""

from __future__ import annotations

import ctypes
import fcntl
import gzip
import os
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

from snugfit import _native
from snugfit._errors import SnugfitError, print_message

_COPY_CHUNK_BYTES = 1 << 20

_recorder: ctypes.CDLL | None = None
_spool_locks: dict[Path, int] = {}


class _SpoolFile(NamedTuple):
    """One process's trace in the spool directory. The main process's file sorts first."""

    rank: int  # -1 without a launcher.
    start_time: int
    pid: int
    file: Path


def _get_spool_directory(trace_path: Path) -> Path:
    return trace_path.with_name(trace_path.name + ".recording")


def _list_spool_files(spool_directory: Path) -> list[_SpoolFile]:
    spool_files = []
    for file in spool_directory.glob("*_*_*.csv"):
        rank, start_time, pid = map(int, file.stem.split("_"))
        spool_files.append(_SpoolFile(rank, start_time, pid, file))
    return sorted(spool_files)


def prepare_recording(path: str | os.PathLike[str]) -> None:
    """Creates and locks the spool directory before the command starts, or raises SnugfitError."""
    trace_path = Path(path).resolve()
    spool_directory = _get_spool_directory(trace_path)
    try:
        if os.fspath(path).endswith("/") or (trace_path.exists() and not trace_path.is_file()):
            raise OSError("it is not a regular file")
        if trace_path.exists():
            trace_path.open("ab").close()
        spool_directory.mkdir(exist_ok=True)
        lock_descriptor = os.open(spool_directory, os.O_RDONLY)
        try:
            fcntl.flock(lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock_descriptor)
            raise OSError("another run is recording to it") from None
        _spool_locks[spool_directory] = lock_descriptor
        _move_stale_files(spool_directory)
    except OSError as error:
        raise SnugfitError(f"cannot record to {path}: {error.strerror or error}") from error


def _move_stale_files(spool_directory: Path) -> None:
    stale_files = list(spool_directory.iterdir())
    if stale_files:
        backup_directory = Path(
            tempfile.mkdtemp(prefix=spool_directory.name + "-", dir=spool_directory.parent)
        )
        for file in stale_files:
            file.rename(backup_directory / file.name)
        print_message(f"the traces of an interrupted run were moved to {backup_directory}")


def start_recording(path: str | os.PathLike[str]) -> None:
    """Records this process. Call it after the allocator is chosen and before CUDA initializes."""
    global _recorder
    if _recorder is not None:
        return
    from torch.optim.optimizer import register_optimizer_step_post_hook

    recorder = _native.load_library(_native.get_recorder_library())
    spool_directory = os.fsencode(_get_spool_directory(Path(path).resolve()))
    if error := _native.call_for_error_message(recorder, "snugfit_recorder_start", spool_directory):
        raise SnugfitError(f"cannot record to {path}: {error}")
    _recorder = recorder
    register_optimizer_step_post_hook(_on_optimizer_step)


def _on_optimizer_step(*_: object) -> None:
    import torch

    if not torch.compiler.is_compiling():  # A call into C would break the compiled graph.
        mark_step()


def mark_step() -> None:
    """Marks the end of an iteration in the trace. Does nothing unless one is being recorded."""
    if _recorder is not None:
        _recorder.snugfit_recorder_mark_step()


def finish_recording(path: str | os.PathLike[str]) -> None:
    """Moves the traces to their final paths after the command exits, and prints those paths.

    The main process gets `path`. If no process allocated, `path` is left as it was.
    """
    trace_path = Path(path).resolve()
    spool_directory = _get_spool_directory(trace_path)
    spool_files = _list_spool_files(spool_directory)
    file_count_by_rank = Counter(spool_file.rank for spool_file in spool_files)
    written_paths: list[Path] = []
    try:
        for spool_file in spool_files:
            has_unique_rank = spool_file.rank >= 0 and file_count_by_rank[spool_file.rank] == 1
            label = f"rank{spool_file.rank}" if has_unique_rank else f"pid{spool_file.pid}"
            target = _add_filename_label(trace_path, label) if written_paths else trace_path
            if target in written_paths:  # The operating system reused a PID.
                target = _add_filename_label(trace_path, f"{label}-{len(written_paths)}")
            _publish_trace(spool_file.file, target)
            written_paths.append(target)
            print_message(f"recorded {target}")
    except OSError as error:
        raise SnugfitError(
            f"cannot write {path}: {error}; the trace is kept in {spool_directory}"
        ) from error
    finally:
        with suppress(OSError):
            spool_directory.rmdir()
        if spool_directory in _spool_locks:
            os.close(_spool_locks.pop(spool_directory))
    if not written_paths:
        print_message(f"nothing was recorded, so {trace_path} was not written")


def _add_filename_label(trace_path: Path, label: str) -> Path:
    """Converts run.csv.gz to run.LABEL.csv.gz."""
    extension = "".join(
        suffix for suffix in trace_path.suffixes[-2:] if suffix.lower() in (".csv", ".gz")
    )
    if not trace_path.name.endswith(extension):
        extension = ""
    return trace_path.with_name(f"{trace_path.name.removesuffix(extension)}.{label}{extension}")


def _publish_trace(spool_file: Path, target: Path) -> None:
    # A copy, since a process that outlives the command may still be writing to `spool_file`.
    temporary_path = spool_file.with_suffix(".tmp")
    with ExitStack() as files:
        source = files.enter_context(spool_file.open("rb"))
        destination: BufferedIOBase = files.enter_context(temporary_path.open("wb"))
        if target.suffix.lower() == ".gz":
            destination = files.enter_context(gzip.GzipFile("", "wb", 6, destination))
        while rows := source.read(_COPY_CHUNK_BYTES) + source.readline():
            # The recorder pads its preallocated space with empty lines.
            destination.write(rows.rstrip(b"\n") + b"\n")
            if rows.endswith(b"\n\n"):
                break
    temporary_path.replace(target)
    spool_file.unlink()

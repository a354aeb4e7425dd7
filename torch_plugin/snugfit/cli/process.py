"""Runs a command as a child process, forwarding signals to it and propagating its exit status."""

import contextlib
import os
import resource
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

_KEYBOARD_SIGNALS = {signal.SIGINT, signal.SIGQUIT}
_FORWARDED_SIGNALS = _KEYBOARD_SIGNALS | {
    signal.SIGALRM,
    signal.SIGHUP,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_SIGNALS_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_SI_KERNEL = 0x80


def prepend_library_path(environment: dict[str, str], directory: Path) -> None:
    directories = str(directory), environment.get("LD_LIBRARY_PATH")
    environment["LD_LIBRARY_PATH"] = ":".join(filter(None, directories))


def run_command(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns the exit status, or the negated signal number. Raises OSError if spawning fails."""
    awaited_signals = _FORWARDED_SIGNALS | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # SIG_IGN would discard the exit status.
    original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited_signals)
    try:
        child_pid = os.posix_spawnp(
            command[0],
            list(command),
            environment,
            setsigmask=original_mask,
            setsigdef=_SIGNALS_IGNORED_BY_PYTHON,
        )
        while True:
            signal_info = signal.sigwaitinfo(awaited_signals)
            if signal_info.si_signo == signal.SIGCHLD:
                exited_pid, status = os.waitpid(child_pid, os.WNOHANG)
                if exited_pid:
                    return os.waitstatus_to_exitcode(status)
            elif not _was_delivered_to_child(signal_info, child_pid):
                os.kill(child_pid, signal_info.si_signo)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, original_mask)


def _was_delivered_to_child(signal_info: signal.struct_siginfo, child_pid: int) -> bool:
    """A terminal signals the whole process group, and a second SIGINT would interrupt cleanup."""
    is_from_terminal = (
        signal_info.si_signo in _KEYBOARD_SIGNALS and signal_info.si_code == _SI_KERNEL
    )
    return is_from_terminal and os.getpgid(child_pid) == os.getpgrp()


def propagate_exit_status(status: int) -> int:
    """Raises the signal that terminated the command, or returns its exit status."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Preserves the command's core dump.
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
    return 128 - status  # PID 1 of a container ignores signals that have no handler.

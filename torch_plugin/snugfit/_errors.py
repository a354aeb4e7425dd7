"""The package's exception type, and its messages on standard error."""

import contextlib
import sys


class SnugfitError(RuntimeError):
    """An error that the user can correct. The message names the cause."""


def print_message(message: str) -> None:
    """Writes to standard error. A closed stream must not change the job's exit status."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            sys.stderr.write(f"snugfit: {message}\n")
            sys.stderr.flush()

"""Finds a PyTorch or a LibTorch and reads its version, without loading it."""

import argparse
import re
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from snugfit._errors import SnugfitError

_MIN_VERSION = (2, 11)
# PyTorch has the first of these files, and LibTorch the second.
_VERSION_FILES = ("version.py", "build-version")
_VERSION_PATTERN = re.compile(r"""^(?:__version__ = ['"])?((\d+)\.(\d+)[^'"\s]*)""", re.MULTILINE)


class PyTorch(NamedTuple):
    directory: Path
    version: str  # Complete, as in 2.11.0+cu130.


def find_installed() -> PyTorch:
    """The PyTorch that `import torch` would load. Raises SnugfitError if it is unsupported."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        raise SnugfitError("this Python has no PyTorch. To fix it, run: pip install torch")
    return find_in_directory(Path(spec.origin).parent)


def find_in_directory(directory: Path) -> PyTorch:
    texts = (file.read_text() for name in _VERSION_FILES if (file := directory / name).is_file())
    version_match = _VERSION_PATTERN.search(next(texts, ""))
    if version_match is None:
        raise SnugfitError(
            f"{directory} is not a LibTorch directory: neither {' nor '.join(_VERSION_FILES)} "
            "gives a version there."
        )
    version, major, minor = version_match.groups()
    if not (directory / "lib" / "libc10_cuda.so").exists():
        raise SnugfitError(f"PyTorch {version} was built without CUDA; use a CUDA build.")
    if (int(major), int(minor)) < _MIN_VERSION:
        raise SnugfitError(
            f"PyTorch {version} is older than {_MIN_VERSION[0]}.{_MIN_VERSION[1]}, the oldest "
            "that snugfit supports. To fix it, run: pip install --upgrade torch"
        )
    return PyTorch(directory.resolve(), version)


def add_libtorch_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--libtorch",
        type=lambda text: find_in_directory(Path(text)),
        metavar="DIRECTORY",
        help="for a C++ program: the LibTorch that it uses, if snugfit was built for another",
    )

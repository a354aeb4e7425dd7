"""Print the path of the library for LD_PRELOAD."""

import argparse

from snugfit import _native, _pytorch
from snugfit._errors import SnugfitError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _pytorch.add_libtorch_option(parser)
    parser.epilog = "Use it as in: LD_PRELOAD=$(snugfit path) python train.py"


def main(args: argparse.Namespace) -> int:
    library = _native.get_preload_library(args.libtorch)
    if " " in str(library) or ":" in str(library):
        raise SnugfitError(
            f"LD_PRELOAD cannot contain a path with a space or a colon, and snugfit is in "
            f"{library.parent}. Start the program with `snugfit run`, or install snugfit elsewhere."
        )
    print(library)
    return 0

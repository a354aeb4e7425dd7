"""The `snugfit` command. Each subcommand is a module with `add_arguments` and `main`."""

import argparse
import os
import signal
import sys

from snugfit._errors import SnugfitError, print_message
from snugfit.cli import doctor, path, replay, run, settings

_SUBCOMMANDS = {"run": run, "path": path, "doctor": doctor, "replay": replay, "settings": settings}
_USAGE_ERROR = 2


class _ShowVersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # Imported here because it is slow to load.

        print(f"snugfit {version('snugfit')}")
        parser.exit()


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="snugfit", description="A drop-in replacement for PyTorch's CUDA caching allocator."
    )
    parser.add_argument(
        "--version", action=_ShowVersionAction, nargs=0, help="show the version and exit"
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _SUBCOMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        module.add_arguments(subparser)
        subparser.set_defaults(subcommand_main=module.main)
    return parser


def main() -> int:
    try:
        args = _create_parser().parse_args(sys.argv[1:] or ["--help"])
        status: int = args.subcommand_main(args)
    except BrokenPipeError:  # As in `snugfit doctor | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (SnugfitError, OSError) as error:
        print_message(str(error))
        return _USAGE_ERROR
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


if __name__ == "__main__":
    sys.exit(main())

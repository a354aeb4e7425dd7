"""List the options of SNUGFIT_CONF, and check the ones in the environment."""

import argparse

from snugfit.cli import allocator_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 2 if the environment has an invalid setting."


def main(args: argparse.Namespace) -> int:
    print(allocator_settings.get_help_text(), end="", flush=True)
    allocator_settings.validate_environment()
    return 0

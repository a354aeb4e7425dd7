"""Run a command with snugfit as PyTorch's allocator, and summarize its GPU memory."""

import argparse
import os
import re
import signal
import tempfile
from pathlib import Path

from snugfit import _job, _native, _pytorch, recording
from snugfit._errors import SnugfitError, print_message
from snugfit.cli import allocator_settings, process, pytorch_conf, summary

_MAX_GPUS = 16
_CANNOT_EXECUTE_STATUS = 126
_NOT_FOUND_STATUS = 127


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    parser.add_argument(
        "--simulate",
        type=allocator_settings.parse_capacity,
        metavar="SIZE",
        help="use a simulated GPU of this size, such as 24G: it counts memory and computes nothing",
    )
    parser.add_argument(
        "--gpus", type=int, metavar="N", help="how many GPUs to simulate (default: 1)"
    )
    parser.add_argument(
        "--held-by-others",
        type=allocator_settings.parse_size,
        metavar="SIZE",
        help="memory that other processes use on each simulated GPU",
    )
    parser.add_argument(
        "--allocator",
        type=str.lower,
        choices=("snugfit", "torch"),
        default="snugfit",
        help="torch keeps PyTorch's own allocator, for comparison (default: snugfit)",
    )
    parser.add_argument("--record", metavar="FILE", help="write a trace for `snugfit replay`")
    _pytorch.add_libtorch_option(parser)
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program and its arguments"
    )


def main(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        raise SnugfitError("give a command to run, as in: snugfit run -- python train.py")
    _validate_simulation_options(args)
    if args.allocator == "snugfit":
        allocator_settings.validate_environment()
    environment = {**os.environ, "SNUGFIT": "1" if args.allocator == "snugfit" else "0"}
    if args.simulate is not None:
        _add_simulator(environment, args)
    if args.allocator == "snugfit":
        _add_preload_library(environment, _native.get_preload_library(args.libtorch))
    # Absolute, since the command may change directory. A trailing slash is kept, to be rejected.
    trace_path = None if args.record is None else os.path.join(os.getcwd(), args.record)

    with tempfile.TemporaryDirectory(
        prefix="snugfit-", ignore_cleanup_errors=True
    ) as summary_directory:
        environment |= _job.Job(args.allocator, summary_directory, trace_path).to_environment()
        if trace_path is not None:
            recording.prepare_recording(trace_path)
        try:
            status = process.run_command(command, environment)
        except FileNotFoundError:
            hint = f"; try: python {command[0]}" if command[0].endswith(".py") else ""
            print_message(f"{command[0]}: command not found{hint}")
            return _NOT_FOUND_STATUS
        except OSError as error:
            print_message(f"cannot run {command[0]}: {error.strerror}")
            return _CANNOT_EXECUTE_STATUS
        finally:
            if trace_path is not None:
                _finish_recording(trace_path)
        if args.simulate is not None:
            print_message(_format_simulation_notice(args))
        for line in summary.format_summary(
            Path(summary_directory), is_simulated=args.simulate is not None
        ):
            print_message(line)
    if status == -signal.SIGABRT and (variable := pytorch_conf.get_variable_name()):
        print_message(f"PyTorch aborts if {variable} is malformed. `snugfit doctor` checks it.")
    return process.propagate_exit_status(status)


def _finish_recording(trace_path: str) -> None:
    try:
        recording.finish_recording(trace_path)
    except SnugfitError as error:  # The command's exit status is still propagated.
        print_message(str(error))


def _validate_simulation_options(args: argparse.Namespace) -> None:
    for option, value in (("--gpus", args.gpus), ("--held-by-others", args.held_by_others)):
        if value is not None and args.simulate is None:
            raise SnugfitError(f"{option} describes a simulated GPU, so it needs --simulate SIZE")
    if args.gpus is not None and not 1 <= args.gpus <= _MAX_GPUS:
        raise SnugfitError(f"--gpus must be from 1 to {_MAX_GPUS}, not {args.gpus}")
    if args.held_by_others is not None and args.held_by_others > args.simulate:
        raise SnugfitError("--held-by-others exceeds the capacity given to --simulate")


def _add_simulator(environment: dict[str, str], args: argparse.Namespace) -> None:
    library = _native.get_simulator_library()
    _add_preload_library(environment, library)
    process.prepend_library_path(environment, library.parent)
    environment |= {
        "SNUGFIT_SIM_CARD_BYTES": str(args.simulate),
        "SNUGFIT_SIM_GPUS": str(args.gpus or 1),
        "SNUGFIT_SIM_OTHERS_BYTES": str(args.held_by_others or 0),
    }


def _add_preload_library(environment: dict[str, str], library: Path) -> None:
    """Inserts `library` after the user's entries (a sanitizer must be first), before libcuda."""
    entries = re.findall("[^ :]+", environment.get("LD_PRELOAD", ""))
    entries = [entry for entry in entries if Path(entry).name != library.name]
    driver_indices = (
        index for index, entry in enumerate(entries) if Path(entry).name.startswith("libcuda")
    )
    # The loader splits LD_PRELOAD at spaces, but finds a file name through LD_LIBRARY_PATH.
    has_space = " " in str(library)
    if has_space:
        process.prepend_library_path(environment, library.parent)
    entries.insert(next(driver_indices, len(entries)), library.name if has_space else str(library))
    environment["LD_PRELOAD"] = ":".join(entries)


def _format_simulation_notice(args: argparse.Namespace) -> str:
    description = f"{args.gpus or 1} x {summary.format_size(args.simulate)}"
    if args.held_by_others:
        description += (
            f", {summary.format_size(args.held_by_others)} of each used by other processes"
        )
    return f"simulated GPU ({description}): memory was counted, but nothing was computed"

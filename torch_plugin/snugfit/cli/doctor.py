"""Show the GPUs, PyTorch and the settings as snugfit sees them, and report problems."""

import argparse
import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from snugfit import _install, _native, _pytorch
from snugfit._errors import SnugfitError
from snugfit.cli import allocator_settings, pytorch_conf

_PLUGIN_PROBE_SCRIPT = "import torch; print(torch.version.cuda, torch.cuda.get_allocator_backend())"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if it finds a problem. Having no GPU is not one."


def main(args: argparse.Namespace) -> int:
    print(f"snugfit: in {_native.get_core_library().parents[1]}")
    problem_count = 0
    for check in (
        _check_devices,
        _check_plugin,
        _check_enable_flag,
        _check_options,
        _check_pytorch_variable,
    ):
        try:
            for line in check():
                print(line, flush=True)
        except SnugfitError as error:
            print("Problem:", str(error).replace("\n", "\n  "), flush=True)
            problem_count += 1
    conclusion = {0: "No problem found", 1: "1 problem"}.get(
        problem_count, f"{problem_count} problems"
    )
    print(f"\n{conclusion}{'' if _has_gpu() else ', besides having no usable GPU'}.")
    return 1 if problem_count else 0


@functools.cache
def _describe_driver() -> Any:
    return _native.call_json_function("snugfit_describe_driver_json")


def _has_gpu() -> bool:
    return bool(_describe_driver()["devices"])


def _check_devices() -> Iterator[str]:
    driver = _describe_driver()
    yield ""
    if version := driver["cuda_version"]:
        yield f"Driver: for CUDA {version[0]}.{version[1]}"
    for device in driver["devices"]:
        yield from device["text"].splitlines()
    if driver["failure"] is not None:
        yield f"No usable GPU: {driver['failure']}"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        yield f"CUDA_VISIBLE_DEVICES is {visible!r}"
    if not _has_gpu():
        yield "  To see what a job needs without one: snugfit run --simulate 24G -- python train.py"
    if any(device["has_probe_failed"] for device in driver["devices"]):
        raise SnugfitError(
            "a GPU could not be probed. It may be full, or reserved for one process."
        )


def _check_plugin() -> Iterator[str]:
    yield f"\nPython: {sys.version.split()[0]}, {sys.executable}"
    pytorch = _pytorch.find_installed()
    yield f"PyTorch: {pytorch.version}, in {pytorch.directory}"
    yield f"  plugin: {_native.get_adapter_library()}"
    # The settings are checked separately.
    environment = pytorch_conf.copy_environment_without_settings() | {
        "SNUGFIT": "1",
        "SNUGFIT_CONF": "",
    }
    command = [sys.executable, "-c", _PLUGIN_PROBE_SCRIPT]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        reason = result.stderr.strip().rpartition("\n")[2] or f"status {result.returncode}"
        raise SnugfitError(f"with SNUGFIT=1, `import torch` fails: {reason}")
    *_, cuda_version, backend = result.stdout.split()
    if backend != "snugfit":
        is_autoload_off = os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1"
        cause = (
            "TORCH_DEVICE_BACKEND_AUTOLOAD is off"
            if is_autoload_off
            else "pip did not install snugfit"
        )
        raise SnugfitError(
            f"SNUGFIT=1 has no effect, since {cause}. snugfit.install() still works."
        )
    yield "  it loads, and becomes PyTorch's allocator"
    driver_version = _describe_driver()["cuda_version"]
    if driver_version and driver_version[0] < int(cuda_version.partition(".")[0]):
        raise SnugfitError(
            f"this PyTorch is built for CUDA {cuda_version}, but the driver supports only CUDA "
            f"{driver_version[0]}. Update the driver, or install a build of PyTorch for that CUDA."
        )


def _check_enable_flag() -> Iterator[str]:
    yield "\nSettings:"
    flag = _install.read_enable_flag()
    if flag is not None:
        yield _format_row("snugfit", "on" if flag else "off", "SNUGFIT")
    elif "libsnugfit_preload.so" in os.environ.get("LD_PRELOAD", ""):
        yield _format_row("snugfit", "on", "LD_PRELOAD")
    else:
        yield _format_row("snugfit", "off", "default; `snugfit run` or SNUGFIT=1 turns it on")
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") == "1":
        yield _format_row("caching", "off", "PYTORCH_NO_CUDA_MEMORY_CACHING")


def _check_options() -> Iterator[str]:
    for name, value, source in allocator_settings.get_effective_settings():
        yield _format_row(name, value, source or "default")


def _format_row(name: str, value: str, source: str) -> str:
    return f"  {name:<30}{value:<10} {source}"


def _check_pytorch_variable() -> Iterator[str]:
    if (name := pytorch_conf.get_variable_name()) is None:
        return
    if all(candidate in os.environ for candidate in pytorch_conf.VARIABLE_NAMES):
        yield f"  {pytorch_conf.VARIABLE_NAMES[1]} is ignored, since {name} is set."
    if lines := pytorch_conf.explain_invalid_settings():
        raise SnugfitError("\n".join(lines))
    if ("backend", "cudaMallocAsync") in allocator_settings.split_entries(os.environ[name]):
        yield f"  {name} selects cudaMallocAsync, so snugfit is not installed."

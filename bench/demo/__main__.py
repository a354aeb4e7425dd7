"""Train a 1.1B Llama under PyTorch's two modes and under snugfit, and compare their memory."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from bench import allocators, paths

_TITLES = {
    "torch": "PyTorch's default",
    "torch-expandable": "expandable_segments:True",
    "snugfit": "snugfit",
}
_PRINT_GPU_NAME = "import torch; print(torch.cuda.get_device_name())"


def _get_gpu_name() -> str | None:
    command = [sys.executable, "-c", _PRINT_GPU_NAME]
    process = subprocess.run(
        command, env=allocators.make_environment(), capture_output=True, text=True
    )
    return process.stdout.strip() if process.returncode == 0 else None


def _run_training(allocator: str, is_simulated: bool) -> dict[str, Any]:
    options = ["--allocator", "snugfit" if allocator == "snugfit" else "torch"]
    if is_simulated:
        options += ["--simulate", "80G"]
    script = str(Path(__file__).with_name("train_llama.py"))
    command = [*paths.SNUGFIT_COMMAND, "run", *options, "--", sys.executable, script]
    process = subprocess.run(
        command, env=allocators.make_environment(allocator), capture_output=True, text=True
    )
    if process.returncode != 0:
        raise SystemExit(f"{process.stderr}training under {_TITLES[allocator]} failed")
    result = dict(json.loads(process.stdout.splitlines()[-1]))
    if (result["backend"] == "snugfit") != (allocator == "snugfit"):
        raise SystemExit(
            f"{process.stderr}expected {_TITLES[allocator]}, got backend {result['backend']}"
        )
    return result


def _print_row(title: str, *cells: str) -> None:
    print(f"{title:<26}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/demo.sh", description=__doc__)
    parser.add_argument("--simulate", action="store_true", help="simulate even if a GPU exists")
    gpu_name = None if parser.parse_args().simulate else _get_gpu_name()
    print("Training a 1.1B Llama (random weights, varying sequence lengths) three times,")
    if gpu_name:
        print(f"on this machine's {gpu_name}.\n")
    else:
        print("on a SIMULATED 80 GiB GPU: memory is counted, but nothing is computed.\n")
    _print_row(
        "allocator", "live MiB", "reserved MiB", "waste MiB", *(["seconds"] if gpu_name else [])
    )
    for allocator, title in _TITLES.items():
        result = _run_training(allocator, is_simulated=not gpu_name)
        if not result["finished"]:
            _print_row(title, "out of memory")
            continue
        sizes = result["live"], result["reserved"], result["reserved"] - result["live"]
        seconds = [f"{result['seconds']:.1f}"] if gpu_name else []
        _print_row(title, *(f"{size / 2**20:,.0f}" for size in sizes), *seconds)
    print("\nLive: peak bytes in tensors. Reserved: peak bytes obtained from the driver.")


main()

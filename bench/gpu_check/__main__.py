"""Check snugfit on a real GPU, and write one results file."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from bench import paths
from bench.gpu_check import libraries, runner

_TOTAL_TIMEOUT_S = 570
_RESERVED_S_PER_REMAINING_STEP = 10


def _parse_arguments(steps: dict[str, runner.Step]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/gpu_check.sh",
        description=__doc__,
        epilog="steps:\n" + "\n".join(f"  {name:<22}{s.question}" for name, s in steps.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help="run only these (default: all)")
    parser.add_argument(
        "--prepare", action="store_true", help="build the bundle for the GPU machine, and exit"
    )
    parser.add_argument(
        "--torch",
        metavar="VERSION",
        help="with --prepare: build for this PyTorch release, such as 2.11.0 (default: .venv's)",
    )
    parser.add_argument("--simulate", action="store_true", help="run on the simulated GPU")
    parser.add_argument(
        "--out",
        type=Path,
        default=paths.ROOT / "build" / "gpu-check.json",
        metavar="FILE",
        help="the results file (default: build/gpu-check.json)",
    )
    args = parser.parse_args()
    if unknown_names := [name for name in args.steps if name not in steps]:
        parser.error(f"unknown step {unknown_names[0]}; choose from {', '.join(steps)}")
    if args.torch and not args.prepare:
        parser.error("--torch needs --prepare")
    return args


def _write_results(results: dict[str, Any], path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(results, indent=2) + "\n")
    except OSError as error:
        raise SystemExit(f"cannot write {path}: {error.strerror}") from None


def main() -> int:
    deadline = time.monotonic() + _TOTAL_TIMEOUT_S
    steps = runner.discover_steps(Path(__file__).with_name("steps"))
    args = _parse_arguments(steps)
    if args.prepare:
        libraries.prepare_bundle(args.torch)
        return 0
    selected_steps = [steps[name] for name in args.steps or steps]
    build_dir = libraries.find_build_directory()

    with tempfile.TemporaryDirectory(prefix="snugfit-gpu-check-") as temporary_directory:
        environment = libraries.make_environment(
            build_dir, Path(temporary_directory), is_simulated=args.simulate
        )
        results: dict[str, Any] = {
            "simulated": args.simulate,
            "device": runner.describe_device(environment),
            "libraries": os.fspath(build_dir),
            "steps": {},
        }
        if args.simulate:
            results["notice"] = "This run uses the simulated GPU: its timings are not measurements."
            print(results["notice"])
        _write_results(results, args.out)
        for index, step in enumerate(selected_steps, 1):
            print(f"\n[{index}/{len(selected_steps)}] {step.name}: {step.question}", flush=True)
            remaining_s = (
                deadline
                - time.monotonic()
                - _RESERVED_S_PER_REMAINING_STEP * (len(selected_steps) - index)
            )
            timeout_s = min(step.timeout_s, max(remaining_s, min(deadline - time.monotonic(), 5)))
            outcome = results["steps"][step.name] = runner.run_step(step, environment, timeout_s)
            _write_results(results, args.out)
            for name, value in outcome["findings"].items():
                print(f"  {name}: {json.dumps(value)}")
            print(outcome.get("output", ""), end="")
            print(f"  {outcome['status']} in {outcome['seconds']} s", flush=True)

    statuses = {name: outcome["status"] for name, outcome in results["steps"].items()}
    skipped_names = [name for name, status in statuses.items() if status == "skipped"]
    failed_names = [
        name for name, status in statuses.items() if status not in ("passed", "skipped")
    ]
    passed_count = len(statuses) - len(skipped_names) - len(failed_names)
    print(f"\n{passed_count} of {len(statuses)} steps passed. Results: {args.out}")
    if skipped_names:
        print(f"Skipped: {', '.join(skipped_names)}")
    if failed_names:
        print(f"Failed: {', '.join(failed_names)}")
    return 1 if failed_names else 0


raise SystemExit(main())

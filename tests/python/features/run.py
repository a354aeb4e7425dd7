"""Runs every `check_` function of the given modules of this directory, in one process.

Usage: run.py RESULTS MODULE...  A check asserts what must be true under any allocator, and may
return a value that must equal its value under PyTorch's. Each gets a JSON line in RESULTS/RANK.
"""

import importlib
import json
import os
import sys
import traceback
import unittest

import support


def run_check(check):
    try:
        support.reset_allocator_state()
        return {"value": check()}
    except unittest.SkipTest as reason:
        return {"skipped": str(reason)}
    except Exception:
        return {"error": traceback.format_exc()}


def main(results_directory, *modules):
    with open(
        os.path.join(results_directory, os.environ.get("RANK", "0")), "w", buffering=1
    ) as results_file:
        for module in modules:
            for name, check in list(vars(importlib.import_module(module)).items()):
                if name.startswith("check_"):
                    print(json.dumps([f"{module}.{name}", run_check(check)]), file=results_file)


if __name__ == "__main__":
    main(*sys.argv[1:])

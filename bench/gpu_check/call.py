"""Calls one function of a step: python -m bench.gpu_check.call FILE FUNCTION [ARGUMENTS RESULT]."""

import importlib
import json
import sys
from pathlib import Path

from bench import paths


def main(file: str, function: str, arguments: str = "[]", result_file: str = "") -> None:
    # Import by module name, so that multiprocessing workers can unpickle its functions.
    path = Path(file)
    if path.is_relative_to(paths.ROOT):
        module = ".".join(path.relative_to(paths.ROOT).with_suffix("").parts)
    else:
        sys.path.append(str(path.parent))
        module = path.stem
    result = getattr(importlib.import_module(module), function)(*json.loads(arguments))
    if result_file:
        Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])

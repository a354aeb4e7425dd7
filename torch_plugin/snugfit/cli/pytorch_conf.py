"""Explains a PYTORCH_CUDA_ALLOC_CONF that PyTorch rejects, using PyTorch's own parser."""

import json
import os
import re
import shlex
import subprocess
import sys

from snugfit.cli import allocator_settings

VARIABLE_NAMES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")

# Runs in a subprocess, because PyTorch may abort. Prints the error for each argument, or "".
_VALIDATION_SCRIPT = """
import resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import json, sys, torch

def get_error(text):
    try:
        torch._C._accelerator_setAllocatorSettings(text)
    except Exception as error:
        return str(error).splitlines()[0]
    return ""

print(json.dumps([get_error(text) for text in sys.argv[1:]]))
"""
# PyTorch accepts a backend only at load time, so the script cannot validate these.
_BACKENDS = {"native": "backend:native", "cudamallocasync": "backend:cudaMallocAsync"}
_BACKEND_ENTRY_PATTERN = re.compile(r"\bbackend\s*:\s*(native|cudaMallocAsync)\s*(,|$)")


def get_variable_name() -> str | None:
    """The variable that PyTorch reads, or None if neither is set."""
    return next((name for name in VARIABLE_NAMES if name in os.environ), None)


def copy_environment_without_settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in VARIABLE_NAMES}


def _validate_settings(texts: list[str], **variables: str) -> list[str] | None:
    """PyTorch's error message for each of `texts`, or None if `import torch` fails."""
    environment = (
        copy_environment_without_settings() | variables | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    )
    command = [sys.executable, "-c", _VALIDATION_SCRIPT, *texts]
    result = subprocess.run(command, env=environment, capture_output=True)
    return json.loads(result.stdout.splitlines()[-1]) if result.returncode == 0 else None


def _normalize_option(key: str, value: str) -> str:
    if key == "backend" and value.lower() in _BACKENDS:
        return _BACKENDS[value.lower()]
    keyword = value.lower()
    if key == "expandable_segments":
        keyword = {"1": "true", "0": "false"}.get(keyword, keyword)
    if keyword in ("true", "on", "yes", "false", "off", "no"):
        value = str(keyword in ("true", "on", "yes"))
    elif key.endswith("_mb") and (size := re.fullmatch(r"(\d+) ?([mg])i?b?", keyword)):
        value = str(int(size[1]) << (10 if size[2] == "g" else 0))
    return f"{key}:{value}"


def explain_invalid_settings() -> list[str]:
    """Returns no lines if PyTorch accepts the variable, or fails to load regardless of it."""
    name = get_variable_name()
    if name is None or not (text := os.environ[name]):
        return []
    exclusive_options = allocator_settings.get_exclusive_options()
    entries = [
        (key.lower().replace("-", "_"), value)
        for key, value in allocator_settings.split_entries(text)
    ]
    snugfit_entries = [f"{key}:{value}" for key, value in entries if key in exclusive_options]
    normalized_entries = [
        _normalize_option(key, value) for key, value in entries if key not in exclusive_options
    ]
    errors = _validate_settings([_BACKEND_ENTRY_PATTERN.sub("", text), *normalized_entries])
    if errors is None:
        return []
    original_error, *entry_errors = errors
    can_import = _validate_settings([], **{name: text}) is not None
    if can_import and not original_error:
        return []

    outcome = "PyTorch fails when CUDA starts" if can_import else "`import torch` aborts"
    lines = [
        f"{name}={text!r} is malformed, so {outcome}.",
        "PyTorch expects key:value pairs with commas between them, lower-case keys, True or False, "
        "plain numbers and no quotes.",
        *(
            f"{entry} is a snugfit option, and belongs in SNUGFIT_CONF."
            for entry in snugfit_entries
        ),
    ]
    valid_entries = []
    for entry, error in zip(normalized_entries, entry_errors, strict=True):
        if not error or entry in _BACKENDS.values():
            valid_entries.append(entry)
        elif entry.endswith(":"):
            lines.append(f"{entry[:-1]} has no value.")
        else:
            lines.append(f"PyTorch rejects {entry} ({error.rstrip('.')}).")
    fix_command = (
        f"export {name}={shlex.quote(','.join(valid_entries))}"
        if valid_entries
        else f"unset {name}"
    )
    if snugfit_entries:
        snugfit_conf = ",".join(filter(None, [os.environ.get("SNUGFIT_CONF"), *snugfit_entries]))
        fix_command += f"; export SNUGFIT_CONF={shlex.quote(snugfit_conf)}"
    return [*lines, f"To fix it, run: {fix_command}"]

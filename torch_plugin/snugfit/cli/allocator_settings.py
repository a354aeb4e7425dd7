"""Settings and sizes, parsed by the same C++ code that the allocator uses."""

import argparse
import ctypes
import os

from snugfit._errors import SnugfitError
from snugfit._native import call_json_function, load_core_library

_MIN_CAPACITY_BYTES = 2 << 20


def get_effective_settings() -> list[tuple[str, str, str]]:
    """Each option's name, value and source variable. The source is empty for a default."""
    settings = call_json_function("snugfit_effective_settings_json")
    return [(name, value, source) for name, value, source in settings]


def validate_environment() -> None:
    """Raises SnugfitError if the environment has a setting that the allocator would reject."""
    get_effective_settings()


def get_help_text() -> str:
    return str(call_json_function("snugfit_settings_help_json"))


def get_exclusive_options() -> list[str]:
    """The names of the options that are not shared with PyTorch."""
    return list(call_json_function("snugfit_exclusive_options_json"))


def split_entries(text: str) -> list[tuple[str, str]]:
    """Each key and value in `text`, in the syntax of SNUGFIT_CONF."""
    entries = call_json_function("snugfit_split_settings_json", os.fsencode(text))
    return [(key, value) for key, value in entries]


def parse_size(text: str, min_bytes: int = 0) -> int:
    """An argparse type that parses a size as the `limit` option does."""
    load_core_library()  # A missing library is not an error in `text`.
    arguments = os.fsencode(text), ctypes.c_size_t(min_bytes)
    try:
        return int(call_json_function("snugfit_parse_size_json", *arguments))
    except SnugfitError as error:
        raise argparse.ArgumentTypeError(f"'{text}' {error}") from None


def parse_capacity(text: str) -> int:
    """An argparse type for the memory size of a simulated GPU."""
    return parse_size(text, _MIN_CAPACITY_BYTES)

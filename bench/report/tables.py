"""Formats Markdown tables, and replaces the generated regions of a page."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bench.report.targets import MIB, Target
from bench.report.traces import Case


def format_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], text_column_count: int = 1
) -> str:
    """Left-aligns the first `text_column_count` columns, and right-aligns the others."""

    def format_row(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    separator = "|" + "---|" * text_column_count + "--:|" * (len(headings) - text_column_count)
    return "\n".join([format_row(headings), separator, *map(format_row, rows)])


def format_mib(byte_count: float) -> str:
    return f"{byte_count / MIB:,.0f}"


def _format_target_value(target: Target, cases: Sequence[Case]) -> str:
    if (value := target.compute_value(cases)) is None:
        return "-"
    precision = 0 if math.isclose(value, round(value)) or abs(value) >= 200 else 2
    if target.is_met(value):
        return f"{value:,.{precision}f}{target.unit}"
    # A missed target gets one more digit, so that its value rarely rounds to the bound.
    return f"**{value:,.{precision and precision + 1}f}{target.unit}, missed**"


def format_targets(comparisons: Sequence[tuple[Sequence[Target], Sequence[Case]]]) -> str:
    """One row for each target, with its value over all cases and over each set of traces."""
    set_names = list(dict.fromkeys(c.trace.set_name for _, cases in comparisons for c in cases))
    if len(set_names) == 1:
        set_names = []
    rows = [
        [
            target.title,
            f"{target.relation} {target.bound:g}{target.unit}",
            _format_target_value(target, cases),
            *(
                _format_target_value(target, [c for c in cases if c.trace.set_name == set_name])
                for set_name in set_names
            ),
        ]
        for targets, cases in comparisons
        for target in targets
    ]
    return format_table(["Metric", "Target", "All traces", *set_names], rows, text_column_count=2)


def _find_region(page: Path, text: str, part: str) -> re.Match[str]:
    start, end = f"<!-- generated: {part} -->", "<!-- end -->"
    match = re.search(f"{re.escape(start)}((?:(?!<!--).)*){re.escape(end)}", text, re.DOTALL)
    if match is None:
        raise SystemExit(f"{page} needs the lines {start} and {end}")
    return match


def check_region_exists(page: Path, part: str) -> None:
    """Call this before a long measurement, whose result replace_region could otherwise reject."""
    if not page.is_file():
        raise SystemExit(f"{page} is missing")
    _find_region(page, page.read_text("utf-8"), part)


def replace_region(page: Path, part: str, markdown: str) -> None:
    text = page.read_text("utf-8")
    start, end = _find_region(page, text, part).span(1)
    page.write_text(f"{text[:start]}\n\n{markdown}\n\n{text[end:]}", "utf-8")

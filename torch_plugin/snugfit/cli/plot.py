"""Draws the live and reserved memory of replays over time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from snugfit._errors import SnugfitError

ReplayResult = Mapping[str, Any]

# A color-blind-safe palette, with line styles for monochrome printing.
_LINE_STYLES = {
    "snugfit": ("#0072b2", "-"),
    "torch": ("#d55e00", "--"),
    "torch-expandable": ("#009e73", "-."),
}
_MAX_PANELS_PER_COLUMN = 4


def validate_output_path(path: Path) -> None:
    """Rejects an unusable `path` before the replay, which can be slow."""
    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise SnugfitError(f"cannot plot to {path}: end its name in .png, .svg or .pdf")
    if path.is_dir() or not path.parent.is_dir():
        raise SnugfitError(f"cannot plot to {path}: it must be a file in an existing directory")


def save_plot(traces: Sequence[Sequence[ReplayResult]], path: Path) -> None:
    """Saves one panel for each trace. Each result must include its timeline."""
    column_count = ceil(len(traces) / _MAX_PANELS_PER_COLUMN)
    row_count = ceil(len(traces) / column_count)
    figure = Figure(figsize=(9 * column_count, 3.6 * row_count + 0.4), layout="constrained")
    figure.suptitle("Memory on a simulated GPU")
    for index, results in enumerate(traces):
        _draw_panel(figure.add_subplot(row_count, column_count, index + 1), results)
    try:
        figure.savefig(path, dpi=120)
    except OSError as error:
        raise SnugfitError(f"cannot plot to {path}: {error.strerror}") from error


def _draw_panel(axes: Axes, results: Sequence[ReplayResult]) -> None:
    max_reserved_bytes = max(result["peak_held_bytes"] for result in results)
    unit, scale = ("GiB", 1 << 30) if max_reserved_bytes >= 2 << 30 else ("MiB", 1 << 20)

    def get_series(result: ReplayResult, column: int) -> tuple[list[int], list[float]]:
        points = [(0, 0, 0), *result["timeline"]]
        return [point[0] for point in points], [point[column] / scale for point in points]

    def format_label(name: str, peak: int) -> str:
        return f"{name}\npeak {peak / scale:,.2f} {unit}"

    longest_replay = max(results, key=lambda result: result["allocations"])
    live_label = format_label("live", longest_replay["peak_live_bytes"])
    axes.fill_between(
        *get_series(longest_replay, 1), step="pre", color="#c8c8c8", linewidth=0, label=live_label
    )
    for result in results:
        color, line_style = _LINE_STYLES[result["allocator"]]
        name = format_label(f"reserved by {result['allocator']}", result["peak_held_bytes"])
        x, y = get_series(result, 2)
        if not result["finished"]:
            name += ", then out of memory"
            axes.plot(x[-1], y[-1], "X", color=color, markersize=9)
        axes.step(x, y, color=color, linestyle=line_style, linewidth=1.6, label=name)

    axes.set_title(Path(longest_replay["trace"]).name, loc="left", parse_math=False)
    axes.set(xlabel="Allocations made", ylabel=unit, xlim=(0, None), ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, labelspacing=0.9)

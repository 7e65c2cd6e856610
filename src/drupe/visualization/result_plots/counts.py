"""The plot of the counts of many files."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from drupe.visualization.figures import create_figure, disable_math_text

if TYPE_CHECKING:
    from drupe.counting.results import CountResults

_MAX_BAR_COUNT = 40
_MAX_BIN_COUNT = 40
_MAX_LABEL_LENGTH = 40
_COLOR = "#2f6b3c"


@disable_math_text
def plot_counts(results: "CountResults") -> Figure:
    """Return a bar for each file, stacked by class, or a histogram of the counts if there are too many files."""
    file_count = len(results)
    has_bars = file_count <= _MAX_BAR_COUNT
    figure = create_figure((8, max(2.5, 1.4 + 0.25 * file_count) if has_bars else 4))
    axes = figure.subplots()
    if has_bars:
        _draw_bars(axes, results)
    else:
        _draw_histogram(axes, results)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    title = f"{results.total:,} fruit in {file_count:,} files"
    axes.set_title(f"{title}; {len(results.failures):,} not counted" if results.failures else title)
    return figure


def _draw_bars(axes: Axes, results: "CountResults") -> None:
    names = [str(file_count.input_file.name) for file_count in results]
    positions, totals = np.arange(len(names)), np.zeros(len(names), int)
    for class_name in results.classes:
        counts = np.array([file_count.counts_by_class[class_name] for file_count in results], int)
        bars = axes.barh(positions, counts, left=totals, color=None if results.class_columns else _COLOR)
        totals = totals + counts
    axes.bar_label(bars, [f"{total:,}" for total in totals], padding=3)
    labels = [name if len(name) <= _MAX_LABEL_LENGTH else f"…{name[1 - _MAX_LABEL_LENGTH :]}" for name in names]
    axes.set_yticks(positions, labels)
    axes.set(xlabel="fruit", xlim=(0, 1.1 * totals.max(initial=1)))
    axes.invert_yaxis()
    if results.class_columns:
        axes.legend(axes.containers, results.classes, loc="upper left", bbox_to_anchor=(1, 1))


def _draw_histogram(axes: Axes, results: "CountResults") -> None:
    counts = np.array([file_count.count for file_count in results])
    bin_width = np.ptp(counts) // _MAX_BIN_COUNT + 1  # each bin holds the same number of integers
    bin_edges = np.arange(counts.min(), counts.max() + bin_width + 1, bin_width) - 0.5
    axes.hist(counts, bin_edges.tolist(), color=_COLOR)
    axes.set(xlabel="fruit per file", ylabel="files")

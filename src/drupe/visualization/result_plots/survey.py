"""The figures of `Survey.plot` and `SurveyPlan.plot`."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from drupe.survey.sampling_plan import SheetRow
from drupe.survey.yield_estimates import YieldEstimate
from drupe.visualization.figures import create_figure, disable_math_text
from drupe.visualization.survey_plots import GREEN, RED, configure_grid_axes, create_block_panels

_AXIS_LABELS = {"kilograms": "kilograms", "fruit": "fruit", "visible_fruit": "visible fruit, which is not a yield"}


@disable_math_text
def plot_block_estimates(blocks: Sequence[YieldEstimate]) -> Figure:
    """Plot a bar with its interval for each block, in the most informative unit that the most blocks have."""
    field_name = max(_AXIS_LABELS, key=lambda name: sum(bool(getattr(block, name)) for block in blocks))
    figure = create_figure((7, 1.2 + 0.4 * len(blocks)))
    axes = figure.subplots()
    for index, block in enumerate(blocks):
        if estimate := getattr(block, field_name):
            errors = np.abs(np.subtract(estimate.interval(), estimate.value))[:, None]
            axes.barh(index, estimate.value, xerr=errors, color=GREEN, alpha=0.7, capsize=4)
    axes.set_yticks(range(len(blocks)), [block.name for block in blocks])
    axes.set(xlabel=f"{_AXIS_LABELS[field_name]} (95 % interval)", ylabel="block", ylim=(len(blocks) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return figure


@disable_math_text
def plot_selected_trees(sheet: Sequence[SheetRow]) -> Figure:
    """Plot each block's selected trees by number and row. Those to count manually are ringed."""
    rows_by_block = defaultdict(list)
    for row in sheet:
        rows_by_block[row.block].append(row)
    figure, panels = create_block_panels(rows_by_block)
    for name, axes in panels.items():
        rows = rows_by_block[name]
        x, y, is_measured = np.array([(row.tree, row.row or 1, row.needs_manual_count) for row in rows]).T
        axes.scatter(x, y, 25, color=GREEN, label="photograph")
        axes.scatter(x[is_measured > 0], y[is_measured > 0], 110, facecolors="none", edgecolors=RED, label="hand-count")
        configure_grid_axes(axes, rows[0].row is not None)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure

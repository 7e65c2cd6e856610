"""The charts of a survey's report. Each is small, so that its text stays legible on a phone."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from drupe.i18n import Language, Message, translate
from drupe.survey.estimation import Survey
from drupe.survey.records import DEFAULT_BLOCK, format_block_label, normalize_label
from drupe.survey.tree_yields import TreeYield, estimate_tree_yields
from drupe.visualization.figures import create_figure, disable_math_text

MAX_PANELS = 12
GREEN, RED = "#2f6b3c", "#b3352f"

_METERS_PER_DEGREE = 111_320
_CHART_SIZE_INCHES = (4.2, 3.3)
_MAX_TITLE_COLUMNS = 24
_FIGURE_WIDTH_INCHES = 9
_PANEL_HEIGHTS_INCHES = (4, 3.6, 2.8)  # with one, two and three panels in a row


def create_block_panels(block_names: Iterable[str], language: Language = "en") -> tuple[Figure, dict[str, Axes]]:
    """Create a figure with titled axes for each of the first `MAX_PANELS` blocks."""
    names = list(block_names)[:MAX_PANELS]
    column_count = min(len(names), len(_PANEL_HEIGHTS_INCHES))
    row_count = math.ceil(len(names) / column_count)
    figure = create_figure((_FIGURE_WIDTH_INCHES, row_count * _PANEL_HEIGHTS_INCHES[column_count - 1]))
    panels = {name: figure.add_subplot(row_count, column_count, index) for index, name in enumerate(names, 1)}
    for name, axes in panels.items():
        _style_axes(axes, name, language)
    return figure, panels


@disable_math_text
def plot_calibration(survey: Survey, language: Language) -> list[Figure]:
    """Plot each calibrated block's manual measurements against its visible counts, with the factor."""
    trees_by_block, figures = _group_photographed_trees(survey), []
    for block in survey.blocks[:MAX_PANELS]:
        if not block.factor or block.method == "borrowed factor":
            continue
        figure, axes = _create_chart(block.name, language)
        trees = [result.tree for result in trees_by_block[block.name]]
        pairs = [(tree.visible_count, tree.get_measurement(block.measure)) for tree in trees]
        visible_counts, measurements = np.array(pairs, float).T
        x_limits = np.array([0, 1.05 * visible_counts.max()])
        axes.fill_between(x_limits, *np.outer(block.factor.interval(), x_limits), color=GREEN, alpha=0.12, linewidth=0)
        axes.plot(x_limits, block.factor.value * x_limits, color=GREEN)
        axes.plot(visible_counts, measurements, "o", color=RED)
        axes.plot(visible_counts, np.zeros(len(visible_counts)), "|", color="gray", markersize=14)
        y_label = Message("fruit counted by hand") if block.measure == "counted" else Message("kg harvested")
        _label_axes(axes, Message("fruit seen by the camera"), y_label, language)
        axes.set(xlim=x_limits, ylim=(0, None))
        figures.append(figure)
    return figures


@disable_math_text
def plot_sizes(survey: Survey, language: Language) -> list[Figure]:
    """Plot a histogram of each block's sizes, with the limits of its grades."""
    figures = []
    for block in survey.blocks[:MAX_PANELS]:
        if not block.sizes:
            continue
        figure, axes = _create_chart(block.name, language)
        axes.stairs(*block.sizes.compute_histogram(), fill=True, color=GREEN, alpha=0.7)
        for estimate in block.sizes.grades[1:]:
            axes.axvline(estimate.grade.minimum, color=RED, linestyle="--")
        x_label = Message("diameter, mm") if block.sizes.unit == "mm" else Message("weight, g")
        _label_axes(axes, x_label, Message("measured fruit"), language)
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        figures.append(figure)
    return figures


@disable_math_text
def plot_tree_maps(survey: Survey, language: Language) -> list[Figure]:
    """Draw one map of all blocks whose trees mostly have GPS positions, and each other block by row and number."""
    trees_by_block, figures = _group_photographed_trees(survey), []
    located_blocks = {
        name: located_trees
        for name, trees in trees_by_block.items()
        if 2 * len(located_trees := [result for result in trees if result.tree.position]) > len(trees)
    }
    if located_blocks:
        figures.append(_plot_farm_map(located_blocks, language))
    for name, trees in list(trees_by_block.items())[:MAX_PANELS]:
        if name not in located_blocks:
            figure, axes = _create_chart(name, language)
            x = _convert_labels_to_coordinates([result.tree.name.tree for result in trees])
            y = _convert_labels_to_coordinates([result.tree.name.row for result in trees])
            configure_grid_axes(axes, bool(trees[0].tree.name.row), language)
            _draw_trees(figure, axes, np.array([x, y]), trees, language)
            figures.append(figure)
    return figures


def _plot_farm_map(trees_by_block: dict[str, list[TreeYield]], language: Language) -> Figure:
    figure, axes = _create_chart(DEFAULT_BLOCK, language)
    figure.set_figheight(figure.get_figwidth())
    trees = [result for block_trees in trees_by_block.values() for result in block_trees]
    latitude, longitude = np.array([result.tree.position for result in trees]).T
    east = ((longitude - longitude[0] + 180) % 360 - 180) * np.cos(np.radians(latitude.mean()))
    points_xy = np.array([east - east.min(), latitude - latitude.min()]) * _METERS_PER_DEGREE
    _draw_trees(figure, axes, points_xy, trees, language)
    block_names = np.array([result.tree.name.block for result in trees])
    for name in [name for name in trees_by_block if name != DEFAULT_BLOCK]:
        x, y = points_xy[:, block_names == name]
        is_left = x.mean() <= points_xy[0].mean()  # each label extends toward the center of the map
        anchor_xy, alignment = (x.min() if is_left else x.max(), y.max()), "left" if is_left else "right"
        axes.annotate(_wrap_label(name), anchor_xy, (0, 6), textcoords="offset points", ha=alignment, size=9)
    _label_axes(axes, Message("metres east"), Message("metres north"), language)
    axes.margins(0.12)
    axes.set_aspect("equal", "datalim")
    return figure


def _draw_trees(figure: Figure, axes: Axes, points_xy: np.ndarray, trees: list[TreeYield], language: Language) -> None:
    """Color by calibrated fruit if every tree has it, and otherwise by visible count."""
    is_calibrated = all(result.fruit is not None for result in trees)
    counts = np.array([result.fruit if is_calibrated else result.tree.visible_count for result in trees])
    is_measured = np.array([result.tree.is_measured for result in trees])
    area = float(np.clip(2000 / len(trees), 2, 50))
    x, y = points_xy
    max_count = max(min(counts.max(), 2 * np.percentile(counts, 75)), 1)  # an outlier must not fade the others
    markers = axes.scatter(
        x, y, area, counts, cmap="YlGn", vmin=0, vmax=max_count, edgecolors="#555", linewidths=area / 150
    )
    axes.scatter(x[is_measured], y[is_measured], 2.4 * area, facecolors="none", edgecolors=RED)
    label = Message("fruit on the tree") if is_calibrated else Message("fruit seen")
    figure.colorbar(
        markers, ax=axes, extend="max" if counts.max() > max_count else "neither", label=translate(label, language)
    )


def _create_chart(block_name: str, language: Language) -> tuple[Figure, Axes]:
    figure = create_figure(_CHART_SIZE_INCHES)
    figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.1)  # the browser's fonts have other metrics
    axes = figure.add_subplot()
    _style_axes(axes, block_name, language)
    axes.locator_params(nbins=5)
    return figure, axes


def _style_axes(axes: Axes, block_name: str, language: Language) -> None:
    if block_name != DEFAULT_BLOCK:
        axes.set_title(translate(format_block_label(_wrap_label(block_name)), language))
    axes.spines[["top", "right"]].set_visible(False)


def _wrap_label(name: str) -> str:
    """Most characters outside ASCII that are common here are twice as wide."""
    text = "".join(filter(str.isprintable, name))
    return textwrap.fill(text, _MAX_TITLE_COLUMNS // (1 if text.isascii() else 2), max_lines=3, placeholder="…")


def configure_grid_axes(axes: Axes, has_rows: bool, language: Language = "en") -> None:
    """Label axes whose coordinates are tree and row numbers."""
    _label_axes(axes, Message("tree"), Message("row"), language)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_visible(has_rows)


def _label_axes(axes: Axes, x_label: Message, y_label: Message, language: Language) -> None:
    axes.set(xlabel=translate(x_label, language), ylabel=translate(y_label, language))


def _group_photographed_trees(survey: Survey) -> dict[str, list[TreeYield]]:
    """Only each block's latest date is included."""
    latest_dates, trees_by_block = {block.name: block.date for block in survey.blocks}, defaultdict(list)
    for result in estimate_tree_yields(survey):
        if result.tree.visible_count is not None and result.tree.date == latest_dates[result.tree.name.block]:
            trees_by_block[result.tree.name.block].append(result)
    return trees_by_block


def _convert_labels_to_coordinates(labels: list[str]) -> np.ndarray:
    """Integers keep their values. Other labels are numbered in order of first appearance."""
    names = list(map(normalize_label, labels))
    if all(name.isascii() and name.isdecimal() and len(name) < 10 for name in names):
        return np.array(names, int)
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names), 1)}
    return np.array([numbers[name] for name in names])

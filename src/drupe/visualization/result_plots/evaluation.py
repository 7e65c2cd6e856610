"""Plots of evaluated models: precision-recall curves, counts, confusion matrices and attention heat maps."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from drupe.evaluation.evaluator import Evaluation
from drupe.metrics.detection_metrics import RECALL_STEPS, compute_precision_curves
from drupe.visualization.figures import create_figure, disable_math_text

_MAX_LABEL_LENGTH = 36
_MAX_PANEL_COLUMNS = 3
_MARKERS = "os^Dv"
_HEAT_MAP_INCHES = 2.4
_HEAT_MAP_OPACITY = 0.65


@disable_math_text
def plot_precision_recall(evaluations: Sequence[Evaluation]) -> Figure:
    """Plot each model's curve at IoU 0.5, with a dot at its confidence threshold."""
    figure = create_figure((7, 5.5))
    axes = figure.subplots()
    for evaluation in evaluations:
        metrics = evaluation.metrics
        precision = compute_precision_curves(evaluation.image_matches)[0] * (1 if evaluation.has_scores else np.nan)
        summary = f"AP50 {metrics.ap50:.3f}" if evaluation.has_scores else "no scores"
        (line,) = axes.plot(RECALL_STEPS, precision, label=f"{_shorten_name(evaluation.model_name)} ({summary})")
        axes.plot(metrics.recall, metrics.precision, "o", color=line.get_color(), clip_on=False)
    has_classes = any(len(evaluation.classes) > 1 for evaluation in evaluations)
    title = "At IoU 0.5; dots mark thresholds" + "\nCurves are means over the classes; dots pool them" * has_classes
    axes.set(title=title, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    return _add_grid_and_legend(figure, axes)


@disable_math_text
def plot_counts(evaluations: Sequence[Evaluation]) -> Figure:
    """Plot each image's predicted count against its ground-truth count, with the line on which they are equal."""
    figure = create_figure((7, 6.5 + 0.25 * len(evaluations)))
    axes = figure.subplots()
    max_count = 1
    for index, evaluation in enumerate(evaluations):
        counts = np.array([(row["labelled"], row["counted"]) for row in evaluation.list_image_rows()])
        metrics, max_count = evaluation.metrics, max(max_count, int(counts.max()))
        summary = f"MAE {metrics.count_error:.2f}, RMSE {metrics.count_rmse:.2f}"
        summary += "" if metrics.count_r2 is None else f", R² {metrics.count_r2:.3f}"
        label = f"{_shorten_name(evaluation.model_name)} ({summary})"
        axes.scatter(
            counts[:, 0],
            counts[:, 1],
            s=28,
            alpha=0.6,
            marker=_MARKERS[index % len(_MARKERS)],
            label=label,
            clip_on=False,
        )
    axes.axline((0, 0), slope=1, color="0.4", linewidth=1, linestyle="--")
    limits = (0, 1.05 * max_count)
    axes.set(title="Fruit in each photo", xlabel="labelled", ylabel="counted", xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return _add_grid_and_legend(figure, axes)


@disable_math_text
def plot_confusion_matrices(evaluations: Sequence[Evaluation]) -> Figure:
    """Plot each model's confusion matrix, shaded by the fraction of the row, or for the background of the column."""
    column_count = min(len(evaluations), _MAX_PANEL_COLUMNS)
    row_count = math.ceil(len(evaluations) / column_count)
    panel_inches = min(3.6 + 0.45 * max(len(evaluation.classes) for evaluation in evaluations), 20)
    figure = create_figure((panel_inches * column_count, panel_inches * row_count))
    for number, evaluation in enumerate(evaluations, 1):
        axes = figure.add_subplot(row_count, column_count, number)
        counts = evaluation.compute_confusion_matrix()
        fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        fractions[-1] = counts[-1] / np.maximum(counts.sum(0), 1)
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts):
            color = "white" if fractions[row, column] > 0.6 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=color)
        names = [_shorten_name(name) for name in evaluation.classes]
        axes.set_xticks(range(len(counts)), [*names, "(missed)"], rotation=30, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(counts)), [*names, "(background)"])
        axes.set(xlabel="predicted", ylabel="labelled")
        title = f"{_shorten_name(evaluation.model_name)}\nthreshold {evaluation.threshold:.3g}, IoU 0.5"
        axes.set_title(title, fontsize="medium")
    return figure


@disable_math_text
def plot_attention(evaluation: Evaluation) -> Figure:
    """Plot a row for each sample: the input with its labels, and each CBAM block's spatial weights over it."""
    samples = evaluation.attention_samples
    block_names = list(samples[0].maps)
    figure = create_figure((_HEAT_MAP_INCHES * (len(block_names) + 1), _HEAT_MAP_INCHES * len(samples) + 1))
    grid = figure.subplots(len(samples), len(block_names) + 1, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    figure.suptitle(f"{_shorten_name(evaluation.model_name)}: CBAM spatial attention")
    grid[0, 0].set_title("input and labels", fontsize="small")
    for axes, sample in zip(grid[:, 0], samples, strict=True):
        axes.imshow(sample.crop)
        axes.set_ylabel(_shorten_name(sample.image_name), fontsize="x-small")
        for (x, y), (width, height) in zip(sample.ground_truth.xyxy[:, :2], sample.ground_truth.size_wh, strict=True):
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), width, height, fill=False, edgecolor="white", linewidth=0.7))
    for column, name in zip(grid.T[1:], block_names, strict=True):
        weights = np.concatenate([sample.maps[name].ravel() for sample in samples])
        for axes, sample in zip(column, samples, strict=True):
            extent = axes.imshow(sample.crop.mean(2), cmap="gray", vmin=0, vmax=255).get_extent()
            style = {"cmap": "inferno", "alpha": _HEAT_MAP_OPACITY, "interpolation": "bilinear", "extent": extent}
            heat_map = axes.imshow(sample.maps[name], vmin=weights.min(), vmax=weights.max(), **style)
        stride = samples[0].crop.shape[0] // samples[0].maps[name].shape[0]
        column[0].set_title(f"{name}\nstride {stride}", fontsize="small")
        colorbar = figure.colorbar(heat_map, ax=column, location="bottom", pad=0.01, shrink=0.85, ticks=MaxNLocator(3))
        colorbar.ax.ticklabel_format(useOffset=False)
    return figure


def _add_grid_and_legend(figure: Figure, axes: Axes) -> Figure:
    """The legend has one column, because its entries hold paths and figures."""
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center")
    return figure


def _shorten_name(name: str) -> str:
    """Keep the end, which tells paths apart."""
    return name if len(name) <= _MAX_LABEL_LENGTH else f"…{name[1 - _MAX_LABEL_LENGTH :]}"


PLOT_BY_NAME: dict[str, Callable[[Sequence[Evaluation]], Figure]] = {
    "precision-recall": plot_precision_recall,
    "counted-labelled": plot_counts,
    "confusion-matrix": plot_confusion_matrices,
}

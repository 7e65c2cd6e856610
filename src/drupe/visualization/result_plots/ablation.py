"""Plots of an ablation study."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from drupe.ablation.results import TableResult
from drupe.visualization.figures import create_figure, disable_math_text
from drupe.visualization.result_plots.training import plot_training_curves

_ROW_HEIGHT_INCHES = 0.35
_TABLE_MARGIN_INCHES = 1.1  # for the title and the axis


def plot_ablation_curves(result: TableResult) -> Figure:
    """Plot the training curves of each row and seed."""
    return plot_training_curves({name: [run.history for run in runs] for name, runs in result.runs_by_row.items()})


@disable_math_text
def plot_ablation_scores(results: Sequence[TableResult]) -> Figure:
    """Plot each row's AP50, for each seed and as a mean. A band marks the seed noise around the first row."""
    heights = [_TABLE_MARGIN_INCHES + _ROW_HEIGHT_INCHES * len(result.runs_by_row) for result in results]
    figure = create_figure((8, sum(heights)))
    for axes, result in zip(
        figure.subplots(len(results), squeeze=False, height_ratios=heights).flat, results, strict=True
    ):
        names = list(result.runs_by_row)
        means = [result.compute_mean_scores(name)["ap50"] for name in names]
        if (seed_noise := result.compute_seed_noise()) is not None:
            axes.axvspan(means[0] - seed_noise, means[0] + seed_noise, color="0.9", label="seed noise")
        seed_points = [(run.ap50, index) for index, name in enumerate(names) for run in result.runs_by_row[name]]
        axes.plot(*zip(*seed_points, strict=True), "|", color="C0", markersize=10, label="one seed")
        axes.plot(means, range(len(names)), "o", color="C0", label="mean")
        axes.set_yticks(range(len(names)), names)
        axes.set(title=result.table.title, xlabel="AP50", ylim=(len(names) - 0.5, -0.5))
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    return figure

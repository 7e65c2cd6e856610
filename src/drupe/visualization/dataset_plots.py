"""Plots that summarize a dataset."""

import numpy as np
from matplotlib.figure import Figure

from drupe.datasets.dataset import Dataset
from drupe.visualization.figures import add_grid_and_legend, create_figure, disable_math_text

_MIN_LOG2_SIZE, _MAX_LOG2_SIZE = 1, 11  # sizes beyond 2 to 2048 px fall in the outermost bins
_BINS_PER_OCTAVE = 4


@disable_math_text
def plot_box_sizes(dataset: Dataset) -> Figure:
    """Plot each split's histogram of box sizes (the square root of the area), on a logarithmic axis."""
    figure = create_figure((8, 3.6))
    axes = figure.subplots()
    bin_edges = np.linspace(_MIN_LOG2_SIZE, _MAX_LOG2_SIZE, (_MAX_LOG2_SIZE - _MIN_LOG2_SIZE) * _BINS_PER_OCTAVE + 1)
    for split, images in dataset.group_by_split().items():
        sizes_px = np.concatenate([image.boxes.side for image in images])
        log2_sizes = np.log2(sizes_px.clip(2**_MIN_LOG2_SIZE, 2**_MAX_LOG2_SIZE))
        axes.hist(log2_sizes, bin_edges.tolist(), histtype="step", label=split)
    exponents = range(_MIN_LOG2_SIZE, _MAX_LOG2_SIZE + 1)
    axes.set_xticks(exponents, [str(2**exponent) for exponent in exponents])
    axes.set(title="Labelled fruit", xlabel="size in pixels", ylabel="fruit")
    return add_grid_and_legend(figure, axes)

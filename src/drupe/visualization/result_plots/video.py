"""The plot of a video count."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from drupe.visualization.figures import add_grid_and_legend, create_figure

if TYPE_CHECKING:
    from drupe.tracking.results import VideoCount

_BINS_PER_FRAME_LENGTH = 8
_MAX_BIN_COUNT = 300


def plot_fruit_along_row(video_count: "VideoCount") -> Figure:
    """Return a histogram of the fruit's positions along the row, with the far row as an outline."""
    near_positions = video_count.position[video_count.is_near]
    far_positions = video_count.position[~video_count.is_near]
    extent = np.concatenate([video_count.position, [-0.5, 0.5]])  # covers at least the first frame
    edge_count = int(np.clip(_BINS_PER_FRAME_LENGTH * np.ptp(extent), _BINS_PER_FRAME_LENGTH, _MAX_BIN_COUNT))
    bin_edges = np.linspace(extent.min(), extent.max(), edge_count).tolist()

    figure = create_figure((10, 3.6))
    axes = figure.subplots()
    axes.hist(near_positions, bin_edges, color="#2f6b3c", label=f"near row: {len(near_positions)}")
    if len(far_positions):
        label = f"row behind, not counted: {len(far_positions)}"
        axes.hist(far_positions, bin_edges, color="grey", histtype="step", label=label)
    axes.set(title="Fruit along the row", xlabel="distance from the start, in frame lengths", ylabel="fruit")
    return add_grid_and_legend(figure, axes)

"""The plot of an exported model's parity with its source model."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from drupe.visualization.figures import create_figure, disable_math_text

if TYPE_CHECKING:
    from drupe.export.results import ExportResult

_COLOR = "#2f6b3c"


@disable_math_text
def plot_export_parity(result: "ExportResult") -> Figure:
    """Return a scatter plot of the matched boxes' confidences, and a histogram of their corner errors."""
    parity = result.parity
    figure = create_figure((8, 3.8))
    figure.suptitle(
        f"{result.path.name} ({result.precision}): {parity.agreement:.1%} of {parity.reference_count} boxes"
    )
    confidence_axes, error_axes = figure.subplots(1, 2)
    confidence_axes.plot((0, 1), (0, 1), color="0.7", linewidth=1, zorder=0)
    confidence_axes.scatter(parity.reference_boxes.confidence, parity.exported_boxes.confidence, s=12, color=_COLOR)
    confidence_axes.set(
        xlabel="confidence in the source model", ylabel="confidence in the file", xlim=(0, 1), ylim=(0, 1)
    )
    corner_errors = np.abs(parity.reference_boxes.xyxy - parity.exported_boxes.xyxy).mean(1)
    error_axes.hist(corner_errors, bins=20, color=_COLOR)
    error_axes.set(xlabel="mean corner error (px)", ylabel="boxes")
    return figure

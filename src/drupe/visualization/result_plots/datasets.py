"""The `plot` methods of dataset results."""

from typing import Literal

from matplotlib.figure import Figure
from PIL import Image

from drupe.datasets.dataset import Dataset
from drupe.errors import UsageError
from drupe.visualization.contact_sheets import draw_contact_sheet
from drupe.visualization.dataset_plots import plot_box_sizes


def plot_dataset(dataset: Dataset, kind: Literal["contact_sheet", "box_sizes"]) -> Image.Image | Figure:
    """Return a contact sheet as a PIL image, or the histogram of box sizes as a Matplotlib figure."""
    if kind == "contact_sheet":
        return Image.fromarray(draw_contact_sheet(dataset))
    if kind == "box_sizes":
        return plot_box_sizes(dataset)
    raise UsageError(f"kind must be 'contact_sheet' or 'box_sizes', got {kind!r}")

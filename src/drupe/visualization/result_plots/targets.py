"""`LocateResult.plot`"""

from PIL import Image

from drupe.picking.targets import LocateResult
from drupe.visualization.targets import draw_targets


def plot_targets(result: LocateResult) -> Image.Image:
    """Return the overlay of `draw_targets` as a PIL image, which notebooks display."""
    return Image.fromarray(draw_targets(result))

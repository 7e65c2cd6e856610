"""The implementation of `Detections.plot`."""

from PIL import Image

from drupe.boxes.detections import Detections
from drupe.media.pyramid import ChannelOrder, ImageSource, create_pyramid
from drupe.visualization.detections import draw_detections


def plot_detections(detections: Detections, image: ImageSource, channel_order: ChannelOrder = "rgb") -> Image.Image:
    """Return a full-size RGB copy of `image` with a ring around each box."""
    canvas = create_pyramid(image, channel_order).resize(1).copy()
    draw_detections(canvas, detections)
    return Image.fromarray(canvas)

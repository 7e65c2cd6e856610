"""The input of the stalk network, which training and inference share."""

import cv2
import numpy as np

from drupe.boxes.detections import Detections
from drupe.media.image import ImageArray

_FRUIT_COLOR_RGB = (255, 0, 255)


def compute_fruit_size(fruit: Detections) -> float:
    """Return the area-weighted median of sqrt(area), so that distant fruit in the background has little effect."""
    sizes = np.sort(fruit.side)
    cumulative_area = np.square(sizes).cumsum()
    return float(sizes[cumulative_area.searchsorted(cumulative_area[-1] / 2)])


def mask_fruit(image: ImageArray, fruit: Detections) -> None:
    """Fill the ellipse of each box in place. The network then gets the fruit's positions, and not its color."""
    for center_xy, size_wh in zip(fruit.center_xy.tolist(), fruit.size_wh.tolist(), strict=True):
        cv2.ellipse(image, (center_xy, size_wh, 0), _FRUIT_COLOR_RGB, cv2.FILLED)

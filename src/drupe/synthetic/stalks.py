"""Synthetic stalks of litchi bunches."""

import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import Detections, FloatArray
from drupe.media.image import ImageArray
from drupe.synthetic.canopy import draw_foliage
from drupe.synthetic.sprites import FRUIT_STYLES, paint_fruit

# Lengths are in fruit sizes.
_BRANCH_HEIGHT = 1.0  # from the top of the bunch to the fork
_MAIN_STALK_LENGTH = 1.6
_MAIN_STALK_WIDTH, _BRANCH_WIDTH = 0.14, 0.07
_STALK_COLOR_RGB = 170, 135, 100

_BUNCH_IMAGE_WH, _LEAF_SIZE_PX, _FRUIT_SIZE_PX = (400, 300), 70, 38
_BUNCH_CENTERS_XY = (160, 190), (200, 200), (240, 190), (180, 236), (222, 238)


def draw_bunch(seed: int = 0) -> tuple[ImageArray, FloatArray]:
    """Return a 400×300 RGB image of five litchi on one stalk, and the ends (2, 2) of the main stalk."""
    rng = np.random.default_rng(seed)
    canvas = draw_foliage(_BUNCH_IMAGE_WH, _LEAF_SIZE_PX, rng)
    xyxy = [paint_fruit(canvas, xy, _FRUIT_SIZE_PX, FRUIT_STYLES["litchi"], rng) for xy in _BUNCH_CENTERS_XY]
    bunch = Detections.from_arrays(xyxy)
    return canvas, paint_stalk(canvas, bunch, bunch)[1]


def paint_stalk(canvas: ImageArray, bunch: Detections, all_fruit: Detections) -> tuple[NDArray[np.bool_], FloatArray]:
    """Paint a vertical main stalk above `bunch`, with a branch to each of its fruit, in place.

    Args:
        canvas: The (H, W, 3) RGB image.
        bunch: The boxes of the bunch's fruit; at least one.
        all_fruit: The boxes of the fruit that the stalk passes behind.

    Returns:
        The (H, W) mask of the painted pixels, and the lower and upper ends (2, 2) of the main stalk.
    """
    size_px = float(bunch.side.mean())
    fork_xy = np.array([bunch.center_xy[:, 0].mean(), bunch.xyxy[:, 1].min() - _BRANCH_HEIGHT * size_px])
    top_xy = fork_xy - (0, _MAIN_STALK_LENGTH * size_px)
    coverage = np.zeros(canvas.shape[:2], np.uint8)
    for end_xy, width in [(top_xy, _MAIN_STALK_WIDTH), *((center_xy, _BRANCH_WIDTH) for center_xy in bunch.center_xy)]:
        start, end = np.rint([fork_xy, end_xy]).astype(int).tolist()
        cv2.line(coverage, start, end, (255,), max(1, round(width * size_px)), cv2.LINE_AA)
    for center_xy, size_wh in zip(all_fruit.center_xy.tolist(), all_fruit.size_wh.tolist(), strict=True):
        cv2.ellipse(coverage, (center_xy, size_wh, 0), (0,), cv2.FILLED)
    alpha = coverage[..., None] / 255
    canvas[:] = alpha * _STALK_COLOR_RGB + (1 - alpha) * canvas
    return coverage > 127, np.array([fork_xy, top_xy])

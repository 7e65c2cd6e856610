"""Flips and quarter turns of boxes, named by their EXIF orientation."""

from dataclasses import replace

import numpy as np

from drupe.boxes.detections import Detections

_X_REVERSING_ORIENTATIONS, _Y_REVERSING_ORIENTATIONS = (2, 3, 7, 8), (3, 4, 6, 7)  # of the input's axes


def apply_exif_orientation(boxes: Detections, size_wh: tuple[int, int], orientation: int) -> Detections:
    """Return `boxes` in pixels of their image, of `size_wh`, after `orientation`, from 1 to 8, is applied to it."""
    is_reversed_xy = np.array([orientation in _X_REVERSING_ORIENTATIONS, orientation in _Y_REVERSING_ORIENTATIONS])
    flipped = boxes.scale_and_translate(np.where(is_reversed_xy, -1, 1), is_reversed_xy * size_wh)
    return replace(flipped, xyxy=flipped.xyxy[:, [1, 0, 3, 2]]) if orientation >= 5 else flipped

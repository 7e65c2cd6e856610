"""Occlusion augmentation, which teaches that a fruit divided by a twig or a leaf is one object."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from drupe.boxes.detections import Detections
from drupe.media.image import ImageArray


class _OccluderStyle(NamedTuple):
    color_rgb: tuple[int, int, int]
    width_range: tuple[float, float]  # relative to the box size


_TWIG = _OccluderStyle((130, 110, 70), (0.04, 0.12))
_LEAF = _OccluderStyle((75, 110, 65), (0.12, 0.35))
_TWIG_PROBABILITY = 0.4
_MIN_BOX_SIZE_PX = 14
_MAX_OCCLUDED_BOXES = 4
_MAX_CENTER_OFFSET = 0.35  # relative to the box size
_LENGTH_RANGE = (1.5, 4)  # relative to the box size
_COLOR_STD = 12  # gray levels
_BRIGHTNESS_RANGE = (0.35, 1.6)


def draw_occluders(image: ImageArray, boxes: Detections, rng: Generator) -> None:
    """Draw twigs and narrow leaves across up to four of `boxes`, modifying `image` in place.

    As many are drawn at random positions, so that an occluder is no evidence of a fruit.
    """
    candidates = boxes[boxes.side >= _MIN_BOX_SIZE_PX]
    occluded_boxes = candidates[rng.permutation(len(candidates))[: rng.integers(1, _MAX_OCCLUDED_BOXES + 1)]]
    for center_xy, box_size in zip(occluded_boxes.center_xy, occluded_boxes.side, strict=True):
        on_box_xy = center_xy + rng.uniform(-_MAX_CENTER_OFFSET, _MAX_CENTER_OFFSET, 2) * box_size
        random_xy = rng.random(2) * image.shape[1::-1]
        for x, y in (on_box_xy, random_xy):
            style = _TWIG if rng.random() < _TWIG_PROBABILITY else _LEAF
            width = box_size * rng.uniform(*style.width_range)
            color = rng.normal(style.color_rgb, _COLOR_STD) * rng.uniform(*_BRIGHTNESS_RANGE)
            ellipse = (x, y), (box_size * rng.uniform(*_LENGTH_RANGE), width), rng.uniform(0, 180)
            cv2.ellipse(image, ellipse, np.clip(color, 0, 255).tolist(), cv2.FILLED, cv2.LINE_AA)

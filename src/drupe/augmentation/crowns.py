"""Hard negatives for coarse scales: foliage masked to the shape of a tree crown, on a plain background."""

import cv2
import numpy as np
from numpy.random import Generator

from drupe.boxes.detections import Detections
from drupe.media.image import ImageArray

_SKY_COLORS_RGB = ((150, 190, 240), (225, 230, 238), (252, 252, 252), (95, 145, 215))
_SKY_PROBABILITY = 0.6
_RECTANGLE_PROBABILITY = 0.25
_CONTOUR_POINT_COUNT = 72


def draw_backdrop(image_size: int, rng: Generator) -> ImageArray:
    """Return an (image_size, image_size, 3) image of a sky color or a random color, with a smooth gradient."""
    color = rng.choice(_SKY_COLORS_RGB) if rng.random() < _SKY_PROBABILITY else rng.uniform(0, 255, 3)
    grid = (color + rng.normal(0, rng.choice([0, 4, 14]), (3, 3, 1))).clip(0, 255).astype(np.uint8)
    return np.asarray(cv2.resize(grid, (image_size, image_size)), np.uint8)


def create_crown_mask(size_wh: tuple[int, int], boxes: Detections, rng: Generator) -> tuple[np.ndarray, Detections]:
    """Return an (H, W) boolean mask of a noisy ellipse or a rectangle, and the `boxes` whose center is inside it."""
    mask = np.zeros(size_wh[::-1], np.uint8)
    center_xy = np.divide(size_wh, 2)
    radii = np.minimum(center_xy, center_xy.min() * rng.uniform(1, 1.5)) * rng.uniform(0.6, 0.97)
    if rng.random() < _RECTANGLE_PROBABILITY:
        offsets = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    else:
        angles = np.linspace(0, 2 * np.pi, _CONTOUR_POINT_COUNT, endpoint=False)
        roughness = rng.normal(1, rng.uniform(0, 0.08), (_CONTOUR_POINT_COUNT, 1))
        offsets = np.column_stack([np.cos(angles), np.sin(angles)]) * roughness
    cv2.fillPoly(mask, [(center_xy + radii * offsets).round().astype(np.int32)], 1)
    x, y = np.minimum(boxes.center_xy.astype(int), np.subtract(size_wh, 1)).T
    return mask > 0, boxes[mask[y, x] > 0]

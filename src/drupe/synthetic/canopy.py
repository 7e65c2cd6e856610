"""Synthetic canopy images with ground-truth boxes."""

from itertools import product

import cv2
import numpy as np
from numpy.random import Generator

from drupe.boxes.detections import Detections
from drupe.media.image import ImageArray
from drupe.synthetic.sprites import FRUIT_STYLES, paint_fruit, paint_leaf

LEAF_TO_FRUIT_RATIO = 3.2  # leaf length / fruit size

_SHADOW_RGB = (14, 24, 12)
_LAYER_BRIGHTNESSES = (0.35, 0.65, 1.0)  # back to front
_LEAF_DENSITY = 4  # leaves in each layer, per squared leaf length
_MIN_LEAF_PX = 40
_MAX_GRID_JITTER = 0.14  # fraction of the grid spacing


def draw_foliage(size_wh: tuple[int, int], leaf_px: float, rng: Generator) -> ImageArray:
    """Return an RGB image of layered leaves about `leaf_px` long, darker, smaller and more blurred at the back."""
    canvas = np.full((size_wh[1], size_wh[0], 3), _SHADOW_RGB, np.uint8)
    leaf_count = int(_LEAF_DENSITY * np.prod(np.add(size_wh, 2 * leaf_px)) / leaf_px**2)
    for brightness in _LAYER_BRIGHTNESSES:
        cv2.GaussianBlur(canvas, (3, 3), 0, dst=canvas)
        for x, y in rng.uniform(-leaf_px, np.add(size_wh, leaf_px), (leaf_count, 2)):
            length_px = leaf_px * rng.uniform(0.7, 1.1) * (0.6 + 0.4 * brightness)
            paint_leaf(canvas, (x, y), length_px, brightness * rng.uniform(0.65, 1.2), rng)
    return canvas


def draw_canopy(
    fruit: str = "litchi", count: int = 60, size_wh: tuple[int, int] = (1024, 768), fruit_px: float = 28, seed: int = 0
) -> tuple[ImageArray, Detections]:
    """Render loose clusters of unoccluded fruit in front of foliage.

    Args:
        fruit: A key of `FRUIT_STYLES`.
        count: The number of fruit.
        size_wh: The image size in pixels.
        fruit_px: The nominal fruit size. Each fruit is 0.85 to 1.1 times this.
        seed: Equal arguments give equal images.

    Returns:
        The (H, W, 3) RGB image, and its ground truth.

    Raises:
        ValueError: `count` fruit do not fit in `size_wh`.
    """
    rng = np.random.default_rng(seed)
    style = FRUIT_STYLES[fruit]
    canvas = draw_foliage(size_wh, max(LEAF_TO_FRUIT_RATIO * fruit_px, _MIN_LEAF_PX), rng)
    spacing = 1.3 * fruit_px * style.elongation**0.5
    grid_xy = np.array(list(product(*(np.arange(spacing / 2, length - spacing / 2, spacing) for length in size_wh))))
    if count > len(grid_xy):
        raise ValueError(f"count must be at most {len(grid_xy)} for {fruit_px=} and {size_wh=}, got {count}")
    # The lowest values of a noisy periodic field form the clusters.
    field = np.sin(grid_xy / spacing * 0.9 + rng.uniform(0, 7, 2)).prod(1) + rng.normal(0, 0.45, len(grid_xy))
    jitter_xy = rng.uniform(-_MAX_GRID_JITTER, _MAX_GRID_JITTER, (count, 2)) * spacing
    centers_xy = grid_xy[np.argsort(field)[:count]] + jitter_xy
    boxes = [paint_fruit(canvas, (x, y), fruit_px * rng.uniform(0.85, 1.1), style, rng) for x, y in centers_xy]
    cv2.GaussianBlur(canvas, (3, 3), 0.6, dst=canvas)
    return canvas, Detections.from_arrays(boxes)

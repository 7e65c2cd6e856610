"""Synthetic training scenes for layouts that the public sets lack: packed fruit, mixed sizes and plain backgrounds."""

from dataclasses import replace

import cv2
import numpy as np

from drupe import Detections
from drupe.augmentation.crowns import draw_backdrop
from drupe.media.image import ImageArray
from drupe.synthetic.canopy import draw_foliage
from drupe.synthetic.rgbd_scene import RgbdScene
from drupe.synthetic.sprites import FRUIT_STYLES, paint_fruit, paint_leaf

IMAGE_SIZE = 384
_FIRST_SEED = 1_000_000  # above every seed that tests and benchmarks use
_MAX_OCCLUSION = 0.8  # fruit that is more occluded has no box
_RGBD_SCENE_PROBABILITY = 0.25
_PLAIN_BACKGROUND_PROBABILITY = 0.25
_HEXAGONAL_PACKING_PROBABILITY = 0.25


def draw_scene(index: int) -> tuple[ImageArray, Detections]:
    """Return the RGB image with this `index`, and tight boxes around its fruit."""
    rng = np.random.default_rng(_FIRST_SEED + index)
    fruit = str(rng.choice(list(FRUIT_STYLES)))
    if rng.random() < _RGBD_SCENE_PROBABILITY:
        distance_m = rng.uniform(0.4, 1) * (2 if fruit in ("apple", "mango") else 1)
        view = RgbdScene(fruit, int(rng.integers(4, 12)), distance_m, _FIRST_SEED + index).render()
        return view.color, view.boxes[view.occlusion_ratio < _MAX_OCCLUSION]

    style, fruit_px = FRUIT_STYLES[fruit], 12 * 2 ** rng.uniform(0, 3)
    style = replace(style, roughness=style.roughness * rng.uniform(0.5, 1.5))
    leaf_px = max(40, fruit_px * rng.uniform(1.5, 4))
    is_plain = rng.random() < _PLAIN_BACKGROUND_PROBABILITY
    image = draw_backdrop(IMAGE_SIZE, rng) if is_plain else draw_foliage((IMAGE_SIZE, IMAGE_SIZE), leaf_px, rng)
    boxes = [paint_fruit(image, (x, y), size, style, rng) for x, y, size in _sample_layout(fruit_px, rng)]
    for x, y in rng.uniform(0, IMAGE_SIZE, (rng.integers(2) * int(0.3 * (IMAGE_SIZE / fruit_px) ** 2), 2)):
        paint_leaf(image, (x, y), fruit_px * rng.uniform(1, 2), rng.uniform(0.5, 1.2), rng)
    blurred = cv2.GaussianBlur(image, (3, 3), rng.uniform(0.2, 0.7))
    return blurred, Detections.from_arrays(boxes).clip_and_drop_truncated((IMAGE_SIZE, IMAGE_SIZE))


def _sample_layout(fruit_px: float, rng: np.random.Generator) -> np.ndarray:
    """Return rows of (x, y, size) in painting order: a hexagonal packing, or scattered fruit that may overlap."""
    if rng.random() < _HEXAGONAL_PACKING_PROBABILITY:
        row, column = np.indices((2 * IMAGE_SIZE // int(fruit_px),) * 2).reshape(2, -1)
        centers = np.column_stack([column + row % 2 / 2, 0.87 * row]) * fruit_px * rng.uniform(0.9, 1.25)
        centers += rng.normal(0, rng.uniform(0, 0.1) * fruit_px, centers.shape)
        offsets = (centers - IMAGE_SIZE / 2) / (IMAGE_SIZE * rng.uniform(0.2, 0.5, 2))
        centers = centers[np.linalg.norm(offsets, rng.choice([2, np.inf]), axis=1) < 1]
        return np.column_stack([centers, fruit_px * rng.uniform(0.92, 1.05, len(centers))])
    layout, overlap_probability = np.zeros((0, 3)), rng.choice([0.2, 0.6])
    for _ in range(rng.integers(2 + int(0.3 * (IMAGE_SIZE / fruit_px) ** 2))):
        center, size = rng.uniform(0, IMAGE_SIZE, 2), fruit_px * rng.uniform(0.85, 1.15)
        if len(layout) and rng.random() < overlap_probability:
            size, angle = max(9, size * rng.uniform(0.35, 0.75)), rng.uniform(0, 2 * np.pi)
            center = layout[-1, :2] + layout[-1, 2] * rng.uniform(0.2, 0.7) * np.array([np.cos(angle), np.sin(angle)])
        if (np.hypot(*(layout[:, :2] - center).T) > 0.65 * size).all():
            layout = np.vstack([layout, (*center, size)])
    return layout

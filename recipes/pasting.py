"""Copy-paste augmentation: real fruit cutouts, composited in clusters onto real foliage and occluded by its leaves."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from drupe import Detections
from drupe.media.image import ImageArray

IMAGE_SIZE = 384
LITCHI_COLORS_RGB = ((132, 152, 78), (150, 160, 110), (190, 150, 80), (185, 110, 85), (120, 70, 60))
OTHER_FRUIT_COLORS_RGB = (
    (235, 140, 35),  # orange
    (220, 195, 60),  # lemon
    (105, 145, 60),  # lime
    (220, 135, 95),  # peach
    (85, 45, 75),  # plum
    (75, 85, 130),  # blueberry
    (65, 90, 50),  # avocado
    (140, 110, 65),  # kiwifruit
)

_MIN_VISIBLE_FRACTION = 0.15  # a fruit with less is erased
_RECOLOR_PROBABILITY = 0.6
_CAPTION_PROBABILITY = 0.2
_FULL_SIZE_PROBABILITY = 0.92  # other fruit is 0.5 to 0.9 times the size of its cluster's
_CUTOUTS_PER_SCENE = 30  # consecutive ones, which come from few source images
_NO_INSTANCE = -1


@dataclass(frozen=True)
class CopyPasteGenerator:
    """Generates square scenes of `IMAGE_SIZE` pixels.

    Attributes:
        cutouts: (H, W, 4) RGBA images of single fruit.
        background_sets: For each source dataset, its images with their ground truth. Datasets are sampled uniformly.
        cluster_size_limit: The exclusive upper bound on the number of fruit in a cluster.
        colors_rgb: The colors from which one is chosen to recolor a scene's fruit.
    """

    cutouts: list[ImageArray]
    background_sets: list[list[tuple[ImageArray, Detections]]]
    cluster_size_limit: int
    colors_rgb: tuple[tuple[int, int, int], ...]

    def generate_scene(self, seed: int) -> tuple[ImageArray, Detections, Detections]:
        """Return the RGB image, its background's ground truth, and tight boxes around the visible pasted fruit."""
        rng = np.random.default_rng(seed)
        background, background_boxes = self._sample_background(rng)
        fruit_px = 14 * 2 ** rng.uniform(0, 2.2)
        image, instance_map, full_areas = self._paste_clusters(background, fruit_px, rng)

        occlusion_mask = _sample_occlusion_mask(background, fruit_px, rng)
        for x1, y1, x2, y2 in background_boxes.xyxy.astype(int):
            occlusion_mask[y1:y2, x1:x2] = True
        image[occlusion_mask], instance_map[occlusion_mask] = background[occlusion_mask], _NO_INSTANCE
        visible_fractions = np.bincount(instance_map.ravel() + 1, minlength=len(full_areas) + 1)[1:] / full_areas
        visible_ids = np.flatnonzero(visible_fractions > _MIN_VISIBLE_FRACTION)
        rectangles = [cv2.boundingRect((instance_map == instance_id).view(np.uint8)) for instance_id in visible_ids]
        pasted_boxes = Detections.from_arrays([[x, y, x + width, y + height] for x, y, width, height in rectangles])
        fragment_mask = np.isin(instance_map, np.flatnonzero(visible_fractions <= _MIN_VISIBLE_FRACTION))
        image[fragment_mask] = background[fragment_mask]

        if rng.random() < _CAPTION_PROBABILITY:
            _draw_caption(image, rng)
        return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 0.8)), background_boxes, pasted_boxes

    def _sample_background(self, rng: Generator) -> tuple[ImageArray, Detections]:
        """Return a random square crop of a random image, resized to `IMAGE_SIZE`."""
        background_set = self.background_sets[rng.integers(len(self.background_sets))]
        image, boxes = background_set[rng.integers(len(background_set))]
        short_side = min(image.shape[:2])
        crop_size = int(short_side * rng.uniform(0.25 if short_side > 2 * IMAGE_SIZE else 0.8, 1))
        y, x = (rng.integers(length - crop_size + 1) for length in image.shape[:2])
        crop = image[y : y + crop_size, x : x + crop_size]
        while len(crop) >= 2 * IMAGE_SIZE:
            crop = cv2.resize(crop, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        boxes = boxes.scale_and_translate(offset_xy=(-x, -y)).clip_and_drop_truncated((crop_size, crop_size))
        return cv2.resize(crop, (IMAGE_SIZE, IMAGE_SIZE)), boxes.scale_and_translate(IMAGE_SIZE / crop_size)

    def _paste_clusters(
        self, background: ImageArray, fruit_px: float, rng: Generator
    ) -> tuple[ImageArray, np.ndarray, list[float]]:
        """Return the composite, its (H, W) map of instance IDs, and each instance's unoccluded area in pixels."""
        local_mean = cv2.GaussianBlur(background.mean(2, dtype=np.float32), (0, 0), 12)
        illumination = np.clip(local_mean / 95, 0.3, 1.3) ** 0.7
        color_rgb = rng.normal(rng.choice(self.colors_rgb), (9, 6, 12)) if rng.random() < _RECOLOR_PROBABILITY else None
        first_cutout_index = rng.integers(len(self.cutouts))
        image, instance_map = background.copy(), np.full(background.shape[:2], _NO_INSTANCE, np.int16)
        full_areas: list[float] = []
        for _ in range(rng.integers(3, 6 + int(250 // fruit_px))):
            cluster_xy, inverse_depth = rng.uniform(-fruit_px, IMAGE_SIZE, 2), rng.uniform(0.6, 1.15)
            for _ in range(rng.integers(1, self.cluster_size_limit)):
                cutout = self.cutouts[(first_cutout_index + rng.integers(_CUTOUTS_PER_SCENE)) % len(self.cutouts)]
                x, y = np.clip(cluster_xy + rng.normal(0, 0.75 * fruit_px, 2), 0, IMAGE_SIZE - 1).astype(int)
                size_factor = rng.uniform(0.88, 1.1) if rng.random() < _FULL_SIZE_PROBABILITY else rng.uniform(0.5, 0.9)
                size_px, brightness = fruit_px * inverse_depth * size_factor, illumination[y, x] * inverse_depth
                fruit = _augment_cutout(cutout, size_px, brightness, color_rgb, rng)
                full_areas.append(paste_cutout(image, instance_map, len(full_areas), fruit, x, y))
        return image, instance_map, full_areas


def paste_cutout(
    image: ImageArray, instance_map: np.ndarray, instance_id: int, cutout: np.ndarray, x: int, y: int
) -> float:
    """Alpha-blend an RGBA `cutout` into `image` with its top left at (x, y), and record it in `instance_map`.

    Returns:
        The cutout's opaque area in pixels, including any part outside the image.
    """
    window = np.s_[y : y + cutout.shape[0], x : x + cutout.shape[1]]
    clipped = cutout[: image.shape[0] - y, : image.shape[1] - x]
    alpha = clipped[..., 3:] / 255
    image[window] = clipped[..., :3] * alpha + image[window] * (1 - alpha)
    instance_map[window][clipped[..., 3] > 127] = instance_id
    return float((cutout[..., 3] > 127).sum())


def _augment_cutout(
    cutout: ImageArray, size_px: float, brightness: float, color_rgb: np.ndarray | None, rng: Generator
) -> np.ndarray:
    """Resize, recolor, shade from top to bottom, and flip at random. Returns float32 RGBA."""
    scale = size_px / np.sqrt(cutout.shape[0] * cutout.shape[1])
    rgba = cv2.resize(cutout, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA).astype(np.float32)
    rgb = rgba[..., :3]
    if color_rgb is not None:
        luminance = rgb.mean(2, keepdims=True)
        rgb += rng.uniform(0.8, 1) * (luminance / luminance.mean() * color_rgb - rgb)
    vertical_gain = np.linspace(1.15, rng.uniform(0.55, 1), len(rgba))[:, None, None]
    rgb[:] = (0.85 * rgb + 0.15 * rgb.mean()) * vertical_gain * brightness * rng.uniform(0.75, 1.25)
    return rgba.clip(0, 255)[:, :: rng.choice([1, -1])]


def _sample_occlusion_mask(background: ImageArray, fruit_px: float, rng: Generator) -> np.ndarray:
    """Return where `background` is in front: its brightest green, which is mostly outer leaves, and random ellipses."""
    greenness = cv2.GaussianBlur(cv2.subtract(background[..., 1], background[..., 2] // 2), (0, 0), 1.2)
    mask = (greenness > np.quantile(greenness[::4, ::4], rng.uniform(0.6, 1))).astype(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
    for _ in range(rng.integers(1 + int(16_000 // fruit_px**2))):
        axes = fruit_px * rng.uniform(1.2, 3.5), fruit_px * rng.uniform(0.1, 0.7)
        cv2.ellipse(mask, (tuple(rng.uniform(0, IMAGE_SIZE, 2)), axes, rng.uniform(0, 180)), 1, cv2.FILLED)
    return mask > 0


def _draw_caption(image: ImageArray, rng: Generator) -> None:
    """Draw red or orange text, as a hard negative for date stamps and watermarks."""
    color = (int(rng.integers(180, 256)), int(rng.integers(0, 130)), int(rng.integers(0, 70)))
    text = "".join(rng.choice(list("0123456789.#&@%BOQ "), 14))
    origin_xy = int(rng.integers(100)), int(rng.integers(40, IMAGE_SIZE))
    cv2.putText(image, text, origin_xy, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.7, 1.6), color, 3, cv2.LINE_AA)

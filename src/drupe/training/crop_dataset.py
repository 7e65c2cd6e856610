"""Training samples: mosaics of random crops, each scaled so that its boxes have a sampled size."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from drupe.augmentation.crowns import create_crown_mask, draw_backdrop
from drupe.augmentation.geometric import rotate_boxes
from drupe.augmentation.strong import apply_strong_augmentation
from drupe.boxes.detections import Detections, FloatArray
from drupe.datasets.dataset import LabeledImage
from drupe.export.onnx_export import stack_images
from drupe.media.image import ImageArray
from drupe.networks.base import BatchTargets
from drupe.training.config import TrainingConfig
from drupe.training.data import TrainingSource
from drupe.training.image_cache import PyramidCache

# The target box size, in octaves relative to `config.fruit_px`.
_BOX_SIZE_OCTAVES = (-2.4, 0, 2.0)  # the minimum, mode and maximum of a triangular distribution
_CLOSE_UP_PROBABILITY = 0.04  # close-ups suppress false positives on the surface texture of large fruit
_CLOSE_UP_EXTRA_OCTAVES = 1.4  # above the maximum of `_BOX_SIZE_OCTAVES`
_CROWN_BOX_SIZE_OCTAVES = (-3.8, -0.6)

_MAX_SCALE = 2.5
_FIXED_SIZE_JITTER_OCTAVES = 0.6
_ASPECT_RATIO_LOG_STD = 0.07
_BOX_CENTERED_PROBABILITY = 0.7  # otherwise the crop's position is uniform
_FLIP_PROBABILITY_XY = (0.5, 0.12)
_ROTATION_STD_DEGREES = 25  # for half of the rotations; the others are uniform
_MIN_BOX_SIZE_PX = 3.0

_MOSAIC_JITTER_CELLS = 0.4  # how far a boundary moves from the regular grid
_MIN_MOSAIC_BOX_WIDTHS = 4  # a crop that spans fewer boxes is never a mosaic
_MIN_CELL_FRACTION = 1 / 8  # of the crop size; narrower remainders stay black, like padding

# Crown samples paste crops with a tree's outline on a backdrop, to simulate distant trees.
_CROWN_PROBABILITY = 0.25  # relative to `config.strong_augmentation_probability`
_CROWN_CELL_PROBABILITY = 0.8
_MIN_CROWN_BOX_WIDTHS = 5

# Crops surround fruit, so few show only sky. A network that never saw a blank region can fill one with false positives.
_BLANK_PROBABILITY = 0.04

_Cell = tuple[int, int, int, int]  # left, top, right and bottom, in pixels


class CropDataset(Dataset[tuple[Tensor, BatchTargets]]):
    """An endless data set whose items are whole batches.

    A batch depends only on `config.seed` and its index, so a resumed run gets the same batches.
    """

    def __init__(self, sources: list[TrainingSource], config: TrainingConfig) -> None:
        self._config = config
        self._images = [image for source in sources for image in source.images]
        sampling_weights = []
        for source in sources:
            image_weights = np.sqrt([len(image.boxes) + 2 for image in source.images])  # favors dense images
            sampling_weights.append(source.sampling_weight * image_weights / image_weights.sum())
        self._cumulative_weights = np.cumsum(np.concatenate(sampling_weights))
        # Crown samples and whole images have blank regions already, and a trained model has seen some.
        self._has_blank_samples = not (
            config.strong_augmentation_probability or config.fixed_input_size or config.is_fine_tuning
        )
        self.cache = PyramidCache([image.file for image in self._images])

    def __getitem__(self, batch_index: int) -> tuple[Tensor, BatchTargets]:
        """Return uint8 RGB images, shaped (batch_size, 3, crop_size, crop_size), and their targets."""
        rng = np.random.default_rng([self._config.seed, batch_index])
        images, boxes_by_image = zip(*(self._create_sample(rng) for _ in range(self._config.batch_size)), strict=True)
        boxes = Detections.concatenate(boxes_by_image)
        image_index = np.repeat(np.arange(len(images)), list(map(len, boxes_by_image)))
        targets = BatchTargets(
            torch.from_numpy(image_index), torch.from_numpy(boxes.class_id), torch.from_numpy(boxes.xyxy)
        )
        return stack_images(images), targets

    def generate_samples(self, count: int) -> Iterator[tuple[ImageArray, Detections]]:
        """Yield `count` images and their boxes from the training distribution, for anchor fitting and calibration."""
        rng = np.random.default_rng(self._config.seed)
        return (self._create_sample(rng) for _ in range(count))

    def _create_sample(self, rng: Generator) -> tuple[ImageArray, Detections]:
        crop_size = self._config.crop_size
        if self._has_blank_samples and rng.random() < _BLANK_PROBABILITY:
            return draw_backdrop(crop_size, rng), Detections.from_arrays()
        canvas = np.zeros((crop_size, crop_size, 3), np.uint8)
        octaves = rng.triangular(*_BOX_SIZE_OCTAVES)
        if rng.random() < _CLOSE_UP_PROBABILITY:
            octaves = _BOX_SIZE_OCTAVES[2] + rng.uniform(0, _CLOSE_UP_EXTRA_OCTAVES)
        is_crown_sample = rng.random() < _CROWN_PROBABILITY * self._config.strong_augmentation_probability
        if is_crown_sample:
            canvas, octaves = draw_backdrop(crop_size, rng), rng.uniform(*_CROWN_BOX_SIZE_OCTAVES)
        box_size_px = self._config.fruit_px * 2**octaves

        cells = self._sample_mosaic_cells(rng, box_size_px)
        boxes_by_cell = []
        while cells:
            left, top, right, bottom = cells.pop()
            crop, boxes = self._sample_crop(rng, (right - left, bottom - top), box_size_px)
            height, width = crop.shape[:2]
            crop_right, crop_bottom = left + width, top + height
            if not is_crown_sample:
                canvas[top:crop_bottom, left:crop_right] = crop
            elif min(width, height) >= _MIN_CROWN_BOX_WIDTHS * box_size_px and rng.random() < _CROWN_CELL_PROBABILITY:
                mask, boxes = create_crown_mask((width, height), boxes, rng)
                np.copyto(canvas[top:crop_bottom, left:crop_right], crop, where=mask[..., None])
            else:
                boxes = boxes[:0]
            boxes_by_cell.append(boxes.scale_and_translate(offset_xy=(left, top)))
            # A crop that is smaller than its cell leaves two remainders, which other crops fill.
            for x1, y1, x2, y2 in (crop_right, top, right, bottom), (left, crop_bottom, crop_right, bottom):
                if min(x2 - x1, y2 - y1) >= _MIN_CELL_FRACTION * crop_size:
                    cells.append((x1, y1, x2, y2))
        return canvas, Detections.concatenate(boxes_by_cell)

    def _sample_mosaic_cells(self, rng: Generator, box_size_px: float) -> list[_Cell]:
        """Return the cells of a jittered grid, or a single cell if the sample is not a mosaic."""
        config = self._config
        allows_mosaic = config.fixed_input_size or box_size_px < config.crop_size / _MIN_MOSAIC_BOX_WIDTHS
        is_mosaic = allows_mosaic and rng.random() < config.mosaic_probability
        grid_size = math.isqrt(config.mosaic_image_count) if is_mosaic else 1

        def sample_intervals() -> Iterator[tuple[int, int]]:
            boundaries = [
                round(config.crop_size * (index + rng.uniform(-_MOSAIC_JITTER_CELLS, _MOSAIC_JITTER_CELLS)) / grid_size)
                for index in range(1, grid_size)
            ]
            return pairwise([0, *boundaries, config.crop_size])

        columns, rows = sample_intervals(), sample_intervals()
        return [(left, top, right, bottom) for (left, right), (top, bottom) in product(columns, rows)]

    def _sample_crop(
        self, rng: Generator, max_size_wh: tuple[int, int], box_size_px: float
    ) -> tuple[ImageArray, Detections]:
        """Return an augmented crop of a random image, scaled so that one of its boxes measures about `box_size_px`."""
        strong_probability = self._config.strong_augmentation_probability
        image_index = int(np.searchsorted(self._cumulative_weights, rng.random() * self._cumulative_weights[-1]))
        image = self._images[image_index]
        scale, focus_xy = self._sample_scale_and_focus(rng, image, box_size_px)
        scale_xy = scale * np.exp(rng.normal(0, _ASPECT_RATIO_LOG_STD) * np.array([1, -1]))
        scaled_size_wh = np.maximum(np.array(image.file.size_wh) * scale_xy, 1)
        size_wh = np.minimum(max_size_wh, scaled_size_wh.astype(int))
        origin_xy = np.clip(focus_xy * scale_xy - size_wh * rng.uniform(0.1, 0.9, 2), 0, scaled_size_wh - size_wh)
        is_flipped_xy = rng.random(2) < _FLIP_PROBABILITY_XY
        scale_xy = np.where(is_flipped_xy, -scale_xy, scale_xy)
        offset_xy = np.where(is_flipped_xy, size_wh + origin_xy, -origin_xy)

        level, level_scale = self.cache.get_level(image_index, scale)
        warp_scale_xy = scale_xy / level_scale
        affine = np.column_stack([np.diag(warp_scale_xy), offset_xy + (warp_scale_xy - 1) / 2])
        width, height = int(size_wh[0]), int(size_wh[1])
        boxes, border_mode = image.boxes.scale_and_translate(scale_xy, offset_xy), cv2.BORDER_REPLICATE
        if rng.random() < 2 * strong_probability:
            degrees = rng.normal(0, _ROTATION_STD_DEGREES) if rng.random() < 0.5 else rng.uniform(-180, 180)
            rotation = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
            affine = rotation @ np.vstack([affine, (0, 0, 1)])
            boxes, border_mode = rotate_boxes(boxes, rotation), cv2.BORDER_CONSTANT
        crop = np.asarray(cv2.warpAffine(level, affine, (width, height), borderMode=border_mode), np.uint8)
        boxes = boxes.clip_and_drop_truncated((width, height))
        crop = apply_strong_augmentation(crop, boxes, box_size_px, strong_probability, rng)
        return crop, boxes[boxes.size_wh.min(1) >= _MIN_BOX_SIZE_PX]

    def _sample_scale_and_focus(
        self, rng: Generator, image: LabeledImage, box_size_px: float
    ) -> tuple[float, FloatArray]:
        """Return the scale of a crop, and a point in the source image that the crop must contain."""
        crop_size = self._config.crop_size
        focus_xy = rng.random(2) * image.file.size_wh
        if self._config.fixed_input_size:
            jitter = 2 ** rng.uniform(-_FIXED_SIZE_JITTER_OCTAVES, _FIXED_SIZE_JITTER_OCTAVES)
            return crop_size / max(image.file.size_wh) * jitter, focus_xy
        if not len(image.boxes):
            min_scale = min(1.0, crop_size / min(image.file.size_wh))
            return min_scale ** rng.random(), focus_xy
        box = image.boxes[int(rng.integers(len(image.boxes)))]
        # Occluded fruit have small boxes, so take the geometric mean with the image's median size.
        source_size_px = np.sqrt(box.side[0] * np.median(image.boxes.side))
        scale = min(float(box_size_px / source_size_px), _MAX_SCALE)
        return scale, box.center_xy[0] if rng.random() < _BOX_CENTERED_PROBABILITY else focus_xy

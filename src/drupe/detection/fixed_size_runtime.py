"""Inference on images of any size with a graph whose input size is fixed."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.detection.runtime import Runtime
from drupe.media.image import ImageArray

MIN_FIXED_SIZE_PX = 160

_MAX_MARGIN_PX = 96
_CORE_OVERLAP_PX = 8  # both tiles report a center this near their boundary, so that localization noise cannot drop it


class FixedSizeRuntime:
    """A `Runtime` that pads a smaller image to `size_wh`, and covers a larger one with overlapping tiles."""

    def __init__(self, runtime: Runtime, size_wh: tuple[int, int], stride: int) -> None:
        self.name, self.size_bytes = runtime.name, runtime.size_bytes
        self._runtime, self._size_wh, self._stride = runtime, size_wh, stride

    def __call__(self, image: ImageArray) -> tuple[FloatArray, FloatArray]:
        (width, height), boxes, scores = self._size_wh, [], []
        for (top, min_y, max_y), (left, min_x, max_x) in product(
            self._split_axis(image.shape[0], height), self._split_axis(image.shape[1], width)
        ):
            tile = image[top : top + height, left : left + width]
            tile = np.pad(tile, ((0, height - tile.shape[0]), (0, width - tile.shape[1]), (0, 0)))
            xyxy, class_scores = self._runtime(tile)
            xyxy = xyxy + np.array([[left], [top]] * 2, np.float32)
            x, y = (xyxy[:2] + xyxy[2:]) / 2
            is_in_core = (x >= min_x) & (x < max_x) & (y >= min_y) & (y < max_y)
            boxes.append(xyxy[:, is_in_core])
            scores.append(class_scores[:, is_in_core])
        return np.hstack(boxes), np.hstack(scores)

    def _split_axis(self, length: int, tile_length: int) -> Iterator[tuple[int, float, float]]:
        """Yield each tile's start, a multiple of the stride, and the interval of the box centers that it reports."""
        margin = max(1, min(_MAX_MARGIN_PX, tile_length // 4) // self._stride) * self._stride
        starts = range(0, max(1, length - 2 * margin), tile_length - 2 * margin)
        for start in starts:
            core_start = start + margin - _CORE_OVERLAP_PX if start else -math.inf
            yield start, core_start, length if start == starts[-1] else start + tile_length - margin + _CORE_OVERLAP_PX

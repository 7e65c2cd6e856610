"""Tiled (sliced) inference. Tiles overlap, and each reports only the boxes centered in its own core."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, cast

import cv2
import numpy as np

from drupe.boxes.detections import Detections
from drupe.detection.runtime import Runtime
from drupe.media.image import ImageArray

TILE_SIZE_PX = 1280
_MAX_UNTILED_AREA_RATIO = 1.3  # of the image's area to a tile's; a 1080p frame is not tiled
_CONTEXT_MARGIN_PX = 96  # around a tile's core, so that adjacent tiles overlap by twice this
_CORE_OVERLAP_PX = 8  # both tiles report a center this near their boundary, so that localization noise cannot drop it


class TileSpan(NamedTuple):
    """A tile's extent along one axis, in pixels. Both intervals are half-open."""

    start: int
    stop: int
    core_start: int
    core_stop: int


def run_tiled_inference(
    runtime: Runtime, image: ImageArray, stride: int, min_confidence: float, tile_size: int = TILE_SIZE_PX
) -> Detections:
    """Run the network on `image`, in tiles if it is large.

    Args:
        runtime: Runs the network.
        image: RGB, shape (height, width, 3), of any size.
        stride: The network's largest stride. Tiles start at, and are padded to, multiples of it.
        min_confidence: Boxes whose best class score is below this are discarded.
        tile_size: The nominal tile size in pixels.

    Returns:
        The boxes before NMS, in pixels of `image`.
    """
    tile_detections = []
    for tile, y_span, x_span in split_into_tiles(image, stride, tile_size):
        xyxy, class_scores = runtime(tile)  # (4, N), (num_classes, N)
        confidence = class_scores[0] if len(class_scores) == 1 else class_scores.max(0)
        (kept,) = (confidence >= min_confidence).nonzero()
        start_xy, _, core_start_xy, core_stop_xy = np.array([x_span, y_span], np.float32).T[:, :, None]
        corners = xyxy.take(kept, 1).reshape(2, 2, -1) + start_xy
        center_xy = (corners[0] + corners[1]) / 2
        is_in_core = ((center_xy >= core_start_xy) & (center_xy < core_stop_xy)).all(0)
        kept = kept[is_in_core]
        class_id = class_scores.take(kept, 1).argmax(0) if len(class_scores) > 1 else np.zeros(len(kept), np.intp)
        tile_detections.append(Detections(corners.reshape(4, -1).T.compress(is_in_core, 0), confidence[kept], class_id))
    return Detections.concatenate(tile_detections)


def split_into_tiles(
    image: ImageArray, stride: int, tile_size: int = TILE_SIZE_PX
) -> Iterator[tuple[ImageArray, TileSpan, TileSpan]]:
    """Yield each tile, padded to `stride`, with its vertical and its horizontal span. A small image is one tile."""
    height, width = image.shape[:2]
    if height * width <= _MAX_UNTILED_AREA_RATIO * tile_size**2:
        tile_size = max(tile_size, height, width)
    for y_span, x_span in product(_split_axis(height, stride, tile_size), _split_axis(width, stride, tile_size)):
        yield pad_to_stride(image[y_span.start : y_span.stop, x_span.start : x_span.stop], stride), y_span, x_span


def pad_to_stride(image: ImageArray, stride: int) -> ImageArray:
    """Zero-pad the right and bottom edges to multiples of `stride`, which leaves coordinates unchanged."""
    height, width = image.shape[:2]
    if height % stride == width % stride == 0:
        return np.ascontiguousarray(image)
    return cast(ImageArray, cv2.copyMakeBorder(image, 0, -height % stride, 0, -width % stride, cv2.BORDER_CONSTANT))


def _split_axis(length: int, stride: int, tile_size: int) -> Iterator[TileSpan]:
    """Yield equal spans. They start at multiples of `stride`, so that their anchor points are the whole image's."""
    overlap = 2 * _CONTEXT_MARGIN_PX
    tile_count = max(1, math.ceil((length - overlap) / (tile_size - overlap)))
    step = math.ceil((length - overlap) / tile_count / stride) * stride
    for index in range(tile_count):
        start, is_last = index * step, index == tile_count - 1
        yield TileSpan(
            start=start,
            stop=length if is_last else start + step + overlap,
            core_start=start + _CONTEXT_MARGIN_PX - _CORE_OVERLAP_PX if index else 0,
            core_stop=length if is_last else start + step + _CONTEXT_MARGIN_PX + _CORE_OVERLAP_PX,
        )

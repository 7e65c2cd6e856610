"""Inference with the stalk network, and the peaks of its heat map."""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.detection.model_card import BUNDLED_DIRECTORY, GRAPH_FILE, ModelCard
from drupe.detection.runtime import Runtime, open_runtime
from drupe.detection.tiling import TileSpan, pad_to_stride, split_into_tiles
from drupe.media.image import ImageArray

STALK_MODEL_DIRECTORY = BUNDLED_DIRECTORY / "litchi-stalk"

_CELL_SIZE_PX = 4
_SUPPRESSION_RADIUS_XY = (20.0, 48.0)  # of the ellipse around a peak that belongs to the same stalk, in input pixels
_NEIGHBORHOOD = np.ones((3, 3), np.uint8)  # a peak is the maximum of these cells
# A peak's position is the centroid of the cells within this radius that have this fraction of its confidence.
_CENTROID_RADIUS_CELLS, _MIN_CENTROID_FRACTION = 3, 1 / 3
_WINDOW_XY = np.indices([2 * _CENTROID_RADIUS_CELLS + 1] * 2).reshape(2, -1).T - _CENTROID_RADIUS_CELLS
_CENTROID_OFFSETS_XY = _WINDOW_XY[np.hypot(*_WINDOW_XY.T) <= _CENTROID_RADIUS_CELLS]


class StalkModel(NamedTuple):
    """The stalk network. Each of its candidates is one cell of the heat map."""

    card: ModelCard
    runtime: Runtime

    def predict_heat_map(self, network_input: ImageArray, *, mirrored: bool = False) -> FloatArray:
        """Return the confidence of each cell of `network_input`. With `mirrored`, the network runs on its flip."""
        step = -1 if mirrored else 1
        padded = pad_to_stride(network_input, self.card.stride)[:, ::step]
        heat_map = np.empty([length // _CELL_SIZE_PX for length in padded.shape[:2]], np.float32)
        for tile, y_span, x_span in split_into_tiles(padded, self.card.stride):
            tile_heat_map = self.runtime(tile)[1].reshape(-1, tile.shape[1] // _CELL_SIZE_PX)
            core = tile_heat_map[_slice_core_cells(y_span, y_span.start), _slice_core_cells(x_span, x_span.start)]
            heat_map[_slice_core_cells(y_span), _slice_core_cells(x_span)] = core
        row_count, column_count = (max(1, (length + 1) // _CELL_SIZE_PX) for length in network_input.shape[:2])
        return heat_map[:, ::step][:row_count, :column_count]  # the cells that are centered in the image


def _slice_core_cells(span: TileSpan, origin_px: int = 0) -> slice:
    return slice((span.core_start - origin_px) // _CELL_SIZE_PX, (span.core_stop - origin_px) // _CELL_SIZE_PX)


def find_peaks(heat_map: FloatArray, threshold: float) -> tuple[FloatArray, FloatArray]:
    """Return the positions (N, 2), in input pixels, and confidences (N,) of the peaks, by descending confidence."""
    is_peak = (heat_map >= threshold) & (heat_map == cv2.dilate(heat_map, _NEIGHBORHOOD))
    rows, columns = np.divmod(is_peak.ravel().nonzero()[0], heat_map.shape[1])
    confidences, cells_xy = heat_map[rows, columns], np.array([columns, rows]).T
    radius = _CENTROID_RADIUS_CELLS
    window_x, window_y = (cells_xy[:, None] + _CENTROID_OFFSETS_XY).transpose(2, 0, 1) + radius
    weights = cv2.copyMakeBorder(heat_map, radius, radius, radius, radius, cv2.BORDER_CONSTANT)[window_y, window_x]
    weights = weights * (weights > _MIN_CENTROID_FRACTION * confidences[:, None])
    points_xy = (cells_xy + 0.5 + weights @ _CENTROID_OFFSETS_XY / weights.sum(1, keepdims=True)) * _CELL_SIZE_PX
    normalized_xy = (points_xy / _SUPPRESSION_RADIUS_XY).tolist()
    kept: list[int] = []
    for index in np.argsort(-confidences, kind="stable").tolist():
        if all(math.dist(normalized_xy[index], normalized_xy[kept_index]) > 1 for kept_index in kept):
            kept.append(index)
    return points_xy[kept], confidences[kept]


@cache
def load_stalk_model(threads: int | None = None) -> StalkModel:
    """Load the bundled stalk model, once for each thread count."""
    runtime = open_runtime(STALK_MODEL_DIRECTORY / GRAPH_FILE, threads=threads)
    return StalkModel(ModelCard.from_directory(STALK_MODEL_DIRECTORY), runtime)

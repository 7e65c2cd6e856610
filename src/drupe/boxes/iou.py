"""Intersection over union (IoU), and a sweep-line search for overlapping boxes that avoids the N x N matrix."""

from typing import Literal

import numpy as np

from drupe.boxes.detections import FloatArray, IndexArray

IouLossType = Literal["iou", "giou", "ciou"]

_MAX_BRUTE_FORCE_BOXES = 80  # up to this count, the full IoU matrix is faster than the sweep
_BAND_HEIGHT_RATIO = 4  # of a sweep band's height to the mean height of the shrunken boxes


def compute_iou(boxes_a: FloatArray, boxes_b: FloatArray) -> FloatArray:
    """Compute the element-wise IoU of xyxy boxes of shape (..., 4), whose leading axes broadcast together.

    `compute_iou(boxes_a[:, None], boxes_b)` is the pairwise matrix. Two empty boxes have an IoU of 0.
    """
    ax1, ay1, ax2, ay2 = (boxes_a[..., coordinate] for coordinate in range(4))
    bx1, by1, bx2, by2 = (boxes_b[..., coordinate] for coordinate in range(4))
    width = np.maximum(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), 0)
    height = np.maximum(np.minimum(ay2, by2) - np.maximum(ay1, by1), 0)
    intersection = width * height
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - intersection
    return intersection / np.maximum(union, 1e-12)


def find_overlapping_pairs(xyxy: FloatArray, min_iou: float) -> tuple[IndexArray, IndexArray]:
    """Find all pairs of boxes whose IoU exceeds `min_iou`.

    Two such boxes still intersect after each edge moves inward by `min_iou / (1 + min_iou)` of the box's size. The
    shrunken boxes are binned into horizontal bands, and each band is swept along x.

    Args:
        xyxy: Boxes, shape (N, 4).
        min_iou: The exclusive IoU threshold, at least 0.

    Returns:
        The lower and the higher index of each pair, in no particular order of pairs.
    """
    if len(xyxy) <= _MAX_BRUTE_FORCE_BOXES:
        index_a, index_b = (compute_iou(xyxy[:, None], xyxy) > min_iou).nonzero()
        is_ordered = index_a < index_b
        return index_a[is_ordered], index_b[is_ordered]
    corners = np.ascontiguousarray(xyxy.T)  # (4, N): contiguous rows are faster than strided columns
    margin = (corners[2:] - corners[:2]) * np.float64(min_iou / (1 + min_iou))
    (x1, y1), (x2, y2) = corners[:2] + margin, corners[2:] - margin

    # One entry for each (box, band) that the box touches.
    band_height = max(_BAND_HEIGHT_RATIO * float((y2 - y1).sum()) / len(xyxy), 1e-6)
    top_band = (y1 / band_height).astype(np.intp)
    box_index, band_offset = _expand_ranges((y2 / band_height).astype(np.intp) - top_band + 1)

    # With the bands laid end to end along x, one sort sweeps them all.
    band_origin = (top_band[box_index] + band_offset) * (x2.max() - x1.min() + 1)
    interval_start = band_origin + x1[box_index]
    order = interval_start.argsort()
    box_index, is_top_band = box_index[order], band_offset[order] == 0
    sweep_end = interval_start[order].searchsorted(band_origin[order] + x2[box_index], side="right")
    left_entry, entry_offset = _expand_ranges(np.maximum(sweep_end - np.arange(1, len(box_index) + 1), 0))
    right_entry = left_entry + 1 + entry_offset

    index_a, index_b = box_index[left_entry], box_index[right_entry]
    is_first_common_band = is_top_band[left_entry] | is_top_band[right_entry]
    iou = compute_iou(corners.take(index_a, 1).T, corners.take(index_b, 1).T)
    (kept,) = (is_first_common_band & (iou > min_iou)).nonzero()
    index_a, index_b = index_a[kept], index_b[kept]
    return np.minimum(index_a, index_b), np.maximum(index_a, index_b)


def find_overlapping_pairs_between(
    boxes_a: FloatArray, boxes_b: FloatArray, min_iou: float
) -> tuple[IndexArray, IndexArray]:
    """Return the indices into `boxes_a` (N, 4) and `boxes_b` (M, 4) of all pairs whose IoU exceeds `min_iou`."""
    lower, higher = find_overlapping_pairs(np.concatenate([boxes_a, boxes_b]), min_iou)
    is_cross_pair = (lower < len(boxes_a)) & (higher >= len(boxes_a))
    return lower[is_cross_pair], higher[is_cross_pair] - len(boxes_a)


def _expand_ranges(lengths: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Vectorized `[(index, offset) for index, length in enumerate(lengths) for offset in range(length)]`."""
    index = np.arange(len(lengths)).repeat(lengths)
    return index, np.arange(len(index)) - (lengths.cumsum() - lengths)[index]

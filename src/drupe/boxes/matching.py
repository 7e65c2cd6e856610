"""Greedy one-to-one matching."""

import numpy as np

from drupe.boxes.detections import FloatArray, IndexArray
from drupe.boxes.iou import compute_iou, find_overlapping_pairs_between


def match_pairs_greedily(indices_a: IndexArray, indices_b: IndexArray) -> dict[int, int]:
    """Accept each candidate pair in turn, unless one of its two items is already matched.

    Args:
        indices_a: The first item of each candidate pair, in descending order of priority, shape (K,).
        indices_b: The second item of each candidate pair, shape (K,).

    Returns:
        The accepted pairs as {index_a: index_b}, in the order of acceptance.
    """
    matches: dict[int, int] = {}
    matched_b: set[int] = set()
    for index_a, index_b in zip(indices_a.tolist(), indices_b.tolist(), strict=True):
        if index_a not in matches and index_b not in matched_b:
            matches[index_a] = index_b
            matched_b.add(index_b)
    return matches


def match_boxes_by_iou(boxes_a: FloatArray, boxes_b: FloatArray, min_iou: float) -> dict[int, int]:
    """Match xyxy boxes one to one by descending IoU, which must exceed `min_iou`. Returns {index_a: index_b}."""
    indices_a, indices_b = find_overlapping_pairs_between(boxes_a, boxes_b, min_iou)
    order = np.argsort(-compute_iou(boxes_a[indices_a], boxes_b[indices_b]), kind="stable")
    return match_pairs_greedily(indices_a[order], indices_b[order])

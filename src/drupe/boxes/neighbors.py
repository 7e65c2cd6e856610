"""Neighbor searches among points, and the connected components of the pairs that they give."""

import cv2
import numpy as np

from drupe.boxes.detections import FloatArray, IndexArray
from drupe.boxes.iou import find_overlapping_pairs

# Algorithm 4 is FLANN_INDEX_KDTREE_SINGLE, whose search is exact.
_FLANN_EXACT_KD_TREE: dict[str, bool | int | float | str] = {"algorithm": 4, "leaf_max_size": 10}


def find_nearest_neighbors(queries: FloatArray, points: FloatArray, neighbor_count: int = 1) -> IndexArray:
    """Return the indices (M, neighbor_count) of the `points` (N, D) nearest to each of `queries` (M, D), nearest first.

    M must be at least 1, and `neighbor_count` at most N. Distances are compared in float32.
    """
    tree = cv2.flann.Index(np.ascontiguousarray(points, np.float32), _FLANN_EXACT_KD_TREE)
    return tree.knnSearch(np.ascontiguousarray(queries, np.float32), neighbor_count)[0].astype(np.intp)


def find_pairs_within(points_xy: FloatArray, radius: float) -> tuple[IndexArray, IndexArray]:
    """Return the lower and the higher index of each pair of `points_xy` (N, 2) that is less than `radius` apart."""
    unit_xy = np.asarray(points_xy, float) / radius
    lower, higher = find_overlapping_pairs(np.hstack([unit_xy, unit_xy + 1]), 0)
    is_within_radius = np.square(unit_xy[lower] - unit_xy[higher]).sum(1) < 1
    return lower[is_within_radius], higher[is_within_radius]


def label_connected_components(node_count: int, first: IndexArray, second: IndexArray) -> IndexArray:
    """Return each node's component in the undirected graph of edges (`first[i]`, `second[i]`).

    The components are numbered from 0, in the order of their lowest nodes.
    """
    roots = np.arange(node_count)
    while (roots[first] != roots[second]).any():
        lower_roots, higher_roots = np.sort([roots[first], roots[second]], axis=0)
        np.minimum.at(roots, higher_roots, lower_roots)
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return np.unique(roots, return_inverse=True)[1]

"""Grouping of fruit into bunches, and the assignment of stalks to them."""

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.boxes.iou import find_overlapping_pairs
from drupe.boxes.neighbors import label_connected_components

NO_STALK = -1

_MAX_NEIGHBOR_DISTANCE = 1.3  # between centers, in units of the two fruits' mean size
_MAX_NEIGHBOR_SIZE_RATIO = 2.0  # fruit of a more different size is at another depth
_MAX_STALK_LENGTH = 4.0  # from a cut point to its nearest fruit's center, in fruit sizes
_MIN_BUNCH_FRUIT_COUNT = 2
_MIN_FRUIT_SIZE_PX = 16.0  # in the network's input; the stalks of smaller fruit are not resolved
_HORIZONTAL_WEIGHT = 2.0  # a bunch hangs from its stalk, so a horizontal offset counts more than a vertical one


def cluster_fruit(fruit: Detections) -> IndexArray:
    """Return each box's cluster index: the connected components of adjacent fruit of similar size."""
    center_xy, size = fruit.center_xy, fruit.side
    radius = _MAX_NEIGHBOR_DISTANCE / 2 * size[:, None]
    first, second = find_overlapping_pairs(np.concatenate([center_xy - radius, center_xy + radius], 1), 0)
    distance = np.hypot(*(center_xy[first] - center_xy[second]).T)
    is_edge = distance <= _MAX_NEIGHBOR_DISTANCE * (size[first] + size[second]) / 2
    is_edge &= np.maximum(size[first], size[second]) <= _MAX_NEIGHBOR_SIZE_RATIO * np.minimum(size[first], size[second])
    return label_connected_components(len(fruit), first[is_edge], second[is_edge])


def can_have_stalk(fruit: Detections, cluster_index: IndexArray) -> NDArray[np.bool_]:
    """Mark the fruit (N,) that is neither isolated nor under `_MIN_FRUIT_SIZE_PX` in the network's input."""
    return (fruit.side >= _MIN_FRUIT_SIZE_PX) & (np.bincount(cluster_index)[cluster_index] >= _MIN_BUNCH_FRUIT_COUNT)


def assign_stalks(fruit: Detections, cluster_index: IndexArray, points_xy: FloatArray) -> IndexArray:
    """Return the index in `points_xy` of each fruit's stalk, or `NO_STALK`.

    A stalk belongs to the cluster of the nearest fruit below it, if that is within `_MAX_STALK_LENGTH`. A cluster with
    several stalks consists of adjacent bunches, and each of its fruit takes the nearest of those stalks. A stalk is
    dropped if its nearest fruit fails `can_have_stalk`. Coordinates are in the network's input.
    """
    if not len(points_xy):
        return np.full(len(fruit), NO_STALK, np.intp)
    offset_x, offset_y = (fruit.center_xy - points_xy[:, None]).transpose(2, 0, 1)  # (stalks, fruit)
    distance = np.hypot(_HORIZONTAL_WEIGHT * offset_x, offset_y)
    is_in_range = (offset_y > 0) & (np.hypot(offset_x, offset_y) <= _MAX_STALK_LENGTH * fruit.side)
    nearest_index = np.where(is_in_range, distance, np.inf).argmin(1)
    stalk_cluster = cluster_index[nearest_index]
    is_valid = is_in_range.any(1) & can_have_stalk(fruit, cluster_index)[nearest_index]
    is_candidate = is_valid[:, None] & (stalk_cluster[:, None] == cluster_index)
    is_below = is_candidate & (offset_y > 0)
    is_candidate = np.where(is_below.any(0), is_below, is_candidate)
    return np.where(is_candidate.any(0), np.where(is_candidate, distance, np.inf).argmin(0), NO_STALK)

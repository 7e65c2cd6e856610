"""A map of the fruit in the robot frame, which keeps each ID while the camera points elsewhere."""

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.assignment import assign_pairs
from drupe.boxes.detections import FloatArray, IndexArray
from drupe.picking.targets import Point

MAX_MAP_SIZE = 20_000

_ENTRY = np.dtype([("fruit_id", int), ("robot_m", float, 3), ("hit_count", int), ("last_frame_index", int)])
_MAX_POSE_ERROR_M = 0.04  # the largest error of a frame's pose that association compensates
_UNCOMPENSATED_POSE_ERROR_M = 0.012  # widens the gate when too few fruit match to estimate that error
_MIN_MATCHES_FOR_POSE_ERROR = 3
_MAX_VOTING_FRUIT, _MAX_VOTES = 50, 500  # a sample is enough for the pose error, and bounds its cost
_MIN_POSITION_GAIN = 0.1
_CONFIRMED_HIT_COUNT = 3
_UNCONFIRMED_COST = 0.25  # in squared gates: an entry made by one bad measurement must not displace a confirmed one


class FruitMap:
    """The last known position of each fruit. At `max_size`, the fruit that was seen longest ago is removed.

    Args:
        max_size: The maximum number of entries.
    """

    def __init__(self, max_size: int = MAX_MAP_SIZE) -> None:
        self._max_size = max_size
        self._entries = np.zeros(0, _ENTRY)  # sorted by fruit_id
        self._frame_index = 0

    def __len__(self) -> int:
        return len(self._entries)

    def contains(self, fruit_ids: IndexArray) -> NDArray[np.bool_]:
        """Return whether each ID has an entry."""
        known_ids = self._entries["fruit_id"]
        return np.asarray(np.searchsorted(known_ids, fruit_ids, "right") > np.searchsorted(known_ids, fruit_ids))

    def get_position_m(self, fruit_id: int) -> Point | None:
        """Return a fruit's position in the robot frame, or None if it has no entry."""
        positions_m = self._entries["robot_m"][self._entries["fruit_id"] == fruit_id]
        return tuple(positions_m[0].tolist()) if len(positions_m) else None

    def get_positions_m(self) -> dict[int, Point]:
        """Return each fruit's position in the robot frame, by ID."""
        positions_m = map(tuple, self._entries["robot_m"].tolist())
        return dict(zip(self._entries["fruit_id"].tolist(), positions_m, strict=True))

    def associate(self, robot_m: FloatArray, gate_m: FloatArray) -> IndexArray:
        """Match one frame's fruit to entries, one to one.

        An error of the pose displaces all the fruit alike. That displacement is estimated first, and removed.

        Args:
            robot_m: (N, 3) measured positions.
            gate_m: (N,) the largest distance to the same fruit's entry, given an exact pose.

        Returns:
            (N,) fruit IDs, with 0 where no entry matches.
        """
        fruit_ids = np.zeros(len(robot_m), np.intp)
        if not len(robot_m):
            return fruit_ids
        margin_m, positions_m = gate_m.max() + _MAX_POSE_ERROR_M, self._entries["robot_m"]
        is_near = (positions_m > robot_m.min(0) - margin_m) & (positions_m < robot_m.max(0) + margin_m)
        entries = self._entries[is_near[:, 0] & is_near[:, 1] & is_near[:, 2]]
        pose_error_m = _estimate_pose_error_m(robot_m, entries["robot_m"], float(gate_m.min()))
        if pose_error_m is not None:
            robot_m = robot_m - pose_error_m
        else:
            gate_m = gate_m + _UNCOMPENSATED_POSE_ERROR_M
        indices, entry_indices = _assign_within_gates(robot_m, entries, gate_m)
        fruit_ids[indices] = entries["fruit_id"][entry_indices]
        return fruit_ids

    def update(self, fruit_ids: IndexArray, robot_m: FloatArray) -> None:
        """Average one frame's positions (N, 3) into the entries of the distinct `fruit_ids`, adding missing ones."""
        self._frame_index += 1
        new_ids = np.sort(fruit_ids[~self.contains(fruit_ids)])
        if len(new_ids):
            new_entries = np.zeros(len(new_ids), _ENTRY)
            new_entries["fruit_id"] = new_ids
            self._entries = np.insert(self._entries, np.searchsorted(self._entries["fruit_id"], new_ids), new_entries)
        entries, indices = self._entries, np.searchsorted(self._entries["fruit_id"], fruit_ids)
        entries["hit_count"][indices] += 1
        entries["last_frame_index"][indices] = self._frame_index
        gain = np.maximum(1 / entries["hit_count"][indices], _MIN_POSITION_GAIN)
        entries["robot_m"][indices] += gain[:, None] * (robot_m - entries["robot_m"][indices])
        if len(entries) > self._max_size:
            by_recency = np.argsort(entries["last_frame_index"], kind="stable")
            self._entries = entries[np.sort(by_recency[-self._max_size :])]


def _estimate_pose_error_m(robot_m: FloatArray, mapped_m: FloatArray, gate_m: float) -> FloatArray | None:
    """Return the mode (3,) of the offsets between nearby fruit and entries, or None if too few pairs agree on it."""
    robot_m = robot_m[:_MAX_VOTING_FRUIT]
    indices, entry_indices = np.nonzero(_compute_squared_distances(robot_m, mapped_m) < _MAX_POSE_ERROR_M**2)
    offsets_m = (robot_m[indices] - mapped_m[entry_indices])[:_MAX_VOTES]
    if len(offsets_m) < _MIN_MATCHES_FOR_POSE_ERROR:
        return None
    agrees = _compute_squared_distances(offsets_m, offsets_m) < (gate_m / 2) ** 2
    tie_breaker = np.linalg.norm(offsets_m, axis=1) / _MAX_POSE_ERROR_M  # below one vote; favors a smaller error
    inliers_m = offsets_m[agrees[(agrees.sum(1) - tie_breaker).argmax()]]
    return inliers_m.mean(0) if len(inliers_m) >= _MIN_MATCHES_FOR_POSE_ERROR else None


def _assign_within_gates(
    robot_m: FloatArray, entries: NDArray[np.void], gate_m: FloatArray
) -> tuple[IndexArray, IndexArray]:
    """Return the indices of the pairs with the least total squared distance, among those within their gates."""
    cost = _compute_squared_distances(robot_m, entries["robot_m"]) / np.square(gate_m)[:, None]
    is_within_gate = cost < 1
    cost += _UNCONFIRMED_COST * (entries["hit_count"] < _CONFIRMED_HIT_COUNT)
    indices, entry_indices = is_within_gate.nonzero()
    return assign_pairs(indices, entry_indices, cost[is_within_gate], 1 + _UNCONFIRMED_COST)


def _compute_squared_distances(first_m: FloatArray, second_m: FloatArray) -> FloatArray:
    """Return the matrix (N, M) of squared distances between the points (N, 3) and (M, 3)."""
    return np.sum([np.square(first_m[:, axis, None] - second_m[:, axis]) for axis in range(3)], axis=0)

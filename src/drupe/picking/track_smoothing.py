"""Per-track state in 3-D: stable IDs, rejection of depth outliers, and exponential smoothing of position and size."""

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray, IndexArray
from drupe.camera.transforms import transform_points
from drupe.picking.measurement.ellipsoid_fit import Ellipsoids
from drupe.picking.measurement.segmentation import estimate_depth_noise_m

_TRACK_STATE = np.dtype(
    [
        ("track_id", int),  # from the 2-D tracker
        ("fruit_id", int),  # the public ID, which changes if the track moves to another fruit; 0 until assigned
        ("position_m", float, 3),  # in the current camera frame
        ("size_mm", float, 2),  # 0 until the fruit has been localized
        ("was_outlier", bool),  # whether its last measurement was rejected
        ("frames_since_detection", int),
    ]
)
_MAX_MISSED_FRAMES = 90
_MIN_FRUIT_FOR_EGO_MOTION = 3
_MAX_DISTANCE_JUMP_DIAMETERS = 0.5
# The position's gain rises with the squared innovation. With these values, it lags its measurement by at most 4.6 mm.
_MIN_POSITION_GAIN = 0.3
_INNOVATION_SCALE_M = 0.02
_SIZE_GAIN = 0.2


class TrackSmoother:
    """The 3-D state of each 2-D track.

    Args:
        last_fruit_id: New IDs start after this one.
    """

    def __init__(self, last_fruit_id: int = 0) -> None:
        self.last_fruit_id = last_fruit_id
        self._states = np.zeros(0, _TRACK_STATE)  # sorted by track_id
        self._pose: FloatArray | None = None

    def __len__(self) -> int:
        return len(self._states)

    def contains(self, fruit_ids: IndexArray) -> NDArray[np.bool_]:
        """Return whether each ID belongs to a current track."""
        return np.isin(fruit_ids, self._states["fruit_id"])

    def smooth_measurements(
        self,
        ellipsoids: Ellipsoids,
        indices: IndexArray,
        track_ids: IndexArray,
        pose: FloatArray | None,
        map_ids: IndexArray | None = None,
    ) -> IndexArray:
        """Blend one frame's measurements with their tracks' states, in place, and mark outliers as "unsteady".

        Args:
            ellipsoids: The frame's N measurements.
            indices: (M,) indices of the tracked entries of `ellipsoids`.
            track_ids: (M,) their tracks.
            pose: The 4×4 transform from the camera frame to the robot frame, if the frame has a pose.
            map_ids: (N,) the IDs that the map has matched, or 0. They take precedence over those of the tracks.

        Returns:
            (N,) fruit IDs, with 0 for the entries that are not tracked.
        """
        state_indices = self._get_or_create_states(track_ids)
        is_localized = ellipsoids.is_localized[indices]
        self._update_states(ellipsoids, indices[is_localized], state_indices[is_localized], pose, map_ids)
        self._states["frames_since_detection"] += 1
        self._states["frames_since_detection"][state_indices] = 0
        fruit_ids = np.zeros(len(ellipsoids), np.intp)
        fruit_ids[indices] = self._assign_fruit_ids(state_indices)
        return fruit_ids

    def remove_stale_tracks(self) -> IndexArray:
        """Remove the tracks that have gone undetected for too many frames, and return their track IDs."""
        is_stale = self._states["frames_since_detection"] > _MAX_MISSED_FRAMES
        stale_track_ids, self._states = self._states["track_id"][is_stale], self._states[~is_stale]
        return stale_track_ids

    def _get_or_create_states(self, track_ids: IndexArray) -> IndexArray:
        """Track IDs only increase, so appending new tracks keeps the states sorted."""
        new_track_ids = np.sort(track_ids[track_ids > self._states["track_id"].max(initial=0)])
        if len(new_track_ids):
            self._states = np.concatenate([self._states, np.zeros(len(new_track_ids), _TRACK_STATE)])
            self._states["track_id"][-len(new_track_ids) :] = new_track_ids
        return np.searchsorted(self._states["track_id"], track_ids)

    def _update_states(
        self,
        ellipsoids: Ellipsoids,
        indices: IndexArray,
        state_indices: IndexArray,
        pose: FloatArray | None,
        map_ids: IndexArray | None,
    ) -> None:
        states, measured_m = self._states, ellipsoids.position_m[indices]
        is_initialized = states["size_mm"][state_indices, 0] > 0
        displacements_m = (measured_m - states["position_m"][state_indices])[is_initialized]
        has_ego_motion = self._compensate_ego_motion(pose, displacements_m)
        can_jump = is_initialized & has_ego_motion
        if map_ids is not None:
            is_initialized &= ~self._adopt_map_ids(state_indices, measured_m, map_ids[indices])
            can_jump &= is_initialized & (map_ids[indices] == 0)
        predicted_m, previous_size_mm = states["position_m"][state_indices], states["size_mm"][state_indices]

        # One jump in distance is a depth outlier. A second in a row is the fruit behind one that has been picked.
        has_jumped = can_jump & _detect_jumps(measured_m, predicted_m, previous_size_mm[:, 1])
        is_new_fruit = has_jumped & states["was_outlier"][state_indices]
        is_outlier = states["was_outlier"][state_indices] = has_jumped & ~is_new_fruit
        ellipsoids.skip_reason[indices[is_outlier]] = "unsteady"
        states["fruit_id"][state_indices[is_new_fruit]] = 0

        is_smoothed, innovation_m = (is_initialized & ~has_jumped)[:, None], measured_m - predicted_m
        gain = np.minimum(_MIN_POSITION_GAIN + np.vecdot(innovation_m, innovation_m) / _INNOVATION_SCALE_M**2, 1)
        ellipsoids.position_m[indices] -= is_smoothed * (1 - gain[:, None]) * innovation_m
        ellipsoids.size_mm[indices] -= is_smoothed * (1 - _SIZE_GAIN) * (ellipsoids.size_mm[indices] - previous_size_mm)
        indices, state_indices = indices[~is_outlier], state_indices[~is_outlier]
        states["position_m"][state_indices] = ellipsoids.position_m[indices]
        states["size_mm"][state_indices] = ellipsoids.size_mm[indices]

    def _adopt_map_ids(
        self, state_indices: IndexArray, measured_m: FloatArray, map_ids: IndexArray
    ) -> NDArray[np.bool_]:
        """Give the tracks their IDs from the map, and return which of them have thereby moved to another fruit.

        A track that the map did not match keeps its ID if it is within a width of its last line of sight, as a swaying
        fruit is, and no other track has matched that ID.
        """
        states = self._states
        previous_ids, predicted_m = states["fruit_id"][state_indices], states["position_m"][state_indices]
        ray = measured_m / np.linalg.norm(measured_m, axis=1, keepdims=True)
        lateral_offset_m = np.linalg.norm(predicted_m - np.vecdot(predicted_m, ray)[:, None] * ray, axis=1)
        width_m = states["size_mm"][state_indices, 1] / 1000
        states["fruit_id"][np.isin(states["fruit_id"], map_ids)] = 0
        kept_ids = np.where((width_m > 0) & (lateral_offset_m > width_m), 0, states["fruit_id"][state_indices])
        states["fruit_id"][state_indices] = np.where(map_ids > 0, map_ids, kept_ids)
        return np.asarray(states["fruit_id"][state_indices] != previous_ids)

    def _compensate_ego_motion(self, pose: FloatArray | None, displacements_m: FloatArray) -> bool:
        """Move all states into the current camera frame, and return whether the camera's motion is known.

        It comes from consecutive poses if there are any, and otherwise from the median of the fruit's displacements.
        """
        previous_pose, self._pose = self._pose, pose
        if pose is not None and previous_pose is not None:
            relative_pose = np.linalg.solve(pose, previous_pose)
            self._states["position_m"] = transform_points(relative_pose, self._states["position_m"])
            return True
        if len(displacements_m) < _MIN_FRUIT_FOR_EGO_MOTION:
            return False
        self._states["position_m"] += np.sort(displacements_m, 0)[len(displacements_m) // 2]
        return True

    def _assign_fruit_ids(self, state_indices: IndexArray) -> IndexArray:
        unassigned = state_indices[self._states["fruit_id"][state_indices] == 0]
        self._states["fruit_id"][unassigned] = self.last_fruit_id + 1 + np.arange(len(unassigned))
        self.last_fruit_id += len(unassigned)
        return self._states["fruit_id"][state_indices]


def compute_position_tolerance_m(distance_m: FloatArray, width_mm: FloatArray) -> FloatArray:
    """Return how far apart two measurements of one static fruit can be."""
    return _MAX_DISTANCE_JUMP_DIAMETERS * width_mm / 1000 + estimate_depth_noise_m(distance_m)


def _detect_jumps(measured_m: FloatArray, predicted_m: FloatArray, width_mm: FloatArray) -> NDArray[np.bool_]:
    distance_m = np.linalg.norm(measured_m, axis=1)
    tolerance_m = compute_position_tolerance_m(distance_m, width_mm)
    return np.asarray(np.abs(distance_m - np.linalg.norm(predicted_m, axis=1)) > tolerance_m)

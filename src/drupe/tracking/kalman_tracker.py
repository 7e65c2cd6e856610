"""A multi-object Kalman tracker for static fruit and a moving camera.

A track's state is its image position and its inverse depth, and the camera motion is the control input. A track that
leaves the frame keeps being predicted, so that its fruit is re-identified if the camera moves back.
"""

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.assignment import assign_pairs
from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.boxes.iou import find_overlapping_pairs
from drupe.boxes.neighbors import find_nearest_neighbors
from drupe.tracking.camera_motion import CameraMotion
from drupe.tracking.config import DEFAULT_TRACKER_CONFIG, TrackerConfig

TrackArray = NDArray[np.void]  # of TRACK_DTYPE
TRACK_DTYPE = np.dtype(
    [
        ("id", int),
        ("state", float, 3),  # center x and y in pixels, and inverse depth
        ("covariance", float, (3, 3)),
        ("size_wh", float, 2),
        ("class_id", int),
        ("class_margin", float),  # the counter of a confidence-weighted Boyer-Moore majority vote
        ("hit_count", int),
        ("miss_count", int),  # keyframes in view without a match, since the last hit
        ("gap_count", int),  # runs of misses between two hits
        ("confidence_sum", float),
        ("first_seconds", float),
        # Parallax is the least-squares slope of the detections' displacement against the camera translation.
        ("last_hit_xy", float, 2),  # center of the last detection, moved by the camera's rotation only
        ("is_last_hit_whole", bool),  # the last detection does not touch the edge of the frame
        ("baseline_xy", float, 2),  # camera translation since the last hit
        ("parallax_numerator", float),  # sum of displacement · baseline
        ("parallax_denominator", float),  # sum of baseline · baseline
        # The best detection is the one nearest to the frame center.
        ("best_center_distance_px", float),
        ("best_seconds", float),
        ("best_world_xy", float, 2),  # in pixels from the center of the first frame
        ("best_size_px", float),
    ]
)

_REFERENCE_FRAME_LENGTH_PX = 1000  # at which `position_process_noise` is specified
_MIN_POSITION_PROCESS_NOISE = 0.02  # px² per frame, for a camera that stands still
_MIN_MEASUREMENT_NOISE_PX = 1
_EDGE_MARGIN = 0.1  # of a box's size; a box nearer to the edge of the frame may be truncated
_MAX_PARALLAX_BASELINE = 0.1  # in frame lengths; a longer one weighs no more, since its match is less certain
_MIN_INVERSE_DEPTH_STD = 0.05
_MAX_DEVIATION_STDS = 2
_DUPLICATE_IOU = 0.5
_DUPLICATE_INVERSE_DEPTH = 0.1  # tracks that differ by more are fruit that pass each other by parallax
_MAX_SIZE_COST = 8
_NEW_TRACK_COST = 4  # divided by the hit count, so that established tracks are preferred


def compute_mean_confidence(tracks: TrackArray) -> FloatArray:
    """Return the mean confidence of each track's detections."""
    return tracks["confidence_sum"] / tracks["hit_count"]


def compute_xyxy(tracks: TrackArray) -> FloatArray:
    """Return each track's current box, shape (N, 4)."""
    center_xy, half_size_wh = tracks["state"][:, :2], tracks["size_wh"] / 2
    return np.hstack([center_xy - half_size_wh, center_xy + half_size_wh])


class KalmanTracker:
    """Call `predict` for every frame, and then `update` if the frame has detections.

    Args:
        size_wh: Frame width and height in pixels.
        config: The filter and association parameters.

    Attributes:
        tracks: The active tracks, in view or not.
        camera_position_xy: Total camera translation, in pixels at inverse depth 1.
    """

    def __init__(self, size_wh: tuple[int, int], config: TrackerConfig = DEFAULT_TRACKER_CONFIG) -> None:
        self.tracks: TrackArray = np.zeros(0, TRACK_DTYPE)
        self.camera_position_xy = np.zeros(2)
        self._size_wh = np.array(size_wh, float)
        self._config = config
        self._retired_tracks: list[TrackArray] = []
        self._next_id = 1
        # The least-squares slope of zoom against translation measures how oblique the view is.
        self._zoom_moments_xy = np.zeros((2, 2))  # of `zoom` and of `log_scale`
        self._squared_translation_sum = 0.0

    def predict(self, motion: CameraMotion) -> None:
        """Move all tracks by one frame's camera motion, and add process noise."""
        tracks, state = self.tracks, self.tracks["state"]
        speed_px, frame_length_px = float(np.hypot(*motion.translation_xy)), self._size_wh.max()
        # The rotation estimate is too noisy to extrapolate, so an offscreen track moves as the nearest edge does.
        clipped_xy = state[:, :2].clip(0, self._size_wh)
        state[:, :2] += motion.transform_points(clipped_xy, state[:, 2]) - clipped_xy
        tracks["size_wh"] *= np.exp(motion.zoom)

        transition = np.eye(3)
        transition[:2, 2] = motion.translation_xy
        position_noise = (
            self._config.position_process_noise * speed_px * frame_length_px / _REFERENCE_FRAME_LENGTH_PX
            + _MIN_POSITION_PROCESS_NOISE
        )
        inverse_depth_noise = self._config.inverse_depth_process_noise * speed_px / frame_length_px
        process_noise = np.diag([position_noise, position_noise, inverse_depth_noise])
        tracks["covariance"] = transition @ tracks["covariance"] @ transition.T + process_noise

        tracks["last_hit_xy"] += motion.transform_points(clipped_xy, np.zeros(len(state))) - clipped_xy
        tracks["baseline_xy"] += motion.translation_xy
        self.camera_position_xy -= motion.translation_xy
        self._zoom_moments_xy += np.outer((motion.zoom, motion.log_scale), motion.translation_xy)
        self._squared_translation_sum += speed_px**2

    def update(
        self,
        detections: Detections,
        inverse_depth: FloatArray,
        seconds: float,
        max_deviation: FloatArray | float = np.inf,
    ) -> IndexArray:
        """Correct the tracks that match a detection, and start a track for each other detection.

        Args:
            detections: The N detections of the current frame.
            inverse_depth: An estimate for each detection, of shape (N,), which initializes new tracks.
            seconds: The frame's timestamp.
            max_deviation: The largest plausible error of each `inverse_depth`, which narrows a new track's gate.

        Returns:
            The track id of each detection, of shape (N,).
        """
        track_indices, detection_indices = self._associate_with_motion_recovery(detections)
        self.tracks["miss_count"] += self.is_in_view()
        self._correct_tracks(track_indices, detections[detection_indices])

        unmatched_indices = np.flatnonzero(np.bincount(detection_indices, minlength=len(detections)) == 0)
        assigned_indices = np.empty(len(detections), np.intp)  # into self.tracks
        assigned_indices[detection_indices] = track_indices
        assigned_indices[unmatched_indices] = len(self.tracks) + np.arange(len(unmatched_indices))
        if len(unmatched_indices):
            new_tracks = self._create_tracks(detections[unmatched_indices], inverse_depth[unmatched_indices])
            max_std = np.broadcast_to(max_deviation, len(detections))[unmatched_indices] / _MAX_DEVIATION_STDS
            std = max_std.clip(_MIN_INVERSE_DEPTH_STD, self._config.initial_inverse_depth_std)
            new_tracks["covariance"][:, 2, 2] = std**2
            new_tracks["first_seconds"] = seconds
            self.tracks = np.concatenate([self.tracks, new_tracks])
        self._record_hits(assigned_indices, detections, seconds)
        track_ids = self.tracks["id"][assigned_indices]
        self._prune_tracks()
        return track_ids

    def remove_tracks(self, track_ids: IndexArray) -> None:
        """Delete these tracks and all retired ones, which bounds the memory of an endless stream."""
        self._retired_tracks.clear()
        if len(track_ids):
            self.tracks = self.tracks[~np.isin(self.tracks["id"], track_ids)]

    def remove_duplicate_tracks(self) -> None:
        """Of two tracks in view with overlapping boxes at the same depth, delete the one that has fewer hits."""
        indices = np.flatnonzero(self.is_in_view())
        indices = indices[np.argsort(-self.tracks["hit_count"][indices], kind="stable")]
        tracks = self.tracks[indices]
        kept, duplicate = np.sort(find_overlapping_pairs(compute_xyxy(tracks), _DUPLICATE_IOU), axis=0)
        is_duplicate = np.abs(tracks["state"][kept, 2] - tracks["state"][duplicate, 2]) < _DUPLICATE_INVERSE_DEPTH
        if is_duplicate.any():
            self.tracks = np.delete(self.tracks, indices[duplicate[is_duplicate]])

    def is_in_view(self) -> NDArray[np.bool_]:
        """Return a mask of the active tracks whose center is inside the frame."""
        center_xy = self.tracks["state"][:, :2]
        return np.asarray(((center_xy >= 0) & (center_xy < self._size_wh)).all(1))

    def is_visible(self) -> NDArray[np.bool_]:
        """Return a mask of the active tracks that are in view, and have not been missed since their last hit."""
        return np.asarray(self.is_in_view() & (self.tracks["miss_count"] == 0))

    def get_all_tracks(self) -> TrackArray:
        """Return the retired and the active tracks."""
        return np.concatenate([*self._retired_tracks, self.tracks])

    def _associate_with_motion_recovery(self, detections: Detections) -> tuple[IndexArray, IndexArray]:
        """Like `_associate_detections`, but corrects the tracks for errors in the camera motion, and then retries."""
        config, tracks = self._config, self.tracks
        track_indices, detection_indices = self._associate_detections(detections)
        is_visible = self.is_visible()
        min_match_count = config.min_match_fraction * min(int(is_visible.sum()), len(detections))
        if is_visible[track_indices].sum() < min_match_count:
            # Many tracks are lost at once only if the camera translation was wrong: add uncertainty along it.
            state_error = np.column_stack([tracks["baseline_xy"], np.ones(len(tracks))])[is_visible]
            state_error *= config.translation_error_std
            covariance = tracks["covariance"].copy()
            tracks["covariance"][is_visible] += state_error[:, :, None] * state_error[:, None]
            retried_indices = self._associate_detections(detections)
            if is_visible[retried_indices[0]].sum() >= min_match_count:
                track_indices, detection_indices = retried_indices
            else:  # the detections flicker, and wider gates would only let the missed tracks take other fruit
                tracks["covariance"] = covariance
        if len(track_indices) >= config.min_drift_matches:
            # The median residual is drift of the camera motion, so it also applies to unmatched and offscreen tracks.
            drift_xy = np.median(detections.center_xy[detection_indices] - tracks["state"][track_indices, :2], axis=0)
            tracks["state"][:, :2] += drift_xy
            has_unmatched = len(detection_indices) < len(detections)
            if has_unmatched or np.hypot(*drift_xy) > config.measurement_noise * detections.side.min():
                track_indices, detection_indices = self._associate_detections(detections)
        return track_indices, detection_indices

    def _associate_detections(self, detections: Detections) -> tuple[IndexArray, IndexArray]:
        """Return the track indices and detection indices of the minimum-cost one-to-one assignment."""
        track_count, detection_count = len(self.tracks), len(detections)
        if not track_count or not detection_count:
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        neighbor_count = min(self._config.neighbor_count, detection_count)
        predicted_xy = self.tracks["state"][:, :2]
        detection_indices = find_nearest_neighbors(predicted_xy, detections.center_xy, neighbor_count).ravel()
        track_indices = np.repeat(np.arange(track_count), neighbor_count)
        costs, is_in_gate = self._compute_match_costs(track_indices, detections[detection_indices])
        detection_indices, track_indices = assign_pairs(
            detection_indices[is_in_gate],
            track_indices[is_in_gate],
            costs[is_in_gate],
            2 * self._config.gating_threshold,
        )
        return track_indices, detection_indices

    def _compute_match_costs(
        self, track_indices: IndexArray, detections: Detections
    ) -> tuple[FloatArray, NDArray[np.bool_]]:
        """Return the cost of matching each track to the detection of the same index, and whether it passes the gate."""
        config, tracks = self._config, self.tracks
        innovation_covariance = tracks["covariance"][track_indices, :2, :2] + self._compute_measurement_covariance(
            tracks["size_wh"][track_indices], detections
        )
        dx, dy = (detections.center_xy - tracks["state"][track_indices, :2]).T
        var_x, cov_xy, _, var_y = innovation_covariance.reshape(-1, 4).T
        determinant = var_x * var_y - cov_xy * cov_xy
        squared_mahalanobis = (var_y * dx * dx - 2 * cov_xy * dx * dy + var_x * dy * dy) / determinant

        track_sizes, detection_sizes = np.sqrt(tracks["size_wh"].prod(1))[track_indices], detections.side
        noise_px = config.measurement_noise * np.maximum(track_sizes, detection_sizes)
        log_determinant = np.log(determinant / noise_px**4).clip(0)
        size_cost = np.minimum((np.log(detection_sizes / track_sizes) / config.log_size_std) ** 2, _MAX_SIZE_COST)
        age_cost = _NEW_TRACK_COST / tracks["hit_count"][track_indices]
        costs = 1 + squared_mahalanobis + log_determinant + size_cost + age_cost
        return costs, squared_mahalanobis < config.gating_threshold

    def _compute_measurement_covariance(self, track_size_wh: FloatArray, detections: Detections) -> FloatArray:
        """Return shape (N, 2, 2). The center of an occluded or truncated box is off by up to half its missing size."""
        std_xy = (
            _MIN_MEASUREMENT_NOISE_PX
            + self._config.measurement_noise * np.maximum(track_size_wh, detections.size_wh)
            + np.abs(track_size_wh - detections.size_wh) / 3
        )
        return std_xy[..., None] ** 2 * np.eye(2)

    def _correct_tracks(self, indices: IndexArray, detections: Detections) -> None:
        """The Kalman update of the tracks at `indices`, each with the corresponding detection."""
        tracks = self.tracks
        covariance, size_wh = tracks["covariance"][indices], tracks["size_wh"][indices]
        innovation_covariance = covariance[:, :2, :2] + self._compute_measurement_covariance(size_wh, detections)
        gain = covariance[:, :, :2] @ np.linalg.inv(innovation_covariance)
        innovation = detections.center_xy - tracks["state"][indices, :2]
        tracks["state"][indices] += (gain @ innovation[..., None])[..., 0]
        tracks["covariance"][indices] = covariance - gain @ covariance[:, :2]
        tracks["size_wh"][indices] += self._config.size_smoothing * (detections.size_wh - size_wh)

    def _create_tracks(self, detections: Detections, inverse_depth: FloatArray) -> TrackArray:
        tracks = np.zeros(len(detections), TRACK_DTYPE)
        tracks["id"] = self._next_id + np.arange(len(detections))
        self._next_id += len(detections)
        tracks["state"] = np.column_stack([detections.center_xy, inverse_depth])
        tracks["size_wh"] = detections.size_wh
        tracks["covariance"][:, :2, :2] = self._compute_measurement_covariance(detections.side[:, None], detections)
        tracks["best_center_distance_px"] = np.inf
        return tracks

    def _record_hits(self, indices: IndexArray, detections: Detections, seconds: float) -> None:
        """Update the statistics of the tracks at `indices`, each with the corresponding detection."""
        tracks = self.tracks[indices]
        tracks["hit_count"] += 1
        tracks["gap_count"] += tracks["miss_count"] > 1  # `update` has counted this keyframe too
        tracks["miss_count"] = 0
        tracks["confidence_sum"] += detections.confidence

        votes = np.where(tracks["class_id"] == detections.class_id, 1, -1) * detections.confidence
        class_margin = tracks["class_margin"] + votes
        tracks["class_id"] = np.where(class_margin < 0, detections.class_id, tracks["class_id"])
        tracks["class_margin"] = np.abs(class_margin)

        self._accumulate_parallax(tracks, detections)

        offset_xy = detections.center_xy - self._size_wh / 2
        center_distance = np.hypot(*offset_xy.T)
        is_best = center_distance < tracks["best_center_distance_px"]
        tracks["best_center_distance_px"][is_best] = center_distance[is_best]
        tracks["best_seconds"][is_best] = seconds
        tracks["best_world_xy"][is_best] = self.camera_position_xy + offset_xy[is_best]
        tracks["best_size_px"][is_best] = detections.side[is_best]
        self.tracks[indices] = tracks

    def _accumulate_parallax(self, tracks: TrackArray, detections: Detections) -> None:
        """Add the displacement from each track's last hit to the corresponding detection to its parallax sums."""
        displacement_xy, baseline_xy = detections.center_xy - tracks["last_hit_xy"], tracks["baseline_xy"]
        # In an oblique view, a row's flow grows with the square of its inverse depth, which is linear in the position.
        # The camera motion took part of that flow for a zoom, which is restored here.
        gradient_xy, scale_gradient_xy = self._zoom_moments_xy / max(self._squared_translation_sum, self._size_wh.max())
        midpoint_xy = detections.center_xy - self._size_wh / 2 - displacement_xy / 2
        displacement_xy += (baseline_xy @ scale_gradient_xy)[:, None] * midpoint_xy
        baseline_xy = baseline_xy * (1 + midpoint_xy @ gradient_xy).clip(0)[:, None] ** 2

        # The center of a truncated box moves at half the speed of its fruit, so it is no measure of parallax.
        edge_distance_px = np.minimum(detections.xyxy[:, :2], self._size_wh - detections.xyxy[:, 2:]).min(1)
        is_whole = edge_distance_px > _EDGE_MARGIN * detections.side
        squared_baseline = (baseline_xy**2).sum(1)
        max_squared_baseline = (_MAX_PARALLAX_BASELINE * self._size_wh.max()) ** 2
        weights = (is_whole & tracks["is_last_hit_whole"]) / np.maximum(squared_baseline / max_squared_baseline, 1)
        tracks["parallax_numerator"] += weights * (displacement_xy * baseline_xy).sum(1)
        tracks["parallax_denominator"] += weights * squared_baseline
        tracks["is_last_hit_whole"] = is_whole
        tracks["last_hit_xy"] = detections.center_xy
        tracks["baseline_xy"] = 0

    def _prune_tracks(self) -> None:
        """Retire the tracks that are far offscreen, and delete the unconfirmed tracks that are missed repeatedly."""
        config, tracks = self._config, self.tracks
        # By camera translation, so that near and far fruit that left the frame together are retired together.
        is_far_behind = np.hypot(*tracks["baseline_xy"].T) > config.max_offscreen_distance * self._size_wh.max()
        is_retired = is_far_behind & ~self.is_in_view()
        is_lost = (tracks["hit_count"] < config.min_hits) & (tracks["miss_count"] > config.max_missed_keyframes)
        if is_retired.any():
            self._retired_tracks.append(tracks[is_retired])
        self.tracks = tracks[~is_retired & ~is_lost]

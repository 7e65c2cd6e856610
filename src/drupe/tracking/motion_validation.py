"""Rejecting a video whose camera motion breaks the tracker's model, where that puts its count at risk.

Each check weighs a motion by the fruit that it affects, so that a swing of the camera at either end of a long video,
or where there is no fruit, is accepted.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.boxes.neighbors import find_pairs_within
from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.tracking.camera_motion import CameraMotion, FlowStatus
from drupe.tracking.config import DEFAULT_TRACKER_CONFIG, TrackerConfig

_KEYFRAME_DTYPE = np.dtype(
    [
        ("seconds", float),
        ("detection_count", int),
        ("position_xy", float, 2),  # of the tracker's camera, in frame lengths
        ("log_scale", float),  # this and the next two are totals since the first frame
        ("roll", float),  # in radians
        ("yaw_curvature", float),  # per frame length
        ("is_untrackable", bool),  # the flow is lost, or the step exceeds `max_step`
    ]
)
_MIN_AFFECTED_COUNT = 2
_MAX_UNTRACKABLE_FRACTION = 0.25  # of all detections
_SEGMENT_LENGTH = 0.5  # in frame lengths of camera translation
_MIN_FIELD_OF_VIEW = 0.5  # in radians; a segment that implies a narrower lens is a translation
_MAX_YAW = math.radians(240)  # from which the two ends of a pan can show the same fruit
_WAYPOINT_SPACING = 0.25  # in frame lengths
_REVISIT_RADIUS = 0.3  # in frame lengths
_MIN_REVISIT_WAYPOINTS = 5  # between two visits of a position


class MotionValidator:
    """Records the camera motion of a video, and then checks it.

    Args:
        size_wh: Frame width and height in pixels.
        config: The limits.
    """

    def __init__(self, size_wh: tuple[int, int], config: TrackerConfig = DEFAULT_TRACKER_CONFIG) -> None:
        self._size_wh = size_wh
        self._config = config
        self._records: list[tuple[object, ...]] = []
        self._totals = np.zeros(3)  # log scale, roll and yaw curvature
        self._is_untrackable = False
        self._lost_since_seconds: float | None = None
        self._gaps: list[tuple[float, float]] = []  # start and end in seconds, of each loss that was not bridged

    def add_motion(self, motion: CameraMotion, seconds: float) -> None:
        """Record the motion that leads to the frame at `seconds`."""
        self._totals += (motion.zoom, motion.roll, motion.yaw_curvature * max(self._size_wh))
        is_lost = motion.status is not FlowStatus.TRACKED
        step = np.abs(motion.translation_xy / self._size_wh).max()
        self._is_untrackable = is_lost or step > self._config.max_step
        if not is_lost:
            self._lost_since_seconds = None
            return
        if self._lost_since_seconds is None:
            self._lost_since_seconds = seconds
        if motion.status is FlowStatus.RESET:
            self._gaps.append((self._lost_since_seconds, seconds))
            self._lost_since_seconds = None

    def add_keyframe(self, seconds: float, detection_count: int, camera_position_xy: FloatArray) -> None:
        """Record that the latest frame has `detection_count` confident detections. The position is in pixels."""
        position_xy = camera_position_xy / max(self._size_wh)
        self._records.append((seconds, detection_count, position_xy, *self._totals, self._is_untrackable))

    def validate_motion(self, path: Path, first_seconds: FloatArray) -> None:
        """Check the whole video.

        Args:
            path: The video, for the message.
            first_seconds: The time of the first detection of each confirmed track.

        Raises:
            DrupeError: If the count is unreliable. The message gives the time, the cause and how to film.
        """
        keyframes = np.array(self._records, _KEYFRAME_DTYPE)
        fruit_count = max(len(first_seconds), int(keyframes["detection_count"].max()))
        max_affected_count = max(_MIN_AFFECTED_COUNT, self._config.max_affected_fraction * fruit_count)
        for cause, events in self._find_events(keyframes, first_seconds):
            if sum(affected_count for _, affected_count in events) > max_affected_count:
                raise DrupeError(
                    Message(
                        "{path}: cannot be counted: from {seconds:.1f} s, {cause}. Film in one take, walking slowly "
                        "along the row in one direction, with the camera facing the trees and without zooming",
                        path=path,
                        seconds=next(float(seconds) for seconds, affected_count in events if affected_count),
                        cause=cause,
                    )
                )

    def _find_events(
        self, keyframes: np.ndarray, first_seconds: FloatArray
    ) -> Iterator[tuple[Message, list[tuple[float, int]]]]:
        """Yield each cause, with the start time and the number of affected fruit of each of its occurrences."""
        config = self._config
        starts = _find_waypoints(keyframes["position_xy"], _SEGMENT_LENGTH)
        segments = [
            keyframes[start : end + 1] for start, end in zip(starts, [*starts[1:], len(keyframes)], strict=True)
        ]

        def find_changes(field: str, limit: float) -> list[tuple[float, int]]:
            return [_summarize_keyframes(segment) for segment in segments if np.ptp(segment[field]) > limit]

        yield (
            Message("the camera zooms, moves towards or away from the trees, or faces along the row"),
            find_changes("log_scale", math.log(config.max_scale_change)),
        )
        yield (
            Message("the camera rotates on the spot"),
            find_changes("roll", math.radians(config.max_roll_degrees)) + _find_full_turns(segments),
        )
        counts, is_untrackable = keyframes["detection_count"], keyframes["is_untrackable"]
        gaps = [*self._gaps, *([] if self._lost_since_seconds is None else [(self._lost_since_seconds, math.inf)])]
        if counts[is_untrackable].sum() > _MAX_UNTRACKABLE_FRACTION * counts.sum():
            yield (
                Message("the view jumps: the video has a cut, or moves too far from one frame to the next"),
                keyframes[is_untrackable][["seconds", "detection_count"]].tolist(),
            )
        yield (
            Message("the view is lost: the video has a cut, or the lens is covered"),
            [(start, _count_fruit_across_gap(keyframes, first_seconds, start, end)) for start, end in gaps],
        )
        yield (
            Message("the camera returns along the row, and the fruit there is not recognized"),
            [(seconds, 1) for seconds in np.sort(first_seconds[_is_revisit(keyframes, first_seconds)])],
        )


def _summarize_keyframes(keyframes: np.ndarray) -> tuple[float, int]:
    """Return the start time, and the largest number of fruit in view."""
    return float(keyframes["seconds"][0]), int(keyframes["detection_count"].max())


def _find_waypoints(positions_xy: FloatArray, spacing: float) -> list[int]:
    """Return index 0, and then each index whose position is at least `spacing` from that of the previous result."""
    indices, points = [0], positions_xy.tolist()
    for index, point in enumerate(points):
        if math.dist(point, points[indices[-1]]) >= spacing:
            indices.append(index)
    return indices


def _find_full_turns(segments: list[np.ndarray]) -> list[tuple[float, int]]:
    """Return an event for each segment in which an uninterrupted pan is beyond `_MAX_YAW`."""
    events, yaw_xy = [], np.zeros(2)
    for segment in segments:
        shift_xy = segment["position_xy"][-1] - segment["position_xy"][0]
        distance, curvature = math.hypot(*shift_xy), segment["yaw_curvature"][-1] - segment["yaw_curvature"][0]
        # At focal length f, a yaw gives distance = yaw * f and curvature = yaw / f.
        field_of_view = math.sqrt(max(curvature, 0) / distance) if distance else 0
        yaw_xy = yaw_xy + shift_xy * field_of_view if field_of_view > _MIN_FIELD_OF_VIEW else np.zeros(2)
        if math.hypot(*yaw_xy) > _MAX_YAW:
            events.append(_summarize_keyframes(segment))
    return events


def _count_fruit_across_gap(keyframes: np.ndarray, first_seconds: FloatArray, start: float, end: float) -> int:
    """Return the number of fruit that can have been counted both before `start` and after it."""
    count = min(int((first_seconds < start).sum()), int((first_seconds >= start).sum()))
    start_index, end_index = np.searchsorted(keyframes["seconds"], [start, end])
    counts = keyframes["detection_count"]
    is_cut = counts[start_index:end_index].sum() > (end_index - start_index) * _MIN_AFFECTED_COUNT
    # After a cut the camera can be anywhere. Behind an obstacle it has walked on, and only the last view can recur.
    return count if is_cut else min(count, int(counts[start_index - 1]))


def _is_revisit(keyframes: np.ndarray, seconds: FloatArray) -> np.ndarray:
    """Return whether, at each of `seconds`, the camera was at a position that it had left before."""
    waypoints = keyframes[_find_waypoints(keyframes["position_xy"], _WAYPOINT_SPACING)]
    earlier, later = find_pairs_within(waypoints["position_xy"], _REVISIT_RADIUS)
    revisit_indices = later[later - earlier >= _MIN_REVISIT_WAYPOINTS]
    return np.isin(np.searchsorted(waypoints["seconds"], seconds, "right") - 1, revisit_indices)

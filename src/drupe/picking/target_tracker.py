"""Tracking of targets across frames, for stable IDs, positions and picking order, and the marks that a robot sets."""

import operator
import threading
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.camera.frame import Frame, InvalidFrameError
from drupe.camera.transforms import transform_points
from drupe.errors import UsageError
from drupe.picking.box_tracker import BoxTracker
from drupe.picking.fruit_map import FruitMap
from drupe.picking.locator import Locator
from drupe.picking.measurement.alignment import AlignmentMonitor
from drupe.picking.measurement.ellipsoid_fit import Ellipsoids
from drupe.picking.picking_order import StableOrder
from drupe.picking.target_builder import FrameMeasurements
from drupe.picking.targets import LocateResult, Point, Target
from drupe.picking.track_smoothing import TrackSmoother, compute_position_tolerance_m

_RIPENESS_INTERVAL_FRAMES = 8


class MappedFruit(NamedTuple):
    """A fruit of the map: its ID, its last position in the robot frame, and "picked", "failed" or None."""

    id: int
    robot_m: Point
    mark: str | None


class Follower:
    """A target tracker. Call it with each frame of one camera, in order.

    Only fruit that is detected in the current frame is returned: tracks are never extrapolated into targets. If the
    frames have poses, a map in the robot frame keeps each ID, and its mark, while the fruit is out of view. The methods
    that mark and lock may be called from another thread.

    Args:
        locator: Measures and ranks the fruit of each frame.

    Attributes:
        locked_id: The ID of the locked target, or None.
    """

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._alignment_monitor = AlignmentMonitor()
        self._smoother = TrackSmoother()
        self._size_wh = (0, 0)
        self._requires_pose = False
        self._map = FruitMap()
        self._order = StableOrder()
        self._marks: dict[int, str] = {}
        self._ripeness_by_id: dict[int, str | None] = {}  # of the last frame in which it was measured
        self._frames_until_ripeness = 0
        self._mutex = threading.Lock()
        self.locked_id: int | None = None

    def __call__(self, frame: Frame) -> LocateResult:
        """Return the targets of `frame`, with their tracking IDs.

        Raises:
            InvalidFrameError: The frame's color and depth timestamps differ too much, or it lacks the pose that
                earlier frames had. The tracker remains usable.
        """
        self._locator.validate_frame(frame)
        if self._requires_pose and frame.transform is None:
            raise InvalidFrameError("the frame has no camera pose, but earlier frames had one")
        self._requires_pose = frame.transform is not None
        measurements = self._locator.measure_fruit(frame, alignment_monitor=self._alignment_monitor)
        with self._mutex:
            ellipsoids = measurements.ellipsoids
            fruit_ids = self._identify_fruit(frame, measurements.detections, ellipsoids)
            for index in np.flatnonzero(ellipsoids.is_localized).tolist():
                ellipsoids.skip_reason[index] = self._marks.get(int(fruit_ids[index]), "")
            if measurements.detections.ripeness is None:
                measurements = self._assign_ripeness(measurements, fruit_ids)
            result = self._locator.rank_targets(frame, measurements, fruit_ids)
            return replace(result, targets=self._sort_targets(result.targets))

    def mark_picked(self, fruit_id: int) -> None:
        """Skip this fruit from now on, as "picked", and release its lock. An unknown ID raises `UsageError`."""
        self._set_mark(fruit_id, "picked")

    def mark_failed(self, fruit_id: int) -> None:
        """Skip this fruit from now on, as "failed", and release its lock. An unknown ID raises `UsageError`."""
        self._set_mark(fruit_id, "failed")

    def clear_mark(self, fruit_id: int) -> None:
        """Let a marked fruit be a target again. An unknown ID raises `UsageError`."""
        with self._mutex:
            self._marks.pop(self._validate_id(fruit_id), None)

    def lock_target(self, fruit_id: int) -> None:
        """Put this fruit first whenever it is a target, until it is marked or unlocked.

        Raises:
            UsageError: The ID is unknown, or its fruit is marked.
        """
        with self._mutex:
            if mark := self._marks.get(self._validate_id(fruit_id)):
                raise UsageError(f"id {fruit_id} is marked as {mark}; clear its mark before locking it")
            self.locked_id = int(fruit_id)

    def unlock_target(self) -> None:
        """Release the locked target, if there is one."""
        with self._mutex:
            self.locked_id = None

    def get_locked_position_m(self) -> Point | None:
        """Return the locked fruit's position in the map, even if it is out of view; None without a lock or poses."""
        with self._mutex:
            return None if self.locked_id is None else self._map.get_position_m(self.locked_id)

    def get_map(self) -> list[MappedFruit]:
        """Return the fruit that has been localized in frames with poses, by ascending ID."""
        with self._mutex:
            positions_m = self._map.get_positions_m()
            return [MappedFruit(key, robot_m, self._marks.get(key)) for key, robot_m in positions_m.items()]

    def _set_mark(self, fruit_id: int, mark: str) -> None:
        with self._mutex:
            self._marks[self._validate_id(fruit_id)] = mark
            if self.locked_id == fruit_id:
                self.locked_id = None
            marked_ids = np.fromiter(self._marks, np.intp)
            for stale_id in marked_ids[~self._is_known(marked_ids)].tolist():
                del self._marks[stale_id]

    def _validate_id(self, fruit_id: int) -> int:
        is_issued = isinstance(fruit_id, int | np.integer) and 0 < fruit_id <= self._smoother.last_fruit_id
        if not is_issued or not self._is_known(np.array([fruit_id]))[0]:
            raise UsageError(f"id {fruit_id!r} is not that of a tracked or mapped fruit")
        return operator.index(fruit_id)

    def _is_known(self, fruit_ids: IndexArray) -> NDArray[np.bool_]:
        return self._smoother.contains(fruit_ids) | self._map.contains(fruit_ids)

    def _identify_fruit(self, frame: Frame, detections: Detections, ellipsoids: Ellipsoids) -> IndexArray:
        """Update the tracks and the map, smooth `ellipsoids` in place, and return their IDs (N,), or 0 if untracked."""
        if frame.size_wh != self._size_wh:
            self._reset_tracks(frame.size_wh)
        indices = np.flatnonzero(ellipsoids.skip_reason != "duplicate")
        track_ids = self._tracker.update(frame.color, detections[indices])
        pose = None if frame.transform is None else self._locator.compute_camera_to_robot(frame)
        map_ids = None if pose is None else self._match_map_ids(ellipsoids, pose)
        fruit_ids = self._smoother.smooth_measurements(ellipsoids, indices, track_ids, pose, map_ids)
        self._tracker.kalman_tracker.remove_tracks(self._smoother.remove_stale_tracks())
        if pose is not None:
            is_localized = ellipsoids.is_localized
            self._map.update(fruit_ids[is_localized], transform_points(pose, ellipsoids.position_m[is_localized]))
        return fruit_ids

    def _match_map_ids(self, ellipsoids: Ellipsoids, pose: FloatArray) -> IndexArray:
        is_localized, map_ids = ellipsoids.is_localized, np.zeros(len(ellipsoids), np.intp)
        position_m, width_mm = ellipsoids.position_m[is_localized], ellipsoids.size_mm[is_localized, 1]
        gate_m = compute_position_tolerance_m(np.linalg.norm(position_m, axis=1), width_mm)
        map_ids[is_localized] = self._map.associate(transform_points(pose, position_m), gate_m)
        return map_ids

    def _assign_ripeness(self, measurements: FrameMeasurements, fruit_ids: IndexArray) -> FrameMeasurements:
        """Measure the stages if a localized fruit has none, or after the interval. Otherwise, repeat them."""
        localized_ids = fruit_ids[measurements.ellipsoids.is_localized].tolist()
        if self._frames_until_ripeness and all(key in self._ripeness_by_id for key in localized_ids):
            self._frames_until_ripeness -= 1
            ripeness = np.array([self._ripeness_by_id.get(key) for key in fruit_ids.tolist()], object)
            return replace(measurements, detections=replace(measurements.detections, ripeness=ripeness))
        measurements = self._locator.measure_ripeness(measurements)
        stages = measurements.detections.ripeness
        self._ripeness_by_id = {} if stages is None else dict(zip(fruit_ids.tolist(), stages.tolist(), strict=True))
        self._frames_until_ripeness = _RIPENESS_INTERVAL_FRAMES - 1
        return measurements

    def _sort_targets(self, targets: list[Target]) -> list[Target]:
        target_by_id = {target.id or 0: target for target in targets}
        ordered_ids = self._order.update({key: target.picking_cost for key, target in target_by_id.items()})
        return [target_by_id[key] for key in sorted(ordered_ids, key=lambda key: key != self.locked_id)]

    def _reset_tracks(self, size_wh: tuple[int, int]) -> None:
        self._size_wh = size_wh
        self._smoother = TrackSmoother(self._smoother.last_fruit_id)
        self._tracker = BoxTracker(size_wh)

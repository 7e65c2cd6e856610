"""Look up transforms in the messages of /tf and /tf_static, like `tf2_ros.Buffer`."""

from bisect import bisect
from collections import defaultdict, deque
from typing import Any, NamedTuple

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.camera.transforms import create_pose_matrix, interpolate_poses
from drupe.errors import DrupeError
from drupe.picking.ros_messages import stamp_ns

_MAX_HISTORY_LENGTH = 3000  # transforms kept per child frame
_MAX_MOVING_GAP_NS = 750_000_000  # accepts 2 Hz with jitter
# A longer gap is bridged if no element of the 4×4 matrix changes by more than the tolerance.
_MAX_STATIONARY_GAP_NS = 2_000_000_000
_STATIONARY_TOLERANCE = 0.002


class _StampedTransform(NamedTuple):
    stamp_ns: int
    parent_frame: str
    translation_m: tuple[float, float, float]
    quaternion_xyzw: tuple[float, float, float, float]

    def to_matrix(self) -> FloatArray:
        return create_pose_matrix(self.translation_m, self.quaternion_xyzw)


class TransformBuffer:
    """A tree of coordinate frames, with the recent history of each dynamic transform."""

    def __init__(self) -> None:
        # All are keyed by child frame.
        self._static: dict[str, _StampedTransform] = {}
        self._dynamic: defaultdict[str, deque[_StampedTransform]] = defaultdict(
            lambda: deque(maxlen=_MAX_HISTORY_LENGTH)
        )
        self._namespaces: defaultdict[str, set[str]] = defaultdict(set)

    def add_message(self, message: Any, *, is_static: bool, namespace: str = "") -> None:
        """Store the transforms of a `tf2_msgs/TFMessage`. Dynamic transforms that arrive out of order are ignored.

        Args:
            message: The message.
            is_static: Whether it is from tf_static.
            namespace: That of its topic. Looking up a frame that is published in several namespaces is an error.
        """
        for stamped in message.transforms:
            translation, rotation = stamped.transform.translation, stamped.transform.rotation
            child_frame = stamped.child_frame_id.lstrip("/")
            transform = _StampedTransform(
                stamp_ns(stamped),
                stamped.header.frame_id.lstrip("/"),
                (translation.x, translation.y, translation.z),
                (rotation.x, rotation.y, rotation.z, rotation.w),
            )
            self._namespaces[child_frame].add(namespace)
            if is_static:
                self._static[child_frame] = transform
            elif not (history := self._dynamic[child_frame]) or transform.stamp_ns > history[-1].stamp_ns:
                history.append(transform)

    def lookup_transform(self, target_frame: str, source_frame: str, time_ns: int) -> FloatArray:
        """Return the 4×4 matrix that maps points in `source_frame` to `target_frame` at `time_ns`.

        Dynamic transforms are interpolated, and never extrapolated.

        Raises:
            DrupeError: If the frames are not connected, or a transform between them is unknown at that time.
        """
        source_path = self._get_path_to_root(source_frame.lstrip("/"))
        target_path = self._get_path_to_root(target_frame.lstrip("/"))
        ancestor = next((frame for frame in source_path if frame in target_path), None)
        if ancestor is None:
            raise DrupeError(
                f"/tf does not connect {source_frame} to {target_frame}; "
                f"the path from {source_frame} to its root is {', '.join(source_path)}"
            )
        source_to_ancestor = self._compose_transforms(source_path[: source_path.index(ancestor)], time_ns)
        target_to_ancestor = self._compose_transforms(target_path[: target_path.index(ancestor)], time_ns)
        return np.linalg.solve(target_to_ancestor, source_to_ancestor)

    def _get_path_to_root(self, frame: str) -> list[str]:
        path: list[str] = []
        while frame not in path:  # also terminates on a cycle
            path.append(frame)
            transform = self._dynamic[frame][-1] if frame in self._dynamic else self._static.get(frame)
            frame = transform.parent_frame if transform else frame
        return path

    def _compose_transforms(self, child_frames: list[str], time_ns: int) -> FloatArray:
        matrix = np.eye(4)
        for child_frame in child_frames:
            matrix = self._lookup_transform_to_parent(child_frame, time_ns) @ matrix
        return matrix

    def _lookup_transform_to_parent(self, child_frame: str, time_ns: int) -> FloatArray:
        if len(namespaces := self._namespaces[child_frame]) > 1:
            topics = ", ".join(f"{namespace}/tf" for namespace in sorted(namespaces))
            raise DrupeError(f"{child_frame} is published on several topics ({topics}); keep only the camera's")
        if child_frame not in self._dynamic:
            return self._static[child_frame].to_matrix()
        history = self._dynamic[child_frame]
        index = bisect(history, time_ns, key=lambda transform: transform.stamp_ns)
        before, after = history[max(index - 1, 0)], history[min(index, len(history) - 1)]
        if before.stamp_ns == time_ns:
            return before.to_matrix()
        start, end = before.to_matrix(), after.to_matrix()
        max_gap_ns = _MAX_STATIONARY_GAP_NS if np.abs(end - start).max() < _STATIONARY_TOLERANCE else _MAX_MOVING_GAP_NS
        if not before.stamp_ns < time_ns < after.stamp_ns <= before.stamp_ns + max_gap_ns:
            raise DrupeError(f"/tf has no pose of {child_frame} at {time_ns / 1e9:.3f} s")
        fraction = (time_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)
        return interpolate_poses(start, end, fraction)

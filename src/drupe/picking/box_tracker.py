"""Association of a stream's detections in the image."""

import numpy as np

from drupe.boxes.detections import Detections, IndexArray
from drupe.boxes.neighbors import find_nearest_neighbors
from drupe.media.image import ImageArray
from drupe.picking.image_motion import ImageMotionEstimator
from drupe.tracking.config import DEFAULT_TRACKER_CONFIG
from drupe.tracking.kalman_tracker import KalmanTracker, TrackArray

_MAX_UPDATE_INTERVAL_FRAMES = 4
# A match is unambiguous if the nearest track is within the first distance, and the next is beyond the second.
_MAX_MATCH_FRUIT_SIZES, _MIN_RUNNER_UP_FRUIT_SIZES = 0.15, 0.4


class BoxTracker:
    """A Kalman tracker with motion compensation. While every match is unambiguous, it corrects only every fourth frame.

    Args:
        size_wh: Frame width and height in pixels.

    Attributes:
        kalman_tracker: Holds the tracks.
    """

    def __init__(self, size_wh: tuple[int, int]) -> None:
        self.kalman_tracker = KalmanTracker(size_wh)
        self._motion_estimator = ImageMotionEstimator(size_wh)
        self._frames_until_update = 0

    def update(self, color: ImageArray, detections: Detections) -> IndexArray:
        """Return the track ID (N,) of each of the next frame's `detections`."""
        motion, inverse_depth = self._motion_estimator.update(color, detections)
        self.kalman_tracker.predict(motion)
        track_ids = _match_unambiguously(self.kalman_tracker.tracks, detections) if self._frames_until_update else None
        if track_ids is not None:
            self._frames_until_update -= 1
            return track_ids
        self._frames_until_update = _MAX_UPDATE_INTERVAL_FRAMES - 1
        return self.kalman_tracker.update(detections, inverse_depth, 0)


def _match_unambiguously(tracks: TrackArray, detections: Detections) -> IndexArray | None:
    """Return each detection's track ID, or None unless each has a confirmed track of its own, with no other near."""
    if len(tracks) < 2 or not len(detections):
        return None
    center_xy, predicted_xy = detections.center_xy, tracks["state"][:, :2]
    indices = find_nearest_neighbors(center_xy, predicted_xy, 2).T
    offsets_xy = predicted_xy[indices] - center_xy
    (nearest_px, runner_up_px), size_px = np.hypot(offsets_xy[..., 0], offsets_xy[..., 1]), detections.side
    is_match = (nearest_px < _MAX_MATCH_FRUIT_SIZES * size_px) & (runner_up_px > _MIN_RUNNER_UP_FRUIT_SIZES * size_px)
    is_match &= tracks["hit_count"][indices[0]] >= DEFAULT_TRACKER_CONFIG.min_hits
    track_ids: IndexArray = tracks["id"][indices[0]]
    return track_ids if is_match.all() and len(set(track_ids.tolist())) == len(track_ids) else None

"""Sparse Lucas-Kanade optical flow that detects its own failure, and recovers from a wrong motion prediction."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray
from drupe.media.image import ImageArray

_WINDOW_WH = (11, 11)
_PYRAMID_LEVELS = 3
_STOPPING_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.05)  # iterations, and a step in pixels
_MAX_ERROR_GROWTH = 1.4  # a median photometric error that grows by more is verified by the backward flow
_MIN_POINTS_TO_VERIFY = 24
_MAX_ROUND_TRIP_ERROR_PX = 1
_MIN_CONSISTENT_FRACTION = 0.25  # of the points that are predicted to stay in the image
_RELIABLE_CONSISTENT_FRACTION = 0.5  # below it, a prediction by phase correlation is tried too


class Flow(NamedTuple):
    """The positions of N points in the second image, whether each was found, and their median photometric error."""

    points_xy: FloatArray
    is_tracked: NDArray[np.bool_]
    median_error: float


class FlowTracker:
    """Computes the flow between successive pairs of uint8 grayscale images of one video."""

    def __init__(self) -> None:
        self._reference_error = -math.inf  # the lowest median error since the last verification

    def compute_flow(
        self, source: ImageArray, target: ImageArray, points_xy: FloatArray, predicted_shift_xy: FloatArray
    ) -> Flow | None:
        """Track `points_xy` (N, 2) from `source` to `target`, starting at `predicted_shift_xy` (N, 2).

        Returns:
            The flow, or None if the images do not show the same scene. Very few points are never rejected.
        """
        flow = _run_lucas_kanade(source, target, points_xy, predicted_shift_xy)
        if len(points_xy) < _MIN_POINTS_TO_VERIFY or flow.median_error <= _MAX_ERROR_GROWTH * self._reference_error:
            self._reference_error = min(self._reference_error, flow.median_error)
            return flow
        consistent_fraction = _measure_consistency(source, target, points_xy, predicted_shift_xy, flow)
        if consistent_fraction < _RELIABLE_CONSISTENT_FRACTION:
            shift_xy = np.array(cv2.phaseCorrelate(source.astype(np.float32), target.astype(np.float32))[0])
            retried_flow = _run_lucas_kanade(source, target, points_xy, shift_xy)
            retried_fraction = _measure_consistency(source, target, points_xy, shift_xy, retried_flow)
            if retried_fraction > consistent_fraction:
                flow, consistent_fraction = retried_flow, retried_fraction
        if consistent_fraction < _MIN_CONSISTENT_FRACTION:
            self._reference_error = -math.inf
            return None
        self._reference_error = flow.median_error
        return flow


def _run_lucas_kanade(source: ImageArray, target: ImageArray, points_xy: FloatArray, shift_xy: FloatArray) -> Flow:
    tracked_xy, status, errors = cv2.calcOpticalFlowPyrLK(
        source,
        target,
        points_xy,
        (points_xy + shift_xy).astype(np.float32),
        winSize=_WINDOW_WH,
        maxLevel=_PYRAMID_LEVELS,
        criteria=_STOPPING_CRITERIA,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    tracked_xy = np.asarray(tracked_xy, np.float32)
    is_tracked = (status[:, 0] > 0) & _is_inside(tracked_xy, target)
    median_error = float(np.median(errors[is_tracked])) if is_tracked.any() else math.inf
    return Flow(tracked_xy, is_tracked & (errors[:, 0] < 2 + 3 * median_error), median_error)


def _measure_consistency(
    source: ImageArray, target: ImageArray, points_xy: FloatArray, shift_xy: FloatArray, flow: Flow
) -> float:
    """Return the fraction of the points that the backward flow brings back to `points_xy`."""
    backward_flow = _run_lucas_kanade(target, source, flow.points_xy, -shift_xy)
    has_returned = np.hypot(*(backward_flow.points_xy - points_xy).T) < _MAX_ROUND_TRIP_ERROR_PX
    expected_count = max(int(_is_inside(points_xy + shift_xy, target).sum()), _MIN_POINTS_TO_VERIFY)
    return int((flow.is_tracked & backward_flow.is_tracked & has_returned).sum()) / expected_count


def _is_inside(points_xy: FloatArray, image: ImageArray) -> NDArray[np.bool_]:
    return np.asarray(((points_xy > 2) & (points_xy < np.subtract(image.shape[::-1], 3))).all(1))

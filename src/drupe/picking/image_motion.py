"""The image motion between the frames of a stream: from the detections if they determine it, else from optical flow."""

import math

import cv2
import numpy as np

from drupe.boxes.detections import Detections, FloatArray
from drupe.media.image import ImageArray
from drupe.tracking.camera_motion import NO_MOTION, CameraMotion, CameraMotionEstimator

_OPTICAL_FLOW_SIZE_PX = 160  # the working resolution of the optical flow
_MAX_RESIDUAL_FRUIT_SIZES = 0.2  # in a packed bunch, about one random position in eight is this near to a center
_MIN_MATCH_COUNT, _MIN_MATCH_FRACTION = 5, 0.75
_ROLL_RIDGE_PX2 = 1000.0  # keeps the noise of fruit that is close together from rotating the whole frame
_MAX_SAMPLE_SIZE = 100  # of the previous detections, which bounds the cost of matching them


class ImageMotionEstimator:
    """Estimates the motion by which `KalmanTracker` predicts its tracks.

    If most of the previous frame's fruit is detected where the previous motion predicts it, the motion is a similarity
    transform fitted to that fruit. That costs a tenth of the optical flow, which measures all other frames.

    Args:
        size_wh: Frame width and height in pixels.
    """

    def __init__(self, size_wh: tuple[int, int]) -> None:
        self._size_wh = size_wh
        self._flow_estimator = CameraMotionEstimator(size_wh, _OPTICAL_FLOW_SIZE_PX)
        self._skipped_gray: ImageArray | None = None  # the previous frame, if `_flow_estimator` did not receive it
        self._previous_detections = Detections.from_arrays()
        self._motion = NO_MOTION

    def update(self, color: ImageArray, detections: Detections) -> tuple[CameraMotion, FloatArray]:
        """Return the motion since the previous frame, and the relative inverse depth (N,) of each of `detections`."""
        gray = np.asarray(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY), np.uint8)
        previous_xy, current_xy = _match_centers(self._previous_detections, detections, self._motion)
        min_match_count = max(_MIN_MATCH_COUNT, _MIN_MATCH_FRACTION * len(self._previous_detections))
        self._previous_detections = detections[:_MAX_SAMPLE_SIZE]
        if len(previous_xy) >= min_match_count:
            self._skipped_gray, self._motion = gray, _fit_similarity(previous_xy, current_xy)
            return self._motion, np.ones(len(detections))

        if self._skipped_gray is not None:
            self._flow_estimator = CameraMotionEstimator(self._size_wh, _OPTICAL_FLOW_SIZE_PX)
            self._compute_flow(self._skipped_gray)
            self._skipped_gray = None
        self._motion = self._compute_flow(gray)
        return self._motion, self._flow_estimator.get_depth_cues().interpolate_inverse_depth(detections.center_xy)

    def _compute_flow(self, gray: ImageArray) -> CameraMotion:
        resized = cv2.resize(cv2.pyrDown(gray), self._flow_estimator.working_wh, interpolation=cv2.INTER_AREA)
        return self._flow_estimator.update(np.asarray(resized, np.uint8))


def _match_centers(previous: Detections, current: Detections, motion: CameraMotion) -> tuple[FloatArray, FloatArray]:
    """Return the previous and current centers (M, 2) of the fruit that is detected near where `motion` moves it."""
    previous_xy, current_xy = previous.center_xy, current.center_xy
    if not len(current):
        return current_xy, current_xy
    offsets_xy = current_xy - motion.transform_points(previous_xy, np.ones(1))[:, None]
    distance_px = np.hypot(offsets_xy[..., 0], offsets_xy[..., 1])
    is_match = distance_px.min(1) < _MAX_RESIDUAL_FRUIT_SIZES * previous.side
    return previous_xy[is_match], current_xy[distance_px.argmin(1)[is_match]]


def _fit_similarity(previous_xy: FloatArray, current_xy: FloatArray) -> CameraMotion:
    """Fit `displacement = translation + roll * (position - mean position)` by least squares, in complex numbers."""
    position, displacement = previous_xy @ (1, 1j), (current_xy - previous_xy) @ (1, 1j)
    center, translation = complex(position.sum()) / len(position), complex(displacement.sum()) / len(position)
    position -= center
    roll = complex(np.vdot(position, displacement) / (np.vdot(position, position) + _ROLL_RIDGE_PX2))
    shift = -roll * center
    rotation = np.array([[1 + roll.real, -roll.imag, shift.real], [roll.imag, 1 + roll.real, shift.imag]])
    return CameraMotion(np.array([translation.real, translation.imag]), rotation, math.log(abs(1 + roll)))

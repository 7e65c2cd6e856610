"""Estimating the camera's motion between frames from sparse optical flow.

The flow of a point is modeled as `inverse_depth * translation + rotation(point)`. Camera translation causes parallax,
while camera rotation moves near and far points alike, and is approximated by a similarity transform. Inverse depth is
relative: the near foliage has about 1. A frame length is the long side of a frame.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray
from drupe.media.image import ImageArray
from drupe.tracking.optical_flow import Flow, FlowTracker

WORKING_LONG_SIDE_PX = 480

# Corner detection. All pixels below are at the working resolution.
_MAX_POINTS = 240
_MIN_POINTS = 8  # to fit the motion model, or to interpolate inverse depth
_MIN_POINT_DISTANCE_PX = 12
_MAX_CORNER_SEARCH_SIZE_PX = 400
_CORNER_QUALITY = 0.01
_REDETECTION_FRACTION = 0.8  # new corners are added when only this fraction of the points is left
_FLOW_NOISE_PX = 0.15

# The fit, by iteratively reweighted least squares with Cauchy weights.
_FIT_ITERATIONS = 4
# Ridge weights of translation, image shift, and roll with zoom. The shift stays near zero unless near and far points
# disagree; its weight is equivalent to a quarter of a point.
_RIDGE_WEIGHTS = (1e-6, 0.25, 1e-3)
_INLIER_THRESHOLD_PX = 0.7  # for a camera that stands still; it grows with the speed

# Inverse depth.
_NEIGHBOR_COUNT = 3
_MAX_INVERSE_DEPTH = 4
_MIN_REFERENCE_INVERSE_DEPTH = 0.1
_MIN_RANGE_POINTS = 40
_RANGE_QUANTILES = (0.03, 0.97)
_NEAR_FOLIAGE_QUANTILE = 0.75
# Smoothing distances, in frame lengths of camera translation.
_OFFSET_SMOOTHING_DISTANCE = 0.3
_NEAR_FOLIAGE_SMOOTHING_DISTANCE = 1.5
_SCALE_SMOOTHING_DISTANCE = 4.0


class FlowStatus(Enum):
    """Whether a frame's motion was measured. If not, it is extrapolated at constant velocity."""

    TRACKED = auto()
    LOST = auto()  # the next frame is compared with the last tracked one
    RESET = auto()  # lost for too long: the next frame is compared with this one


@dataclass(frozen=True)
class CameraMotion:
    """The image motion from one frame to the next, in pixels.

    Attributes:
        translation_xy: The displacement that camera translation gives a point of inverse depth 1, of shape (2,).
        rotation: The similarity transform by which camera rotation moves every point, of shape (2, 3).
        zoom: The natural logarithm of the magnification at the frame center. Unlike `log_scale`, it is not biased by
            lens distortion or by a pan.
        yaw_curvature: The perspective term that tells a pan from a translation: the pan angle in radians, divided by
            the focal length in pixels. It is about 0 for a translation.
        status: Whether the motion was measured.
    """

    translation_xy: FloatArray
    rotation: FloatArray
    zoom: float = 0.0
    yaw_curvature: float = 0.0
    status: FlowStatus = FlowStatus.TRACKED

    @property
    def log_scale(self) -> float:
        """The natural logarithm of the magnification by `rotation`."""
        return math.log(math.hypot(*self.rotation[:, 0]))

    @property
    def roll(self) -> float:
        """The angle of `rotation`, in radians."""
        return math.atan2(self.rotation[1, 0], self.rotation[0, 0])

    def divide(self, frame_count: int) -> "CameraMotion":
        """Return each frame's share of a motion that spans `frame_count` frames, to first order."""
        identity = NO_MOTION.rotation
        return CameraMotion(
            self.translation_xy / frame_count,
            identity + (self.rotation - identity) / frame_count,
            self.zoom / frame_count,
            self.yaw_curvature / frame_count,
            self.status,
        )

    def transform_points(self, points_xy: FloatArray, inverse_depth: FloatArray) -> FloatArray:
        """Return the next frame's positions of `points_xy` (N, 2), whose `inverse_depth` has shape (N,)."""
        return points_xy @ self.rotation[:, :2].T + self.rotation[:, 2] + inverse_depth[:, None] * self.translation_xy


NO_MOTION = CameraMotion(np.zeros(2), np.eye(2, 3))


@dataclass(frozen=True)
class DepthCues:
    """The tracked corners of one frame whose inverse depth is known.

    Attributes:
        points_xy: Positions in pixels, of shape (N, 2).
        inverse_depth: Of shape (N,).
    """

    points_xy: FloatArray
    inverse_depth: FloatArray

    def interpolate_inverse_depth(self, points_xy: FloatArray) -> FloatArray:
        """Return the median of the corners nearest to each of `points_xy` (M, 2), or 1 if there are too few corners."""
        if len(self.inverse_depth) < _MIN_POINTS or not len(points_xy):
            return np.ones(len(points_xy))
        distances = np.abs(points_xy[:, None] - self.points_xy).sum(2)
        neighbor_indices = np.argpartition(distances, _NEIGHBOR_COUNT, axis=1)[:, :_NEIGHBOR_COUNT]
        return np.median(self.inverse_depth[neighbor_indices], axis=1)

    def compute_max_deviation(self, inverse_depth: FloatArray) -> FloatArray:
        """Return how far each of `inverse_depth` (M,) can be from a surface in view; infinite with too few corners."""
        if len(self.inverse_depth) < _MIN_RANGE_POINTS:
            return np.full(len(inverse_depth), np.inf)
        lowest, highest = np.quantile(self.inverse_depth, _RANGE_QUANTILES)
        return np.maximum(inverse_depth - lowest, highest - inverse_depth)


def _fit_normal_flow(points_xy: FloatArray, flow_xy: FloatArray, translation_xy: FloatArray) -> tuple[float, float]:
    """Return the `zoom` and `yaw_curvature` of the flow across the translation, which parallax does not affect.

    With u along the translation and v across it, both from the frame center, a pan adds `curvature * u * v` to it.
    """
    speed_px = math.hypot(*translation_xy)
    direction = complex(*translation_xy) / speed_px
    position, normal_flow = points_xy @ (1, 1j) / direction, (flow_xy @ (1, 1j) / direction).imag
    u, v = position.real, position.imag
    *_, expansion, curvature = np.linalg.lstsq(np.column_stack([np.ones(len(u)), u, v, u * v]), normal_flow)[0]
    # An oblique view of a plane has a curvature too, of expansion² / speed.
    return float(expansion), float(curvature - expansion**2 / speed_px)


class CameraMotionEstimator:
    """Tracks corners by optical flow, and estimates the camera motion together with each corner's inverse depth.

    Args:
        size_wh: Frame width and height in pixels. All results are in these pixels.
        working_long_side_px: Larger frames are downscaled to this long side for optical flow.
        max_lost_frames: How many consecutive frames, such as blurred or covered ones, the flow may skip.

    Attributes:
        working_wh: The size of the images that `update` takes.
    """

    def __init__(
        self, size_wh: tuple[int, int], working_long_side_px: int = WORKING_LONG_SIDE_PX, max_lost_frames: int = 0
    ) -> None:
        self._max_lost_frames = max_lost_frames
        self._lost_frame_count = 0
        self._flow_tracker = FlowTracker()
        self._frame_length_px = working_long_side_px
        self._scale = min(1.0, working_long_side_px / max(size_wh))
        self.working_wh = max(2, round(size_wh[0] * self._scale)), max(2, round(size_wh[1] * self._scale))
        # The rest is in working pixels.
        self._previous_image: ImageArray | None = None
        self._motion = NO_MOTION
        self._velocity_xy = np.zeros(2)  # translation per frame
        self._points_xy: FloatArray = np.zeros((0, 2), np.float32)
        self._inverse_depth: FloatArray = np.zeros(0)
        self._baseline_px: FloatArray = np.zeros(0)  # the translation over which each inverse depth was estimated
        self._detected_point_count = 0  # after the last corner detection
        self._near_inverse_depth = 1.0  # moving average for the near foliage, by which results are normalized
        self._total_distance_px = 0.0

    def update(self, gray_image: ImageArray, frame_count: int = 1) -> CameraMotion:
        """Return the motion since the previous call.

        Args:
            gray_image: The uint8 frame, resized to `working_wh`.
            frame_count: The number of frames since the previous call, including this one.
        """
        frame_span = self._lost_frame_count + frame_count
        extrapolated_xy = self._lost_frame_count * self._velocity_xy  # already returned for the lost frames
        zoom, yaw_curvature, status = 0.0, 0.0, FlowStatus.TRACKED
        if self._previous_image is not None and len(self._points_xy):
            shift_xy = self._inverse_depth[:, None] * self._velocity_xy * frame_span
            flow = self._flow_tracker.compute_flow(self._previous_image, gray_image, self._points_xy, shift_xy)
            if flow is not None:
                zoom, yaw_curvature = self._track_points(flow, frame_span)
                self._velocity_xy = self._motion.translation_xy / frame_span
            else:
                status = FlowStatus.LOST if self._lost_frame_count < self._max_lost_frames else FlowStatus.RESET
                self._motion = CameraMotion(self._velocity_xy * frame_span, NO_MOTION.rotation)
        else:
            self._motion = CameraMotion(self._velocity_xy * frame_count, NO_MOTION.rotation)

        if status is FlowStatus.RESET:
            self._keep_points(np.zeros(len(self._points_xy), bool))
        if status is FlowStatus.LOST:
            self._lost_frame_count += frame_count
        else:
            self._previous_image, self._lost_frame_count = gray_image, 0
            if len(self._points_xy) <= _REDETECTION_FRACTION * self._detected_point_count:
                self._detect_corners(gray_image)
        return CameraMotion(
            (self._motion.translation_xy - extrapolated_xy) * self._near_inverse_depth / self._scale,
            self._motion.rotation / (1, 1, self._scale),
            zoom,
            yaw_curvature * self._scale,
            status,
        )

    @property
    def point_count(self) -> int:
        """The number of corners in the latest frame."""
        return len(self._points_xy)

    def get_depth_cues(self) -> DepthCues:
        """Return the corners of the latest frame that have been tracked over some camera translation."""
        is_known = self._baseline_px > 0
        return DepthCues(
            self._points_xy[is_known] / self._scale, self._inverse_depth[is_known] / self._near_inverse_depth
        )

    def _track_points(self, flow: Flow, frame_span: int) -> tuple[float, float]:
        """Move the points by `flow`, which spans `frame_span` frames, and fit the motion. Return zoom and curvature."""
        previous_xy = self._points_xy[flow.is_tracked]
        self._points_xy = flow.points_xy
        self._keep_points(flow.is_tracked)
        if len(previous_xy) < _MIN_POINTS:
            # A textureless or blurred frame: use the median flow, or assume constant velocity, and detect corners.
            flow_xy = self._points_xy - previous_xy
            translation_xy = np.median(flow_xy, axis=0) if len(flow_xy) >= 2 else self._velocity_xy * frame_span
            self._motion = CameraMotion(translation_xy, NO_MOTION.rotation)
            self._detected_point_count = _MAX_POINTS
            return 0.0, 0.0

        self._motion = motion = self._fit_motion(previous_xy)
        speed_px = float(np.hypot(*motion.translation_xy))
        residual_xy = self._points_xy - motion.transform_points(previous_xy, self._inverse_depth)
        parallel_residual = residual_xy @ motion.translation_xy / max(speed_px, 1e-9)
        normal_residual = np.sqrt(np.maximum((residual_xy**2).sum(1) - parallel_residual**2, 0))
        # A residual along the translation may be an error in inverse depth, more so after a short baseline.
        max_parallel_residual = _INLIER_THRESHOLD_PX + speed_px * (0.25 + 1 / (1 + self._baseline_px / 8))
        max_normal_residual = _INLIER_THRESHOLD_PX + 0.1 * speed_px
        if speed_px > 2 * _FLOW_NOISE_PX:
            self._baseline_px = np.minimum(self._baseline_px + speed_px, self._frame_length_px / 4)
            correction = parallel_residual / np.maximum(self._baseline_px, 2)
            self._inverse_depth = np.clip(self._inverse_depth + correction, 0, _MAX_INVERSE_DEPTH)
            self._normalize_inverse_depth(speed_px)
        is_inlier = (normal_residual < max_normal_residual) & (np.abs(parallel_residual) < max_parallel_residual)
        self._keep_points(is_inlier)
        if speed_px <= 2 * _FLOW_NOISE_PX or is_inlier.sum() < _MIN_POINTS:
            return motion.log_scale, 0.0
        previous_xy = previous_xy[is_inlier]
        centered_xy = previous_xy - np.divide(self.working_wh, 2)
        return _fit_normal_flow(centered_xy, self._points_xy - previous_xy, motion.translation_xy)

    def _keep_points(self, mask: NDArray[np.bool_]) -> None:
        self._points_xy = self._points_xy[mask]
        self._inverse_depth = self._inverse_depth[mask]
        self._baseline_px = self._baseline_px[mask]

    def _fit_motion(self, previous_xy: FloatArray) -> CameraMotion:
        """Fit `flow = inverse_depth * translation + shift + roll * position`, with every 2-D vector complex."""
        center = complex(*self.working_wh) / 2
        position = previous_xy @ (1, 1j) - center
        flow = (self._points_xy - previous_xy) @ (1, 1j)
        design_matrix = np.column_stack([self._inverse_depth, np.ones(len(position)), position / self._frame_length_px])
        weights = (self._baseline_px + 0.5) / (self._baseline_px + 10)  # low while the inverse depth is uncertain
        weights /= weights.max()

        median_flow = complex(np.median(flow.real), np.median(flow.imag))
        median_inverse_depth = max(float(np.median(self._inverse_depth)), _MIN_REFERENCE_INVERSE_DEPTH)
        residual = flow - median_flow * self._inverse_depth / median_inverse_depth
        for _ in range(_FIT_ITERATIONS):
            residual_scale = _FLOW_NOISE_PX + 1.5 * np.median(np.abs(residual))
            weighted_adjoint = design_matrix.conj().T * (weights / (1 + np.abs(residual / residual_scale) ** 2))
            normal_matrix = weighted_adjoint @ design_matrix + np.diag(_RIDGE_WEIGHTS)
            parameters = np.linalg.solve(normal_matrix, weighted_adjoint @ flow)
            residual = flow - design_matrix @ parameters

        translation, center_shift, roll = parameters / (1, 1, self._frame_length_px)  # roll.real is the zoom
        origin_shift = center_shift - roll * center
        rotation = [[1 + roll.real, -roll.imag, origin_shift.real], [roll.imag, 1 + roll.real, origin_shift.imag]]
        return CameraMotion(np.array([translation.real, translation.imag]), np.array(rotation))

    def _normalize_inverse_depth(self, speed_px: float) -> None:
        """Keep the offset and the scale of inverse depth from drifting, since flow determines neither."""
        self._total_distance_px += speed_px
        # Rotation averages to zero, so a persistent shift along the translation is an offset of every inverse depth.
        center_xy = np.divide([self.working_wh], 2)
        center_shift_xy = (self._motion.transform_points(center_xy, np.zeros(1)) - center_xy)[0]
        parallel_shift_px = center_shift_xy @ self._motion.translation_xy / speed_px
        window_px = min(speed_px + self._total_distance_px / 4, _OFFSET_SMOOTHING_DISTANCE * self._frame_length_px)
        inverse_depth = self._inverse_depth + parallel_shift_px / window_px

        near = max(float(np.quantile(inverse_depth, _NEAR_FOLIAGE_QUANTILE)), _MIN_REFERENCE_INVERSE_DEPTH)
        window_px = min(self._total_distance_px / 6, _NEAR_FOLIAGE_SMOOTHING_DISTANCE * self._frame_length_px)
        self._near_inverse_depth += (near - self._near_inverse_depth) * min(1.0, speed_px / window_px)
        rescaling_rate = min(1.0, speed_px / self._frame_length_px / _SCALE_SMOOTHING_DISTANCE)
        self._inverse_depth = inverse_depth * near**-rescaling_rate

    def _detect_corners(self, gray_image: ImageArray) -> None:
        """Add corners between the tracked points, each with the inverse depth of its neighbors."""
        # The flow needs no exact corner, so a large image is searched at half its size.
        stride = 2 if max(gray_image.shape) > _MAX_CORNER_SEARCH_SIZE_PX else 1
        search_image = cv2.pyrDown(gray_image) if stride == 2 else gray_image
        mask, min_distance_px = np.full(search_image.shape, 255, np.uint8), _MIN_POINT_DISTANCE_PX // stride
        for point_xy in (self._points_xy / stride).astype(int).tolist():
            cv2.circle(mask, point_xy, min_distance_px, 0, cv2.FILLED)
        max_corners = max(_MAX_POINTS - len(self._points_xy), 1)
        corners = cv2.goodFeaturesToTrack(search_image, max_corners, _CORNER_QUALITY, min_distance_px, mask=mask)
        if corners is not None:
            corners_xy = stride * np.asarray(corners, np.float32).reshape(-1, 2)
            inverse_depth = self.get_depth_cues().interpolate_inverse_depth(corners_xy / self._scale)
            self._inverse_depth = np.append(self._inverse_depth, inverse_depth * self._near_inverse_depth)
            self._baseline_px = np.append(self._baseline_px, np.zeros(len(corners_xy)))
            self._points_xy = np.vstack([self._points_xy, corners_xy]).astype(np.float32)
        self._detected_point_count = len(self._points_xy)

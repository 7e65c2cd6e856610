"""The pinhole camera model with Brown-Conrady or fisheye distortion, following OpenCV's conventions."""

import math
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.errors import DrupeError

DistortionModel = Literal["brown_conrady", "fisheye"]

_COEFFICIENT_COUNTS: dict[DistortionModel, int] = {"brown_conrady": 14, "fisheye": 4}
# As a fraction of the image size. Without `size_wh`, a larger offset from the center implies another resolution.
_MAX_PRINCIPAL_POINT_OFFSET = 0.08
# A smaller fx / width is a horizontal field of view above 157 degrees.
_MIN_FOCAL_LENGTH_RATIO = 0.1
_UNDISTORT_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-5
# Distortion is checked inside the frame's inscribed ellipse, because real calibrations often diverge in the corners.
_CHECK_RADIUS_COUNT, _CHECK_ANGLE_COUNT = 5, 24
_MIN_PLAUSIBLE_FRACTION = 0.95
_MAX_ROUND_TRIP_ERROR_PX = 1.0
_MAGNIFICATION_RANGE = 0.4, 1.25  # distorted radius / undistorted radius, for Brown-Conrady
_MAX_TANGENTIAL_SHIFT = 0.025  # |p1| or |p2|, times the normalized radius of the frame's corner
_MAX_VARIANT_DIFFERENCE_RAD = 0.003  # 3 mm at 1 m
_RECTIFIED_NAME_PATTERN = re.compile(r"(?<![a-z])(rect|rectified|undist|undistorted)(?![a-z])")
_RAW_NAME_PATTERN = re.compile(r"(?<![a-z])(raw|unrectified|distorted)(?![a-z])")


@dataclass(frozen=True)
class Intrinsics:
    """Camera intrinsics in pixels. The center of the top-left pixel is (0, 0), as in OpenCV and ROS.

    Attributes:
        fx: Horizontal focal length.
        fy: Vertical focal length.
        cx: Horizontal coordinate of the principal point.
        cy: Vertical coordinate of the principal point.
        size_wh: Width and height of the calibrated image, if known.
        distortion: Coefficients in OpenCV's order: k1, k2, p1, p2, k3 to k6, s1 to s4, tau_x and tau_y; or k1 to k4
            for a fisheye. Omitted trailing coefficients are zero.
        lens: The distortion model.
        depth_unit_m: Meters per unit of integer depth, if the calibration specifies it.
        rectified_variant: The intrinsics of rectified images, if the calibration has a projection matrix and does not
            say whether the images are raw or rectified. `select_variant` resolves that.
        is_cropped: Whether the image is a region of the sensor, so that the principal point may be outside it.

    Raises:
        DrupeError: If a value is out of range.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    size_wh: tuple[int, int] | None = None
    distortion: tuple[float, ...] = ()
    lens: DistortionModel = "brown_conrady"
    depth_unit_m: float | None = None
    rectified_variant: "Intrinsics | None" = field(default=None, compare=False, repr=False, kw_only=True)
    is_cropped: bool = field(default=False, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "distortion", tuple(self.distortion))
        object.__setattr__(self, "size_wh", self.size_wh and tuple(self.size_wh))
        for name in ("fx", "fy", "cx", "cy"):
            if not math.isfinite(getattr(self, name)):
                raise DrupeError(f"{name} must be finite, got {getattr(self, name)}")
        if not all(map(math.isfinite, self.distortion)):
            raise DrupeError(f"distortion must be finite, got {self.distortion}")
        if min(self.fx, self.fy) <= 0:
            raise DrupeError(f"fx and fy must be positive, got {self.fx:g} and {self.fy:g}; is the camera calibrated?")
        if self.lens not in _COEFFICIENT_COUNTS:
            raise DrupeError(f"lens must be one of {', '.join(_COEFFICIENT_COUNTS)}, got {self.lens!r}")
        max_count = _COEFFICIENT_COUNTS[self.lens]
        if any(self.distortion[max_count:]):
            raise DrupeError(
                f"the {self.lens} model has at most {max_count} distortion coefficients, got {len(self.distortion)}"
            )

    def select_variant(self, *, is_rectified: bool | None) -> "Intrinsics":
        """Return the intrinsics of raw or of rectified images. If `is_rectified` is None, both remain possible."""
        if self.rectified_variant is None or is_rectified is None:
            return self
        return self.rectified_variant if is_rectified else replace(self, rectified_variant=None)

    def validate_resolution(self, size_wh: tuple[int, int]) -> None:
        """Raise `DrupeError` unless these intrinsics are plausible for an image of `size_wh` pixels."""
        width, height = size_wh
        if self.size_wh and tuple(self.size_wh) != size_wh:
            raise DrupeError(
                f"the intrinsics are for a resolution of {self.size_wh[0]}×{self.size_wh[1]}, "
                f"but the frame is {width}×{height}"
            )
        principal_point_offset = max(abs(self.cx / width - 0.5), abs(self.cy / height - 0.5))
        if not self.is_cropped and principal_point_offset > (0.5 if self.size_wh else _MAX_PRINCIPAL_POINT_OFFSET):
            raise DrupeError(
                f"the principal point ({self.cx:g}, {self.cy:g}) is far from the center of a {width}×{height} frame, "
                "which suggests intrinsics for another resolution; if they are correct, add their width and height"
            )
        if self.fx < _MIN_FOCAL_LENGTH_RATIO * width:
            raise DrupeError(f"fx = {self.fx:g} is too small for a {width}×{height} frame; it must be in pixels")
        _validate_distortion(self, size_wh)
        if self.rectified_variant:
            _validate_variants_agree(self, self.rectified_variant, size_wh)

    def project(self, x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Project normalized image coordinates to pixels, applying the distortion.

        Args:
            x: X / Z of points in the camera frame, of any shape.
            y: Y / Z of the same points.

        Returns:
            The pixel coordinates u and v, each with the shape of `x`.
        """
        if self.lens == "fisheye":
            k1, k2, k3, k4 = self._get_padded_coefficients()
            radius = np.sqrt(x * x + y * y) + 1e-12
            theta = np.arctan(radius)
            theta2 = theta * theta
            scale = theta / radius * (1 + theta2 * (k1 + theta2 * (k2 + theta2 * (k3 + theta2 * k4))))
            x, y = x * scale, y * scale
        elif any(self.distortion):
            k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tau_x, tau_y = self._get_padded_coefficients()
            r2 = x * x + y * y
            scale = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
            if k4 or k5 or k6:
                scale /= 1 + r2 * (k4 + r2 * (k5 + r2 * k6))
            scale += 2 * p1 * y + 2 * p2 * x  # the tangential terms that are proportional to x and y
            x, y = x * scale + p2 * r2, y * scale + p1 * r2
            if s1 or s2 or s3 or s4:
                x, y = x + r2 * (s1 + r2 * s2), y + r2 * (s3 + r2 * s4)
            if tau_x or tau_y:  # the homography onto a tilted sensor
                cos_x, sin_x, cos_y, sin_y = math.cos(tau_x), math.sin(tau_x), math.cos(tau_y), math.sin(tau_y)
                z = sin_y * x - cos_y * sin_x * y + cos_y * cos_x
                x, y = cos_x * x / z, (cos_y * y - sin_x * sin_y * x) / z
        return x * float(self.fx) + float(self.cx), y * float(self.fy) + float(self.cy)

    def unproject(self, pixels_xy: FloatArray) -> FloatArray:
        """Back-project pixels to viewing rays, removing the distortion.

        Args:
            pixels_xy: Pixel coordinates, shape (n, 2).

        Returns:
            Unit vectors in the camera frame (x right, y down, z forward), shape (n, 3).
        """
        normalized_xy = (np.asarray(pixels_xy, float) - (self.cx, self.cy)) / (self.fx, self.fy)
        if len(normalized_xy) and (self.lens == "fisheye" or any(self.distortion)):
            undistort_points = cv2.fisheye.undistortPoints if self.lens == "fisheye" else cv2.undistortPoints
            coefficients = np.array(self._get_padded_coefficients())
            points = undistort_points(normalized_xy[:, None], np.eye(3), coefficients, criteria=_UNDISTORT_CRITERIA)
            normalized_xy = points[:, 0]
        rays = np.column_stack([normalized_xy, np.ones(len(normalized_xy))])
        return rays / np.linalg.norm(rays, axis=1, keepdims=True)

    def _get_padded_coefficients(self) -> list[float]:
        count = _COEFFICIENT_COUNTS[self.lens]
        return [*map(float, self.distortion), *[0.0] * count][:count]


def infer_is_rectified(image_name: str) -> bool | None:
    """Return whether a file or topic name, such as image_rect_color or image_raw, says so; None if it says neither."""
    if _RECTIFIED_NAME_PATTERN.search(image_name.lower()):
        return True
    return False if _RAW_NAME_PATTERN.search(image_name.lower()) else None


def _create_check_grid(size_wh: tuple[int, int]) -> FloatArray:
    """Return (n, 2) pixels that cover the frame's inscribed ellipse."""
    radii = np.linspace(1, 0, _CHECK_RADIUS_COUNT, endpoint=False)
    angles = np.linspace(0, 2 * np.pi, _CHECK_ANGLE_COUNT, endpoint=False)
    offsets_xy = radii[:, None, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return (offsets_xy.reshape(-1, 2) + 1) / 2 * size_wh


@lru_cache(maxsize=8)  # called for every frame
def _validate_distortion(intrinsics: Intrinsics, size_wh: tuple[int, int]) -> None:
    """Raise `DrupeError` unless the distortion is invertible over the frame, and within the range of real lenses."""
    if not any(intrinsics.distortion):
        return
    pixels_xy, focal_xy = _create_check_grid(size_wh), np.array([intrinsics.fx, intrinsics.fy])
    with np.errstate(all="ignore"):
        rays = intrinsics.unproject(pixels_xy)
        x, y = rays[:, :2].T / rays[:, 2]
        is_plausible = np.hypot(*(intrinsics.project(x, y) - pixels_xy.T)) < _MAX_ROUND_TRIP_ERROR_PX
        if intrinsics.lens == "brown_conrady":
            magnification = np.hypot(*((pixels_xy - (intrinsics.cx, intrinsics.cy)) / focal_xy).T) / np.hypot(x, y)
            is_plausible &= magnification == magnification.clip(*_MAGNIFICATION_RANGE)
            corner_radius = np.hypot(*(size_wh / focal_xy / 2))
            is_plausible &= all(abs(p) * corner_radius < _MAX_TANGENTIAL_SHIFT for p in intrinsics.distortion[2:4])
    if is_plausible.mean() < _MIN_PLAUSIBLE_FRACTION:
        order = "k1, k2, k3, k4" if intrinsics.lens == "fisheye" else "k1, k2, p1, p2, k3, k4, k5, k6"
        raise DrupeError(
            f"the distortion coefficients {list(intrinsics.distortion)} are not those of a real lens on a "
            f"{size_wh[0]}×{size_wh[1]} frame; they must be complete, and in OpenCV's order: {order}"
        )


@lru_cache(maxsize=8)
def _validate_variants_agree(raw: Intrinsics, rectified: Intrinsics, size_wh: tuple[int, int]) -> None:
    """Raise `DrupeError` if the projection matrix differs from the camera matrix, and the choice changes the rays."""
    if np.allclose([raw.fx, raw.fy, raw.cx, raw.cy], [rectified.fx, rectified.fy, rectified.cx, rectified.cy]):
        return  # drivers that do not rectify copy K to P
    pixels_xy = _create_check_grid(size_wh)
    difference_rad = np.linalg.norm(raw.unproject(pixels_xy) - rectified.unproject(pixels_xy), axis=1).max()
    if difference_rad > _MAX_VARIANT_DIFFERENCE_RAD:
        raise DrupeError(
            "the calibration has a camera matrix for raw images and a projection matrix for rectified images, which "
            f"differ by up to {1000 * difference_rad:.0f} mm at 1 m; add `rectified: true` or `rectified: false` to "
            "it, or put `rect` or `raw` in the color image's name"
        )

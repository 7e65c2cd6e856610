"""Pixel evidence that two images show the same exposure, after recompression, resizing, tone changes or cropping."""

from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.media.image import ImageArray

THUMBNAIL_SIZE_PX = 640  # of the long side

_CORRELATION_SIZE_PX = 64
_HIGH_PASS_SIGMA_PX = 4  # removes the gradient from sky to ground, which unrelated photos share
_MIN_CORRELATION = 0.85
_MAX_COLOR_RESIDUAL = 30  # of 255
_MIN_INLIER_COUNT = 20
_MAX_REPROJECTION_ERROR_PX = 2.0
_CROP_MARGIN_FRACTION = 0.01


def create_thumbnail(image: ImageArray) -> ImageArray:
    """Reduce an RGB image to a long side of at most `THUMBNAIL_SIZE_PX`."""
    height, width = image.shape[:2]
    scale = min(1, THUMBNAIL_SIZE_PX / max(height, width))
    size_wh = max(1, round(width * scale)), max(1, round(height * scale))
    return cast(ImageArray, cv2.resize(image, size_wh, interpolation=cv2.INTER_AREA))


def is_same_frame(thumbnail: ImageArray, original_thumbnail: ImageArray, *, allow_local_changes: bool = False) -> bool:
    """Return whether two thumbnails show the same whole frame, in any rotation by 90 degrees.

    Args:
        thumbnail: The possible copy. Its colors may differ by any global adjustment.
        original_thumbnail: The possible original.
        allow_local_changes: Accept retouched regions. By default they indicate another photo from a fixed camera.
    """
    square, original_square = (
        cv2.resize(image, (_CORRELATION_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA).astype(np.float32)
        for image in (thumbnail, original_thumbnail)
    )
    original_detail = _extract_detail(original_square)
    return any(
        (_extract_detail(rotated) * original_detail).sum() >= _MIN_CORRELATION
        and (allow_local_changes or _compute_color_residual(rotated, original_square) <= _MAX_COLOR_RESIDUAL)
        for rotated in (np.rot90(square, turn_count) for turn_count in range(4))
    )


def is_crop(thumbnail: ImageArray, original_thumbnail: ImageArray) -> bool:
    """Return whether `thumbnail` is a scaled and rotated region that lies wholly within `original_thumbnail`."""
    if min(*thumbnail.shape[:2], *original_thumbnail.shape[:2]) < _CORRELATION_SIZE_PX:
        return False
    detector = cv2.SIFT.create(nfeatures=1000)
    keypoints, descriptors = detector.detectAndCompute(thumbnail, None)
    original_keypoints, original_descriptors = detector.detectAndCompute(original_thumbnail, None)
    if min(len(keypoints), len(original_keypoints)) < _MIN_INLIER_COUNT:
        return False
    matches = cv2.BFMatcher(crossCheck=True).match(descriptors, original_descriptors)
    if len(matches) < _MIN_INLIER_COUNT:
        return False
    transform, inlier_mask = cv2.estimateAffinePartial2D(
        np.array([keypoints[match.queryIdx].pt for match in matches]),
        np.array([original_keypoints[match.trainIdx].pt for match in matches]),
        ransacReprojThreshold=_MAX_REPROJECTION_ERROR_PX,
    )
    if inlier_mask.sum() < _MIN_INLIER_COUNT:
        return False
    height, width = thumbnail.shape[:2]
    corners_xy = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]]) @ transform.T
    return bool((np.abs(corners_xy / original_thumbnail.shape[1::-1] - 0.5) <= 0.5 + _CROP_MARGIN_FRACTION).all())


def _extract_detail(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return a high-pass grayscale image of unit norm, or of zeros if `image` is uniform."""
    gray = np.ascontiguousarray(image.mean(2))
    detail = gray - cv2.GaussianBlur(gray, (0, 0), _HIGH_PASS_SIGMA_PX)
    return (detail / max(float(np.linalg.norm(detail)), 1.0)).astype(np.float32)


def _compute_color_residual(image: NDArray[np.float32], original_image: NDArray[np.float32]) -> float:
    """Return the largest error of a least-squares quadratic map from the colors of `original_image` to `image`."""
    colors, original_colors = image.reshape(-1, 3), original_image.reshape(-1, 3) / 255
    terms = np.column_stack([np.ones(len(colors)), original_colors, original_colors**2])
    residual = (terms @ np.linalg.lstsq(terms, colors)[0] - colors).reshape(image.shape)
    return float(np.abs(cv2.blur(residual, (3, 3))).max())  # the blur removes the effects of chroma subsampling

"""The direction of a stalk in the image, from the structure tensor around a point on it."""

import cv2
import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.media.image import ImageArray

_WINDOW_RADIUS_PX = 12
_WINDOW_STD_PX = 5.0
_OFFSETS = np.arange(-_WINDOW_RADIUS_PX, _WINDOW_RADIUS_PX + 1)
_PROFILE = np.exp(-(_OFFSETS**2) / (2 * _WINDOW_STD_PX**2)) * (np.abs(_OFFSETS) < _WINDOW_RADIUS_PX)
_WINDOW = np.outer(_PROFILE, _PROFILE).repeat(3).astype(np.float32)  # flat, over rows, columns and channels
_PRIOR_WEIGHT = 0.3  # the coherence at which the image and the prior have equal weight


def estimate_stalk_directions(image: ImageArray, points_xy: FloatArray, bunch_centers_xy: FloatArray) -> FloatArray:
    """Return the unit vector (B, 2) along the stalk at each of B >= 1 points, pointing away from its bunch.

    The line from the bunch's center to the point is the prior, which decides where the gradients are incoherent.
    """
    size_wh = len(_OFFSETS), len(_OFFSETS)
    # The patches are stacked vertically. `_WINDOW` is 0 on their borders, where the gradients mix two of them.
    patches = np.concatenate([cv2.getRectSubPix(image, size_wh, point_xy) for point_xy in (points_xy - 0.5).tolist()])
    dx, dy = (cv2.Scharr(patches, cv2.CV_32F, *order).reshape(len(points_xy), -1) for order in ((1, 0), (0, 1)))
    xx, yy, xy = (dx * dx) @ _WINDOW, (dy * dy) @ _WINDOW, (dx * dy) @ _WINDOW
    # With doubled angles, opposite gradients add up. The negation turns them by 90 degrees.
    orientation = -(xx - yy + 2j * xy) / (xx + yy + 1e-9)
    prior_angle = np.arctan2(*(points_xy - bunch_centers_xy).T[::-1])
    angle = np.angle(orientation + _PRIOR_WEIGHT * np.exp(2j * prior_angle)) / 2
    angle += np.pi * (np.cos(angle - prior_angle) < 0)
    return np.array([np.cos(angle), np.sin(angle)]).T

"""Deciding whether the boxes of an EXIF-rotated image were drawn before or after the rotation was applied.

Labelling tools differ in this, and the label file shows it only if it declares a size that the rotation changes.
Otherwise the pixels decide: a box around a fruit differs in color from its surroundings, in every direction.
"""

import math
from bisect import bisect
from collections.abc import Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import Detections
from drupe.boxes.orientation import apply_exif_orientation
from drupe.media.image import ImageArray, ImageFile

LabelFrame = Literal["oriented", "probably_oriented", "ambiguous", "stored"]

_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_DIRECTIONS_XY = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_INNER_RADII, _OUTER_RADII = (0.3, 0.5, 0.7), (1.1, 1.3)  # relative to the box's inscribed ellipse
_MIN_DECODED_BOX_PX = 12
_COLOR_NOISE = 8.0  # in 8-bit Lab units; smaller differences are not contrast
_LOG_ASPECT_STD = 0.6  # of a box around a fruit
_CONTRAST_STD = 0.2  # of the difference between two misplaced boxes
_DECISIVE_Z_SCORE = 3.0
# In ascending order of z-score. The limits are asymmetric, since most tools apply the orientation.
_FRAMES: tuple[LabelFrame, ...] = ("oriented", "probably_oriented", "ambiguous", "stored")
_Z_SCORE_LIMITS = (-1.0, 0.5, 2.0)


class FrameEvidence(NamedTuple):
    """How much more contrast boxes have in the stored frame than in the oriented one, summed over `box_count` boxes."""

    contrast_gain: float
    box_count: int

    @property
    def z_score(self) -> float:
        """Positive for the stored frame."""
        return self.contrast_gain / (_CONTRAST_STD * math.sqrt(max(self.box_count, 1)))


def get_stored_size(image_file: ImageFile) -> tuple[int, int]:
    """Return the width and height before the EXIF orientation is applied."""
    width, height = image_file.size_wh
    return (height, width) if image_file.orientation >= 5 else (width, height)


def orient_boxes(stored_boxes: Detections, image_file: ImageFile) -> Detections:
    """Map boxes from the stored frame of `image_file` to its EXIF-oriented frame."""
    return apply_exif_orientation(stored_boxes, get_stored_size(image_file), image_file.orientation)


def measure_frame_evidence(image_file: ImageFile, if_oriented: Detections, if_stored: Detections) -> FrameEvidence:
    """Compare two readings of the same labels, both in pixels of the oriented image."""
    min_scale = _MIN_DECODED_BOX_PX / max(float(np.median(if_oriented.side)), _MIN_DECODED_BOX_PX)
    image, scale = image_file.decode(min_scale=min_scale)
    weights = np.array([_rate_plausibility(boxes, image_file) for boxes in (if_stored, if_oriented)])
    stored_contrast, oriented_contrast = (weights / weights.max(0).clip(1e-9)) * [
        _measure_contrast(image, boxes.scale_and_translate((scale, scale))) for boxes in (if_stored, if_oriented)
    ]
    return FrameEvidence(float((stored_contrast - oriented_contrast).sum()), len(if_oriented))


def select_label_frames(evidence: Sequence[FrameEvidence]) -> list[LabelFrame]:
    """Return each image's frame: by its own evidence if that is decisive, and otherwise by that of all images."""
    total = FrameEvidence(sum(item.contrast_gain for item in evidence), sum(item.box_count for item in evidence))
    is_mixed = all(any(sign * item.z_score > _DECISIVE_Z_SCORE for item in evidence) for sign in (1, -1))
    return [_FRAMES[bisect(_Z_SCORE_LIMITS, (item if is_mixed else total).z_score)] for item in evidence]


def _rate_plausibility(boxes: Detections, image_file: ImageFile) -> NDArray[np.float64]:
    """Return a weight from 0 to 1. A wrong quarter turn stretches normalized boxes, and moves others off the image."""
    log_aspect = np.log(np.divide(*np.maximum(boxes.size_wh, 1).T))
    is_inside = ((boxes.center_xy >= 0) & (boxes.center_xy <= image_file.size_wh)).all(1)
    return np.asarray(is_inside * np.exp(-0.5 * (log_aspect / _LOG_ASPECT_STD) ** 2), np.float64)


def _measure_contrast(image: ImageArray, boxes: Detections) -> NDArray[np.float64]:
    """Return for each box, from 0 to 1, how consistently the color changes across its inscribed ellipse."""
    max_xy = np.array(image.shape[1::-1]) - 1

    def sample_colors(radii: Sequence[float]) -> NDArray[np.float64]:
        offsets_xy = np.multiply.outer(radii, _DIRECTIONS_XY)[:, None] * boxes.size_wh[:, None] / 2
        points_xy = (boxes.center_xy[:, None] + offsets_xy).clip(0, max_xy).astype(np.intp)
        colors = image[points_xy[..., 1], points_xy[..., 0]]  # (radius, box, direction, channel)
        lab_colors = cv2.cvtColor(colors.reshape(1, -1, 3), cv2.COLOR_RGB2LAB).reshape(colors.shape)
        return np.asarray(lab_colors.mean(0) * (0.3, 1, 1))  # lightness varies most with shadows

    differences = sample_colors(_INNER_RADII) - sample_colors(_OUTER_RADII)
    rms_difference = np.sqrt(np.square(differences).sum(2).mean(1) + _COLOR_NOISE**2)
    return np.asarray(np.linalg.norm(differences.mean(1), axis=1) / rms_difference)

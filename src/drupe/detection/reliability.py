"""Heuristic warnings that an image's count is unreliable."""

import cv2
import numpy as np

from drupe.boxes.detections import Detections
from drupe.detection.calibration import shift_logit
from drupe.media.pyramid import ImagePyramid

MIN_FRUIT_SIZE_PX = 14  # of the median box
MIN_BRIGHTNESS = 40  # gray level of 255, at _BRIGHTNESS_QUANTILE
BORDERLINE_LOGITS = 0.5  # on either side of the threshold
MAX_BORDERLINE_FRACTION = 0.7  # of the count
MIN_BORDERLINE_COUNT = 5

_BRIGHTNESS_QUANTILE = 0.9
_THUMBNAIL_SIZE_PX = 160  # the minimum long side of the image on which brightness is measured


def find_count_warnings(image: ImagePyramid, candidates: Detections, threshold: float) -> list[str]:
    """Check for small fruit, underexposure, and many confidences near the threshold.

    Args:
        image: The input image.
        candidates: Its detections, including those below `threshold`.
        threshold: The confidence threshold of the count.

    Returns:
        A message of the form "cause: measurement" for each check that fails.
    """
    warnings = []
    sizes = candidates.side[candidates.confidence >= threshold]
    if len(sizes) and (median_size := np.median(sizes)) < MIN_FRUIT_SIZE_PX:
        warnings.append(f"fruit too small: the median box is {int(median_size)} px, under {MIN_FRUIT_SIZE_PX} px")

    thumbnail, _ = image.get_level(_THUMBNAIL_SIZE_PX / max(image.size_wh))
    gray = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY).ravel()
    quantile_index = int(_BRIGHTNESS_QUANTILE * gray.size)
    if (brightness := np.partition(gray, quantile_index)[quantile_index]) < MIN_BRIGHTNESS:
        percent = round(100 * _BRIGHTNESS_QUANTILE)
        warnings.append(f"too dark: {percent} % of the pixels are at or below level {brightness} of 255")

    low, high = shift_logit(threshold, np.array([-BORDERLINE_LOGITS, BORDERLINE_LOGITS]))
    borderline_count = np.count_nonzero((candidates.confidence >= low) & (candidates.confidence < high))
    if borderline_count >= max(MIN_BORDERLINE_COUNT, MAX_BORDERLINE_FRACTION * len(sizes)):
        warnings.append(f"many borderline boxes: {borderline_count} are near the threshold, for {len(sizes)} counted")
    return warnings

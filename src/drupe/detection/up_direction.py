"""Detection of an image that is on its side or upside down, as when its EXIF orientation was lost.

The networks rely on daylight coming from above, and on fruit hanging from its stalk, and miss green fruit otherwise.
A linear classifier reads the same cues from a small patch around each detection.
"""

import json
import math
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from drupe.boxes.detections import Detections, FloatArray
from drupe.boxes.orientation import apply_exif_orientation
from drupe.media.pyramid import ImagePyramid

TEMPLATE_PATH = Path(__file__).with_name("up_direction_template.json")
PATCH_SIZE = 12  # samples on each axis

_PATCH_SPAN = 3  # box sizes
_PATCH_OFFSETS = ((np.arange(PATCH_SIZE, dtype=np.float32) + 0.5) / PATCH_SIZE - 0.5) * _PATCH_SPAN
_PATCH_GRID_XY = np.stack(np.meshgrid(_PATCH_OFFSETS, _PATCH_OFFSETS)).reshape(2, 1, -1)
_LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + 20)  # the offset keeps the noise of shadows small
_ROTATION_CODES = cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE
_ORIENTATION_BY_CLOCKWISE_TURNS = 1, 6, 3, 8
_MIN_FRUIT_COUNT, _MAX_FRUIT_COUNT = 5, 64
_MIN_MARGIN = 1.5  # over upright, of the summed logits divided by the square root of the fruit count


def estimate_quarter_turns(image: ImagePyramid, fruit: Detections) -> int:
    """Return the counterclockwise quarter turns that make `image` upright, or 0 without clear evidence."""
    if len(fruit) < _MIN_FRUIT_COUNT:
        return 0
    patches = sample_patches(image, fruit.sort_by_confidence()[:_MAX_FRUIT_COUNT])
    scores = _load_rotated_templates() @ patches.sum(0).ravel() / math.sqrt(len(patches))
    return int(scores.argmax()) if scores.max() - scores[0] > _MIN_MARGIN else 0


def rotate_counterclockwise(image: ImagePyramid, quarter_turns: int) -> ImagePyramid:
    """Return `image` after 1 to 3 `quarter_turns`."""
    return ImagePyramid(np.asarray(cv2.rotate(image.resize(1), _ROTATION_CODES[quarter_turns - 1]), np.uint8))


def rotate_boxes_clockwise(boxes: Detections, size_wh: tuple[int, int], quarter_turns: int) -> Detections:
    """Return `boxes` in pixels of their image, of `size_wh`, after it is turned clockwise."""
    return apply_exif_orientation(boxes, size_wh, _ORIENTATION_BY_CLOCKWISE_TURNS[quarter_turns])


def sample_patches(image: ImagePyramid, fruit: Detections) -> FloatArray:
    """Return the log RGB around each of N >= 1 boxes, shaped (N, `PATCH_SIZE`, `PATCH_SIZE`, 3)."""
    sizes = fruit.side
    level, scale = image.get_level(PATCH_SIZE / _PATCH_SPAN / max(1.0, float(np.sort(sizes)[len(sizes) // 2])))
    x, y = ((fruit.center_xy.T[..., None] + sizes[:, None] * _PATCH_GRID_XY) * scale - 0.5).astype(np.float32)
    samples = cv2.remap(level, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return np.asarray(cv2.LUT(samples, _LOG_LEVELS), np.float32).reshape(-1, PATCH_SIZE, PATCH_SIZE, 3)


def rotate_templates(template: FloatArray) -> FloatArray:
    """Return flat weights (4, n), whose row k scores a patch as upright after k counterclockwise quarter turns."""
    return np.stack([np.rot90(template, -turns).ravel() for turns in range(4)])


@cache
def _load_rotated_templates() -> FloatArray:
    """Read the weights that `recipes/up_direction.py` fitted."""
    return rotate_templates(np.array(json.loads(TEMPLATE_PATH.read_bytes()), np.float32))

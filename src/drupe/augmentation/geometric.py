"""Geometric augmentations, which transform an (H, W, 3) image together with its boxes."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from drupe.boxes.detections import Detections
from drupe.media.image import ImageArray

_CROP_FRACTION_RANGE = (0.6, 0.9)  # of the width, and independently of the height
_LOG2_SCALE_RANGE = (-0.7, 0.4)
_MAX_ROTATION_DEGREES = 45


def rotate_boxes(boxes: Detections, affine: np.ndarray) -> Detections:
    """Return the bounding boxes of the ellipses inscribed in `boxes`, after an affine transform.

    Fruit is round, so this stays tight where transforming the corners would enlarge the box.

    Args:
        boxes: The boxes before the transform.
        affine: A (2, 3) matrix in box coordinates, whose origin is the corner of the first pixel.
    """
    linear, translation_xy = affine[:, :2], affine[:, 2]
    center_xy = boxes.center_xy @ linear.T + translation_xy
    half_size_wh = np.sqrt(boxes.size_wh**2 @ linear.T**2) / 2
    return replace(boxes, xyxy=np.hstack([center_xy - half_size_wh, center_xy + half_size_wh]).astype(np.float32))


def rotate_image(image: ImageArray, boxes: Detections, degrees: float) -> tuple[ImageArray, Detections]:
    """Rotate counterclockwise about the center, with black borders. Boxes that end up mostly outside are dropped."""
    height, width = image.shape[:2]
    # The origin of OpenCV's coordinates is the center of the first pixel, and that of the boxes is its corner.
    image_affine = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)
    box_affine = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    rotated = np.asarray(cv2.warpAffine(image, image_affine, (width, height)), np.uint8)
    return rotated, rotate_boxes(boxes, box_affine).clip_and_drop_truncated((width, height))


def flip_image(
    image: ImageArray, boxes: Detections, *, horizontal: bool = False, vertical: bool = False
) -> tuple[ImageArray, Detections]:
    """Flip left to right if `horizontal`, and top to bottom if `vertical`."""
    height, width = image.shape[:2]
    sign_x, sign_y = -1 if horizontal else 1, -1 if vertical else 1
    flipped = np.ascontiguousarray(image[::sign_y, ::sign_x])
    return flipped, boxes.scale_and_translate((sign_x, sign_y), (horizontal * width, vertical * height))


def rotate_randomly(image: ImageArray, boxes: Detections, rng: Generator) -> tuple[ImageArray, Detections]:
    """Apply `rotate_image` with a uniformly distributed angle within ±45°."""
    return rotate_image(image, boxes, rng.uniform(-_MAX_ROTATION_DEGREES, _MAX_ROTATION_DEGREES))


def crop_randomly(image: ImageArray, boxes: Detections, rng: Generator) -> tuple[ImageArray, Detections]:
    """Return a view of 60 to 90 % of each axis. Boxes that end up mostly outside are dropped."""
    width, height = np.ceil(rng.uniform(*_CROP_FRACTION_RANGE, 2) * image.shape[1::-1]).astype(int).tolist()
    x, y = rng.integers(image.shape[1] - width + 1), rng.integers(image.shape[0] - height + 1)
    boxes = boxes.scale_and_translate(offset_xy=(-x, -y)).clip_and_drop_truncated((width, height))
    return image[y : y + height, x : x + width], boxes


def resize_randomly(image: ImageArray, boxes: Detections, rng: Generator) -> tuple[ImageArray, Detections]:
    """Resize by a log-uniformly distributed factor from 0.62 to 1.32."""
    size_wh = np.array(image.shape[1::-1])
    new_size_wh = np.ceil(size_wh * 2 ** rng.uniform(*_LOG2_SCALE_RANGE)).astype(int)
    resized = np.asarray(cv2.resize(image, new_size_wh.tolist(), interpolation=cv2.INTER_AREA), np.uint8)
    return resized, boxes.scale_and_translate(new_size_wh / size_wh)

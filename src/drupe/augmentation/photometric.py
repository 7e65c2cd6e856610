"""Photometric augmentations, which return a new image and leave boxes valid."""

import cv2
import numpy as np
from numpy.random import Generator

from drupe.media.image import ImageArray

_LOG2_GAIN_RANGE = (-0.7, 0.6)
_NOISE_STD_RANGE = (4, 14)  # gray levels
_JPEG_QUALITY_RANGE = (40, 95)


def jitter_brightness(image: ImageArray, rng: Generator) -> ImageArray:
    """Multiply by a log-uniformly distributed gain from 0.62 to 1.52."""
    return np.asarray(cv2.convertScaleAbs(image, alpha=2 ** rng.uniform(*_LOG2_GAIN_RANGE)), np.uint8)


def add_gaussian_noise(image: ImageArray, rng: Generator) -> ImageArray:
    """Add Gaussian noise with a standard deviation of 4 to 14 gray levels."""
    noise = rng.standard_normal(image.shape, np.float32)
    noise *= rng.uniform(*_NOISE_STD_RANGE)
    return np.asarray(cv2.add(image, noise, dtype=cv2.CV_8U), np.uint8)


def add_jpeg_artifacts(image: ImageArray, rng: Generator) -> ImageArray:
    """Encode as JPEG with a random quality from 40 to 94, and decode."""
    parameters = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(*_JPEG_QUALITY_RANGE))]
    return np.asarray(cv2.imdecode(cv2.imencode(".jpg", image, parameters)[1], cv2.IMREAD_COLOR), np.uint8)

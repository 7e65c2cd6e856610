"""Weather and lighting augmentations.

Each takes an (H, W, 3) RGB image, the typical box size `fruit_px` and a generator. It returns a new image, for which
the original boxes stay valid.
"""

from collections.abc import Callable
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from drupe.media.image import ImageArray

_LED_GAIN_RGB = (0.92, 1.0, 1.1)
_GLARE_RGB = (235, 240, 255)
_RAIN_RGB = (215, 220, 225)
_MIST_LEVEL = 150
_MIN_RAIN_SCALE_PX = 12
_BLUR_LENGTH_RANGE_PX = (2, 64)
_UNIFORM_BYTE_MEAN, _UNIFORM_BYTE_STD = 127.5, 74


def simulate_low_light(image: ImageArray, fruit_px: float, rng: Generator) -> ImageArray:
    """Simulate dusk or deep shade: a gain of 0.2 to 0.5, with sensor noise."""
    darkened = cv2.convertScaleAbs(image, alpha=rng.uniform(0.2, 0.5))
    return _add_uniform_noise(darkened, rng.uniform(1, 4), rng)


def simulate_backlight(image: ImageArray, fruit_px: float, rng: Generator) -> ImageArray:
    """Simulate backlight: a gamma of 1.3 to 2, under veiling glare that is centered on a random point."""
    glare_alpha = rng.uniform(0.3, 0.65) * _create_gaussian_map(image, rng.random(2), rng.uniform(0.4, 0.9))
    gamma_table = (255 * np.linspace(0, 1, 256) ** rng.uniform(1.3, 2)).astype(np.uint8)
    glare = np.broadcast_to(np.array(_GLARE_RGB, np.uint8), image.shape).copy()
    return cast(ImageArray, cv2.blendLinear(cv2.LUT(image, gamma_table), glare, 1 - glare_alpha, glare_alpha))


def simulate_rain(image: ImageArray, fruit_px: float, rng: Generator) -> ImageArray:
    """Simulate rain: slanted streaks of 0.4 to 1.5 times `fruit_px`, and gray mist."""
    height, width = image.shape[:2]
    scale_px = max(fruit_px, _MIN_RAIN_SCALE_PX)
    streak_count = int(rng.uniform(1, 4) * height * width / scale_px**2)
    starts_xy = rng.random((streak_count, 1, 2)) * (width, height)
    offsets_xy = scale_px * rng.uniform(0.4, 1.5, (streak_count, 1, 1)) * (rng.normal(0, 0.25), 1)
    streaks = np.concatenate([starts_xy, starts_xy + offsets_xy], 1).astype(np.int32)
    streaked = image.copy()
    cv2.polylines(streaked, list(streaks), False, _RAIN_RGB, max(1, round(scale_px / 32)), cv2.LINE_AA)
    transmission, opacity = rng.uniform(0.6, 0.9), rng.uniform(0.25, 0.55)
    mist = _MIST_LEVEL * (1 - transmission)
    blended = cv2.addWeighted(image, transmission * (1 - opacity), streaked, transmission * opacity, mist)
    return cast(ImageArray, blended)


def simulate_motion_blur(image: ImageArray, fruit_px: float, rng: Generator) -> ImageArray:
    """Simulate linear camera motion of 0.1 to 0.33 times `fruit_px`, in a random direction."""
    length_px = float(np.clip(fruit_px * rng.uniform(0.1, 0.33), *_BLUR_LENGTH_RANGE_PX))
    kernel_size = 2 * int(length_px / 2 + 1) + 1
    angle = rng.uniform(0, np.pi)
    distances_px = np.linspace(-length_px / 2, length_px / 2, 4 * kernel_size)
    trajectory = kernel_size // 2 + distances_px[:, None] * (np.cos(angle), np.sin(angle))
    kernel = np.zeros((kernel_size, kernel_size), np.float32)
    np.add.at(kernel, tuple(trajectory.round().astype(int).T), 1 / len(trajectory))
    return cast(ImageArray, cv2.filter2D(image, -1, kernel))


def simulate_night(image: ImageArray, fruit_px: float, rng: Generator) -> ImageArray:
    """Simulate a cool white LED beside the camera: a gamma of 1.2 to 1.9, a Gaussian beam, and sensor noise."""
    beam = 0.12 + rng.uniform(0.7, 1.2) * _create_gaussian_map(image, rng.uniform(0.3, 0.7, 2), rng.uniform(0.3, 0.6))
    gamma_table = 255 * np.linspace(0, 1, 256)[None, :, None] ** rng.uniform(1.2, 1.9) * _LED_GAIN_RGB
    illuminated = cv2.multiply(cv2.LUT(image, gamma_table.astype(np.float32)), cv2.merge([beam] * 3), dtype=cv2.CV_8U)
    return _add_uniform_noise(illuminated, rng.uniform(2, 6), rng)


WEATHER_AUGMENTATIONS: dict[str, Callable[[ImageArray, float, Generator], ImageArray]] = {
    "dark": simulate_low_light,
    "backlit": simulate_backlight,
    "rain": simulate_rain,
    "blur": simulate_motion_blur,
    "night": simulate_night,
}


def _create_gaussian_map(image: ImageArray, center_xy: np.ndarray, std: float) -> np.ndarray:
    """Return an (H, W) Gaussian with a peak of 1. `center_xy` and `std` are fractions of the image size."""
    profile_x, profile_y = (
        np.exp(-0.5 * ((np.linspace(0, 1, length) - center) / std) ** 2).astype(np.float32)
        for length, center in zip(image.shape[1::-1], center_xy, strict=True)
    )
    return np.outer(profile_y, profile_x)


def _add_uniform_noise(image: np.ndarray, std: float, rng: Generator) -> ImageArray:
    """Add zero-mean noise of `std` gray levels, made from random bytes."""
    noise = np.frombuffer(rng.bytes(image.size), np.uint8).reshape(image.shape)
    gain = std / _UNIFORM_BYTE_STD
    return cast(ImageArray, cv2.addWeighted(image, 1, noise, gain, -_UNIFORM_BYTE_MEAN * gain))

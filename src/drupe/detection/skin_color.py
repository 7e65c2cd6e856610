"""Sampling the pixels of boxed fruit, and their mean color and hue index.

With few fruit in an image, the time is NumPy's overhead per call, so this module uses ufuncs and array methods rather
than wrappers such as `median`, `mean`, `clip` and `moveaxis`.
"""

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.media.pyramid import ImagePyramid

MIN_CHROMA = 4  # of 255: samples with less have no hue
MIN_BOX_SIZE_PX = 12  # of the median box on the sampled pyramid level; detection has already decoded a larger one

# In units of the radii of the box's inscribed ellipse: four rings of equal area, and a wide one for the surroundings.
_RING_RADII = ((0, 0.5), (0.5, 0.707), (0.707, 0.866), (0.866, 1), (1.5, 3))
_SAMPLES_PER_RING = 16
_MEAN_COLOR_RING_COUNT = 2
_HUE_RING_COUNT = 3  # the fourth ring often shows the background
_GREEN_HUE_DEGREES, _CRIMSON_HUE_DEGREES = 120, -30  # where the hue index is 0 and 100
_DARK_SAMPLE_COUNT = 4
_FULL_VEIL_LEVEL = 150  # of 255: from this dark channel on, all of the dark color is veiling light
_SKY_HUE_DEGREES = (170, 290)
_HUE_QUANTILE = 0.7  # above the median, because leaves and stalks in front of a fruit only lower the index


def _create_sample_points() -> FloatArray:
    """Return x and y in box sizes from the top left corner, shape (2, rings * samples).

    Fermat's spiral, with the golden angle, covers each ring evenly.
    """
    inner_area, outer_area = np.square(_RING_RADII).T[..., None]
    area_fractions = (np.arange(_SAMPLES_PER_RING) + 0.5) / _SAMPLES_PER_RING
    radii = np.sqrt(inner_area + (outer_area - inner_area) * area_fractions).ravel()
    angles = np.pi * (3 - 5**0.5) * np.arange(radii.size)
    return (0.5 + radii / 2 * np.array([np.cos(angles), np.sin(angles)])).astype(np.float32)


_SAMPLE_POINTS = _create_sample_points()
_SAMPLE_SHAPE = (len(_RING_RADII), _SAMPLES_PER_RING, 3)


def sample_boxes(image: ImagePyramid, detections: Detections) -> FloatArray:
    """Return RGB samples from 0 to 255 in rings around each box's center, shape (N, rings, samples, 3)."""
    if not len(detections):
        return np.zeros((0, *_SAMPLE_SHAPE), np.float32)
    sides = sorted(detections.side.tolist())
    median_side = (sides[len(sides) // 2] + sides[(len(sides) - 1) // 2]) / 2
    level, scale = image.get_level(MIN_BOX_SIZE_PX / max(1.0, median_side))
    height, width = level.shape[:2]
    xyxy = detections.xyxy[..., None] * scale
    xy = np.maximum(xyxy[:, :2] + (xyxy[:, 2:] - xyxy[:, :2]) * _SAMPLE_POINTS, 0)
    x, y = np.minimum(xy[:, 0], width - 1).astype(np.intp), np.minimum(xy[:, 1], height - 1).astype(np.intp)
    return level.reshape(-1, 3).take(y * width + x, axis=0).astype(np.float32).reshape(-1, *_SAMPLE_SHAPE)


def compute_mean_color(samples: FloatArray) -> NDArray[np.uint8]:
    """Return the mean sRGB color of the inner half of each fruit's `samples`, shape (N, 3)."""
    totals = samples[:, :_MEAN_COLOR_RING_COUNT].sum(axis=1).sum(axis=1)
    return np.rint(totals / (_MEAN_COLOR_RING_COUNT * _SAMPLES_PER_RING)).astype(np.uint8)


def compute_hue_and_chroma(rgb: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the hue in degrees (0 is red and 120 green, from -180 to 180) and the chroma of `rgb` (..., 3)."""
    red, green, blue = rgb[..., 0], rgb[..., 1], rgb[..., 2]
    alpha, beta = red - (green + blue) / 2, 3**0.5 / 2 * (green - blue)
    return np.arctan2(beta, alpha) * (180 / np.pi), np.sqrt(alpha * alpha + beta * beta)


def compute_hue_index(samples: FloatArray) -> FloatArray:
    """Return each fruit's hue on a linear scale: 0 is green, 40 yellow, 80 red and 100 crimson.

    It is a quantile of the hues of `samples`, weighted by chroma so that highlights and shadows count for little. Haze
    is subtracted, and sky blue is ignored. The result is NaN for a fruit without chroma, as in a grayscale image.
    """
    skin_samples = samples[:, :_HUE_RING_COUNT].reshape(-1, _HUE_RING_COUNT * _SAMPLES_PER_RING, 3)
    hue, chroma = compute_hue_and_chroma(skin_samples - _estimate_veiling_light(samples))
    chroma[(hue > _SKY_HUE_DEGREES[0]) | (hue < _SKY_HUE_DEGREES[1] - 360)] = 0
    hue_index = (_GREEN_HUE_DEGREES - hue) * (100 / (_GREEN_HUE_DEGREES - _CRIMSON_HUE_DEGREES))
    order = _argsort_rows(hue_index)
    cumulative_weight = chroma.take(order).cumsum(axis=1)
    total_weight = cumulative_weight[:, -1]
    rank = (cumulative_weight >= _HUE_QUANTILE * total_weight[:, None]).argmax(axis=1)
    quantile = hue_index.take(order[np.arange(len(order)), rank])
    return np.where(total_weight >= MIN_CHROMA * hue.shape[1], np.minimum(np.maximum(quantile, 0), 100), np.nan)


def _argsort_rows(values: FloatArray) -> IndexArray:
    """Return the flat indices that sort each row of `values`, for `take`, which is faster than `take_along_axis`."""
    return values.argsort(axis=1) + np.arange(0, values.size, values.shape[1])[:, None]


def _estimate_veiling_light(samples: FloatArray) -> FloatArray:
    """Return the RGB that haze or lens flare adds to each fruit, shape (N, 1, 3).

    By the dark channel prior, the darkest samples around a fruit have a channel near zero unless they are veiled. Their
    color counts as veiling light in proportion to that channel.
    """
    surroundings = samples[:, _HUE_RING_COUNT:].reshape(-1, (len(_RING_RADII) - _HUE_RING_COUNT) * _SAMPLES_PER_RING, 3)
    brightness = surroundings[..., 0] + surroundings[..., 1] + surroundings[..., 2]
    darkest_samples = surroundings.reshape(-1, 3).take(_argsort_rows(brightness)[:, :_DARK_SAMPLE_COUNT], axis=0)
    dark_color = darkest_samples.sum(axis=1, keepdims=True) / _DARK_SAMPLE_COUNT
    return dark_color * np.minimum(dark_color.min(axis=2, keepdims=True) / _FULL_VEIL_LEVEL, 1)

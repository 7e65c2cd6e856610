"""A learned color index, for the fruit that have labeled stages.

One hue does not separate the stages: ripe coffee is red, yellow or nearly black, and a turning tomato can be pale red
all over. A small permutation-invariant network embeds each pixel's color, averages the embeddings over each ring of
samples, and classifies those averages with the colors of the whole image, which show the illuminant and whether the
variety ripens to red or to yellow. The samples are first white-balanced by the foliage around the fruit.
"""

import json
import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.detection.skin_color import MIN_CHROMA, compute_hue_and_chroma
from drupe.media.pyramid import ImagePyramid

WEIGHTS_DIRECTORY = Path(__file__).with_name("color_networks")

_INDEX_BY_STAGE = np.array([0, 50, 100], np.float32)
_BLACK_LEVEL = 24  # added to R + G + B, so that the chromaticity of dark pixels is not noise
_REFERENCE_FOLIAGE_RGB = np.array([103, 118, 52], np.float32)  # the mean around the training set's coffee
_WHITE_BALANCE_EXPONENT = 0.5  # partial, because the surroundings also vary with what grows there
_GAIN_RANGE = np.array([(0.75, 0.8, 0.55), (1.55, 1.5, 2.35)], np.float32)  # spans the training sets' gains
_THUMBNAIL_SIZE_PX = 160  # the minimum long side of the pyramid level that the image features come from
_GRID_FRACTIONS = (np.arange(32) + 0.5) / 32  # of the width and the height, where the image is sampled
_RED_AND_YELLOW_RANGES = ((-38, 10, 30), (22, 52, 60))  # minimum and maximum hue in degrees, and minimum chroma


def estimate_white_balance(samples: FloatArray) -> FloatArray:
    """Return the RGB gains (3,) for one image's N >= 1 fruit, from the outer ring of their `samples`."""
    surround_rgb = samples[:, -1].sum(axis=1) / samples.shape[2] + 1
    gains = np.exp(np.log(_REFERENCE_FOLIAGE_RGB / surround_rgb).sum(axis=0) * (_WHITE_BALANCE_EXPONENT / len(samples)))
    return np.asarray(gains.clip(*_GAIN_RANGE))


def compute_pixel_features(samples: FloatArray) -> FloatArray:
    """Convert RGB `samples` to two opponent chromaticities and a brightness, each of about unit range."""
    red, green, blue = samples[..., 0], samples[..., 1], samples[..., 2]
    total = red + green + blue + _BLACK_LEVEL
    features = np.empty_like(samples)
    features[..., 0] = 6 * (red - green) / total
    features[..., 1] = 6 * (green - blue) / total - 1
    features[..., 2] = total / 200 - 1.7
    return features


def compute_image_features(image: ImagePyramid) -> FloatArray:
    """Return the features of the image's mean color and the log fractions of red and of yellow pixels, shape (5,)."""
    level, _ = image.get_level(_THUMBNAIL_SIZE_PX / max(image.size_wh))
    y, x = ((_GRID_FRACTIONS * size).astype(np.intp) for size in level.shape[:2])
    grid = level.take(y, axis=0).take(x, axis=1)
    channels = grid.reshape(-1, 3).T.astype(np.float32, order="C")  # contiguous channels are faster to process
    hue, chroma = compute_hue_and_chroma(channels.T)
    masks = [(hue > low) & (hue < high) & (chroma > limit) for low, high, limit in _RED_AND_YELLOW_RANGES]
    # Scaled to about unit range, like the other features.
    log_fractions = [math.log(np.count_nonzero(mask) / hue.size + 0.003) / 1.5 + 3 for mask in masks]
    return np.array([*compute_pixel_features(channels.sum(axis=1) / hue.size), *log_fractions], np.float32)


def compute_stage_logits(features: Any, image_features: Any, weights: dict[str, Any]) -> Any:
    """Map `features` (N, rings, samples, 3) to logits (N, 3). It runs on NumPy arrays, and on tensors for training."""
    embeddings = (features.reshape(-1, 3) @ weights["pixel_weight"] + weights["pixel_bias"]).clip(0)
    ring_means = embeddings.reshape(*features.shape[:3], embeddings.shape[1]).mean(2)
    pooled = ring_means.reshape(len(features), len(weights["hidden_weight"]))
    image_term = image_features @ weights["image_weight"]
    hidden = (pooled @ weights["hidden_weight"] + image_term + weights["hidden_bias"]).clip(0)
    return hidden @ weights["output_weight"] + weights["output_bias"]


def compute_learned_index(
    samples: FloatArray, gains: FloatArray, image_features: FloatArray, weights: dict[str, FloatArray]
) -> FloatArray:
    """Return each fruit's expected stage, with 0 for unripe, 50 for turning and 100 for ripe; NaN without chroma.

    `gains` is from `estimate_white_balance`, and is broadcast over `samples`.
    """
    logits = compute_stage_logits(compute_pixel_features(samples * gains), image_features, weights)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    red, green, blue = samples[..., 0], samples[..., 1], samples[..., 2]
    has_chroma = np.maximum(abs(red - green), abs(green - blue)).max(axis=(1, 2)) >= MIN_CHROMA
    return np.where(has_chroma, odds @ _INDEX_BY_STAGE / odds.sum(axis=1), np.nan)


@cache
def load_color_network(fruit: str) -> dict[str, FloatArray]:
    """Read the weights that `recipes/ripeness.py` fitted for `fruit`."""
    weights = json.loads((WEIGHTS_DIRECTORY / f"{fruit}.json").read_bytes())
    return {name: np.array(values, np.float32) for name, values in weights.items()}

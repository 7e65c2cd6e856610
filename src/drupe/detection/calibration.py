"""Confidence calibration by relative box size: a box far smaller than its neighbors is less often a countable fruit."""

from dataclasses import replace

import numpy as np

from drupe.boxes.detections import Detections, FloatArray
from drupe.detection.config import PostprocessConfig

_MAX_DEFICIT_OCTAVES = 1.5  # so that a confident box survives at any size
_CONFIDENCE_EXPONENT = 4  # of a box's weight in the mean size, so that confident boxes dominate it


def compute_size_deficit(detections: Detections, config: PostprocessConfig) -> FloatArray:
    """Compute the octaves by which each box is below the confidence-weighted geometric mean size, shape (N,).

    The image's dimensions play no part, so padding or resizing the image leaves the result unchanged.
    """
    confidence, log_size = detections.confidence, np.log2(detections.side)
    weight = (confidence >= config.min_fusion_confidence) * confidence**_CONFIDENCE_EXPONENT
    if not weight.any():
        return np.zeros_like(confidence)
    return (weight @ log_size / weight.sum() - log_size).clip(0, _MAX_DEFICIT_OCTAVES)


def calibrate_confidence(detections: Detections, config: PostprocessConfig) -> Detections:
    """Lower each confidence logit by `config.small_box_penalty` for each octave of `compute_size_deficit`."""
    logit_shift = -config.small_box_penalty * compute_size_deficit(detections, config)
    return replace(detections, confidence=shift_logit(detections.confidence, logit_shift).astype(np.float32))


def shift_logit(probability: FloatArray | float, shift: FloatArray | float) -> FloatArray:
    """Compute `sigmoid(logit(probability) + shift)`, in a form that is also defined at probabilities 0 and 1."""
    scaled = probability * np.exp(shift)
    return scaled / (scaled + (1 - probability))

"""Scores for each polar sample as a point of the fruit's contour, as opposed to the contour of an occluder."""

from dataclasses import dataclass

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.picking.measurement.polar_sampling import NUM_RADIAL_BINS, PolarPatches
from drupe.picking.measurement.segmentation import INNER_SAMPLES, Segmentation

_EDGE_CONTRAST = 0.1  # the color gradient, relative to the intensity, that has an edge probability of 0.5
_TEXTURE_FACTOR = 4  # the same threshold rises by this multiple of the fruit's median squared contrast
_INTENSITY_OFFSET = 100  # added to R + G + B, so that noise in shadows makes no edges

# The terms of the edge strength. The weights sum to 1.
_BOUNDARY_WEIGHT = 0.3  # the foreground ends here
_BOUNDARY_EDGE_WEIGHT = 0.4  # the foreground ends here, on a color edge
_INTERNAL_EDGE_WEIGHT = 0.3  # a color edge has foreground inside it, as between two touching fruit
_EXCLUDED_FOREGROUND_PENALTY = 0.6  # on a contour that leaves foreground outside it, with no color edge


def _create_radial_mean_filter(first_offset: int, last_offset: int) -> FloatArray:
    """Return the (R, R) matrix that averages the radial bins at offsets `first_offset` to `last_offset`, inclusive.

    Near either end, the window is shifted to stay inside the patch.
    """
    bins = np.arange(NUM_RADIAL_BINS)
    offsets = bins - bins[:, None].clip(max(-first_offset, 0), NUM_RADIAL_BINS - 1 - max(last_offset, 0))
    in_window = (offsets >= first_offset) & (offsets <= last_offset)
    return (in_window / in_window.sum(1, keepdims=True)).astype(np.float32)


_INWARD_MEAN = _create_radial_mean_filter(-3, -1)
_OUTWARD_MEAN = _create_radial_mean_filter(1, 3)
_LOCAL_MEAN = _create_radial_mean_filter(-1, 1)
_RADIAL_GRADIENT = _create_radial_mean_filter(1, 1) - _create_radial_mean_filter(-1, -1)


@dataclass(frozen=True)
class EdgeScores:
    """Per-sample maps shaped (N, R, A).

    Attributes:
        strength: From 0 to 1: the evidence that the fruit's unoccluded contour passes through the sample.
        sharpness: An unnormalized weight that peaks narrowly on the contour, for sub-bin localization.
        votes: From -1 to 1: the sample's vote for an ellipse that passes within one radial bin of it.
    """

    strength: FloatArray
    sharpness: FloatArray
    votes: FloatArray


def compute_edge_scores(patches: PolarPatches, segmentation: Segmentation) -> EdgeScores:
    """Combine the radial color gradient with the radial drop in foreground probability."""
    red, green, blue = np.square(_RADIAL_GRADIENT @ patches.rgb)
    squared_gradient = red + green + blue
    edge_probability = _compute_edge_probability(squared_gradient, patches.rgb)

    foreground_inside = _INWARD_MEAN @ segmentation.foreground_probability
    foreground_outside = _OUTWARD_MEAN @ segmentation.foreground_probability
    foreground_drop = np.maximum(foreground_inside - foreground_outside, 0)
    # An edge with an occluder or the image border just outside it is not the fruit's contour.
    unoccluded = (1 - segmentation.occlusion_probability) * patches.in_frame
    visibility = np.square(_OUTWARD_MEAN @ unoccluded) * patches.in_frame

    strength = visibility * (
        foreground_drop * (_BOUNDARY_WEIGHT + _BOUNDARY_EDGE_WEIGHT * edge_probability)
        + _INTERNAL_EDGE_WEIGHT * edge_probability * foreground_inside
    )
    penalty = _EXCLUDED_FOREGROUND_PENALTY * foreground_outside * (1 - edge_probability)
    # An edge with background just inside it belongs to that background, whatever its color.
    strength *= 1 - _INWARD_MEAN @ segmentation.is_behind.astype(np.float32)
    return EdgeScores(strength, np.square(strength * squared_gradient), _LOCAL_MEAN @ (strength - penalty))


def _compute_edge_probability(squared_gradient: FloatArray, rgb: FloatArray) -> FloatArray:
    """Map the gradient to 0..1, relative to the local intensity and to the texture of the fruit's surface."""
    squared_contrast = squared_gradient / np.square(_LOCAL_MEAN @ (rgb[0] + rgb[1] + rgb[2]) + _INTENSITY_OFFSET)
    sorted_contrast = np.sort(squared_contrast[INNER_SAMPLES].reshape(len(squared_contrast), -1))
    median_texture = sorted_contrast[:, sorted_contrast.shape[1] // 2, None, None]
    return squared_contrast / (squared_contrast + (_TEXTURE_FACTOR * median_texture + _EDGE_CONTRAST**2))

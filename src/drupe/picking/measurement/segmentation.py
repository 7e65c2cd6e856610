"""Foreground segmentation of polar patches, by color histograms and depth layers.

No fruit color is assumed. The foreground color model is a chromaticity histogram of the samples inside the boxes, and
the background model is one of the samples around them. The first color estimate selects the fruit's depth layer; that
layer then removes occluders and background from the foreground histogram, for a second estimate.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray, IndexArray
from drupe.picking.measurement.polar_sampling import NUM_ANGULAR_BINS, RADIAL_BIN_WIDTH, SAMPLE_RADII, PolarPatches

# Index expressions for every second angular bin: on the fruit even in a loose box, and off it even in a tight one.
INNER_SAMPLES = np.s_[..., 1 : round(0.85 / RADIAL_BIN_WIDTH), ::2]
_OUTER_SAMPLES = np.s_[..., round(1.12 / RADIAL_BIN_WIDTH) :, ::2]
_SURROUND_BIN = round(1.1 / RADIAL_BIN_WIDTH)  # the radial bin just outside the box
_IS_PERIPHERAL = SAMPLE_RADII[INNER_SAMPLES].reshape(-1, 1) > 0.5

# The shape prior is a sphere that nearly fills its box. Its radius and heights are in box units.
_PRIOR_RADIUS = 0.9
_PRIOR_HEIGHT = np.sqrt((_PRIOR_RADIUS**2 - SAMPLE_RADII**2).clip(0))
_PRIOR_FALLOFF = 1 - _PRIOR_HEIGHT / _PRIOR_RADIUS  # 0 at the center, 1 from the contour outward

# The histogram's axes are (R - G) / intensity and B / intensity, which shading hardly changes.
_NUM_RED_BINS, _RED_OFFSET, _RED_RANGE = 22, 0.3, 0.8
_NUM_BLUE_BINS, _BLUE_RANGE = 14, 0.48
_NUM_COLOR_BINS = _NUM_RED_BINS * _NUM_BLUE_BINS
_INTENSITY_OFFSET = 36  # added to R + G + B, because the chromaticity of a dark pixel is mostly noise
# Laplace smoothing kernels. Their long tails assign an unobserved color to the nearer of the two color models.
_KERNEL_SCALE_BINS = 0.6
_RED_KERNEL, _BLUE_KERNEL = (
    np.exp(-np.abs(np.arange(num_bins)[:, None] - np.arange(num_bins)) / _KERNEL_SCALE_BINS).astype(np.float32)
    for num_bins in (_NUM_RED_BINS, _NUM_BLUE_BINS)
)
# The weight of the mean histogram of all boxes, relative to the box's histogram.
_INITIAL_POOLED_WEIGHT = 3  # until depth has removed the occluders
_POOLED_WEIGHT = 1

_CONTINUITY_TOLERANCE_RADII = 0.5
_CONTINUITY_PENALTY = np.float32(0.8)  # fraction of a sample's vote that it loses if its surface leaves the box
_LAYER_QUANTILES = np.linspace(0.02, 0.98, 16)
_LAYER_HALF_WIDTH_RADII = 0.35
_MIN_LAYER_SUPPORT = 0.33  # fraction of the best candidate's support
_MIN_PERIPHERAL_SUPPORT = 0.3  # the same, counting peripheral samples only
_MEAN_SHIFT_ITERATIONS = 3
_OCCLUSION_MARGIN_RADII = 0.4  # a sample this far in front of the surface is certainly an occluder
_BACKGROUND_MARGIN_RADII = 0.9  # a sample this far behind the surface is background
_BACKGROUND_PENALTY = 0.85  # fraction of its foreground odds that such a sample loses


@dataclass(frozen=True)
class Segmentation:
    """Per-sample maps shaped (N, R, A), with probabilities from 0 to 1, and each fruit's depth layer.

    Attributes:
        color_likelihood: The probability of foreground, given the sample's color alone.
        occlusion_probability: The probability that the sample is in front of the fruit, given its depth.
        foreground_probability: The probability of foreground, given color and depth.
        is_behind: Whether the sample's depth is far behind the fruit's layer.
        is_depth_continuous: Whether the sample's depth continues outside the box, as a leaf's or a wall's does.
        center_distance_m: (N,). The initial estimate of the distance to the fruit's center, or 0 without depth.
    """

    color_likelihood: FloatArray
    occlusion_probability: FloatArray
    foreground_probability: FloatArray
    is_behind: NDArray[np.bool_]
    is_depth_continuous: NDArray[np.bool_]
    center_distance_m: FloatArray


def estimate_depth_noise_m(distance_m: FloatArray) -> FloatArray:
    """Return the tolerance for one depth sample. A stereo camera's error grows with the square of the distance."""
    return 0.002 + 0.004 * distance_m * distance_m


def segment_foreground(patches: PolarPatches) -> Segmentation:
    """Classify each sample of `patches`, which must all show one class of fruit, as fruit, occluder or background."""
    color_bins = _compute_color_bins(patches.rgb)
    inner_bins, inner_weights = color_bins[INNER_SAMPLES], patches.in_frame[INNER_SAMPLES] * SAMPLE_RADII[INNER_SAMPLES]
    outer_weights = patches.in_frame[_OUTER_SAMPLES] * SAMPLE_RADII[_OUTER_SAMPLES]
    background = _compute_color_histograms(color_bins[_OUTER_SAMPLES], outer_weights, _POOLED_WEIGHT)
    inner_likelihood = _fit_color_model(inner_bins, inner_weights, background, _INITIAL_POOLED_WEIGHT).take(inner_bins)

    # Each sample votes for the distance that the fruit's center would have if the sample lay on the prior sphere.
    center_votes_m = patches.depth_m * (1 + patches.angular_radius[:, None, None] * _PRIOR_HEIGHT)
    is_depth_continuous = _find_continuous_depth(patches)
    continuity_weights = 1 - _CONTINUITY_PENALTY * is_depth_continuous[INNER_SAMPLES]
    vote_weights = inner_weights * np.square(inner_likelihood) * continuity_weights
    vote_weights *= SAMPLE_RADII[INNER_SAMPLES] < patches.reliable_depth_radius[:, None, None]
    center_distance_m = _find_fruit_layer(center_votes_m, vote_weights, patches.angular_radius)

    has_depth = (patches.depth_m > 0) & (center_distance_m[:, None, None] > 0)
    occlusion_probability, is_behind = _classify_depth(patches, center_votes_m, center_distance_m, has_depth)
    layer_probability = (1 - occlusion_probability) * (has_depth & ~is_behind)

    inner_weights *= layer_probability[INNER_SAMPLES] + ~has_depth[INNER_SAMPLES]
    color_likelihood = _fit_color_model(inner_bins, inner_weights, background, _POOLED_WEIGHT).take(color_bins)
    # Bayes' rule, with depth as a likelihood ratio: 2 on the fruit's layer, 0.15 behind it, and 1 elsewhere.
    evidence = color_likelihood * (1 + layer_probability - _BACKGROUND_PENALTY * is_behind.astype(np.float32))
    return Segmentation(
        color_likelihood=color_likelihood,
        occlusion_probability=occlusion_probability,
        foreground_probability=evidence / (evidence + (1 - color_likelihood)),
        is_behind=is_behind,
        is_depth_continuous=is_depth_continuous,
        center_distance_m=center_distance_m,
    )


def _compute_color_bins(rgb: FloatArray) -> IndexArray:
    """Return each sample's flat index (N, R, A) into the (N, red bins, blue bins) histograms."""
    red, green, blue = rgb
    inverse_intensity = 1 / (red + green + blue + _INTENSITY_OFFSET)
    red_bin = np.floor(((red - green) * inverse_intensity + _RED_OFFSET) * (_NUM_RED_BINS / _RED_RANGE))
    red_bin = red_bin.clip(0, _NUM_RED_BINS - 1)
    blue_bin = (blue * inverse_intensity * (_NUM_BLUE_BINS / _BLUE_RANGE)).clip(0, _NUM_BLUE_BINS - 1)
    histogram_offset = np.arange(len(red), dtype=np.float32)[:, None, None] * _NUM_COLOR_BINS
    return (red_bin * _NUM_BLUE_BINS + blue_bin + histogram_offset).astype(np.intp)


def _compute_color_histograms(color_bins: IndexArray, weights: FloatArray, pooled_weight: float) -> FloatArray:
    """Return smoothed histograms (N, red bins, blue bins), each mixed with the mean of all N.

    Pooling keeps a leaf that covers most of one fruit from becoming that fruit's color.
    """
    patch_count = len(color_bins)
    counts = np.bincount(color_bins.ravel(), weights.ravel(), patch_count * _NUM_COLOR_BINS)
    histograms = counts.astype(np.float32).reshape(patch_count, -1)
    histograms /= histograms.sum(1, keepdims=True) + 1e-9
    histograms += histograms.sum(0) * (pooled_weight / patch_count)
    histograms = histograms.reshape(-1, _NUM_BLUE_BINS) @ (_BLUE_KERNEL / (1 + pooled_weight))
    return _RED_KERNEL @ histograms.reshape(-1, _NUM_RED_BINS, _NUM_BLUE_BINS)


def _fit_color_model(
    color_bins: IndexArray, weights: FloatArray, background: FloatArray, pooled_weight: float
) -> FloatArray:
    """Return the lookup table P(foreground | color bin), from weighted foreground samples and equal priors."""
    foreground = _compute_color_histograms(color_bins, weights, pooled_weight)
    return foreground / (foreground + background + 1e-30)


def _find_continuous_depth(patches: PolarPatches) -> NDArray[np.bool_]:
    """Mark the samples whose depth matches that of an outer sample in the same angular bin."""
    outer_depth_m = patches.depth_m[:, -3:-2]
    tolerance_m = _CONTINUITY_TOLERANCE_RADII * patches.angular_radius[:, None, None] * outer_depth_m
    return np.abs(patches.depth_m - outer_depth_m) < tolerance_m + estimate_depth_noise_m(outer_depth_m)


def _find_fruit_layer(center_votes_m: FloatArray, weights: FloatArray, angular_radius: FloatArray) -> FloatArray:
    """Return the farthest well-supported mode (N,) of the inner samples' votes.

    It is the farthest because leaves may hang in front of a fruit, but nothing is visible through it.
    """
    patch_count = len(weights)
    votes_m = center_votes_m[INNER_SAMPLES].reshape(patch_count, 1, -1)  # (N, 1, S) for S inner samples
    weights = (weights.reshape(votes_m.shape) * (votes_m > 0)).transpose(0, 2, 1)  # (N, S, 1)

    candidates_m = _select_layer_candidates(votes_m)  # (N, K, 1)
    half_width_m = _LAYER_HALF_WIDTH_RADII * angular_radius[:, None, None] * candidates_m
    half_width_m = half_width_m + estimate_depth_noise_m(candidates_m)
    inliers = (np.abs(votes_m - candidates_m) < half_width_m).astype(np.float32)  # (N, K, S)
    support = inliers @ weights
    # A layer that covers only the center of the box is a patch of invalid depth.
    peripheral_support = inliers @ (weights * _IS_PERIPHERAL)
    min_peripheral_support = _MIN_PERIPHERAL_SUPPORT * peripheral_support.max(1, keepdims=True)
    support = np.where(peripheral_support >= min_peripheral_support, support, 0)
    is_supported = support >= _MIN_LAYER_SUPPORT * support.max(1, keepdims=True)
    farthest = np.arange(patch_count)[:, None], (candidates_m * is_supported).argmax(1)
    return _run_mean_shift(votes_m, weights, candidates_m[farthest], half_width_m[farthest]).ravel()


def _select_layer_candidates(votes_m: FloatArray) -> FloatArray:
    """Return K evenly spaced quantiles (N, K, 1) of the nonzero `votes_m` (N, 1, S)."""
    last_index = votes_m.shape[2] - 1
    missing_count = (votes_m == 0).sum(2)
    ranks = missing_count + (_LAYER_QUANTILES * (last_index - missing_count)).astype(np.intp)
    return np.sort(votes_m[:, 0])[np.arange(len(votes_m))[:, None], np.minimum(ranks, last_index)][..., None]


def _run_mean_shift(
    votes_m: FloatArray, weights: FloatArray, mode_m: FloatArray, half_width_m: FloatArray
) -> FloatArray:
    """Refine `mode_m` (N, 1, 1) by weighted mean shift with a flat kernel."""
    weighted_votes_m = weights * votes_m.transpose(0, 2, 1)
    for _ in range(_MEAN_SHIFT_ITERATIONS):
        inliers = (np.abs(votes_m - mode_m) < half_width_m).astype(np.float32)
        mode_m = inliers @ weighted_votes_m / (inliers @ weights + 1e-9)
    return mode_m


def _classify_depth(
    patches: PolarPatches, center_votes_m: FloatArray, center_distance_m: FloatArray, has_depth: NDArray[np.bool_]
) -> tuple[FloatArray, NDArray[np.bool_]]:
    """Return each sample's probability of being in front of the fruit's layer, and whether it is behind that layer."""
    center_m = center_distance_m[:, None, None]
    radius_m = center_m * patches.angular_radius[:, None, None] + 1e-9
    noise_m = estimate_depth_noise_m(center_m)
    # Heavily smoothed depth flattens a fruit, and puts even the upper quartile of its surround ahead of its center.
    # Allow for that offset toward the contour, or the fruit's own periphery would count as an occluder.
    surround_m = np.sort(np.where(has_depth[:, _SURROUND_BIN], center_votes_m[:, _SURROUND_BIN], np.inf))
    flattening_m = (center_m - surround_m[:, -NUM_ANGULAR_BINS // 4, None, None]).clip(0, radius_m) * _PRIOR_FALLOFF
    offset_in_front_m = center_m - noise_m - flattening_m - center_votes_m
    occlusion_probability = (offset_in_front_m / (_OCCLUSION_MARGIN_RADII * radius_m)).clip(0, 1) * has_depth
    is_behind = has_depth & (center_votes_m > center_m + _BACKGROUND_MARGIN_RADII * radius_m + noise_m)
    return occlusion_probability, is_behind

"""Selecting the confirmed tracks of a video, and separating the near row from the row behind it by parallax."""

import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray
from drupe.tracking.config import DEFAULT_TRACKER_CONFIG, TrackerConfig
from drupe.tracking.kalman_tracker import TrackArray

_MAX_CONFIDENCE = 1 - 1e-6  # so that logits are finite
_MAX_SHORT_TRACK_HITS = 4
_INVERSE_DEPTH_RANGE = (0.05, 5)
_LOG_INVERSE_DEPTH_BIN_EDGES = np.arange(-3.2, 1.8, 0.02)
_SMOOTHING_SIGMA_BINS = 3
_MIN_ROW_COUNT = 3
_MIN_ROW_FRACTION = 0.04  # of the tracks with a known parallax
_MAX_VALLEY_RATIO = 0.3  # of the lower of the two peaks beside it


def select_confirmed_tracks(
    tracks: TrackArray,
    confidence_threshold: float,
    keyframe_count: int,
    config: TrackerConfig = DEFAULT_TRACKER_CONFIG,
    *,
    is_threshold_soft: bool = False,
) -> TrackArray:
    """Return the tracks that have `config.min_hits` hits and a mean confidence of at least `confidence_threshold`.

    Each gap in a track enters the mean as one zero. A false positive that is detected only now and then would otherwise
    be judged by its best keyframes alone, while an occlusion of any length costs a fruit little.

    Args:
        tracks: All tracks.
        confidence_threshold: In (0, 1].
        keyframe_count: If it is less than `config.min_hits`, a hit in every keyframe is enough.
        config: Supplies `min_hits` and `confirmation_margin_logits`.
        is_threshold_soft: Each track within the margin of the threshold counts as a fraction of a fruit, and the sum
            decides how many of the most confident tracks are returned. Noise then changes the count less.
    """
    tracks = tracks[tracks["hit_count"] >= min(config.min_hits, keyframe_count)]
    confidence = tracks["confidence_sum"] / (tracks["hit_count"] + tracks["gap_count"])
    if not is_threshold_soft:
        return tracks[confidence >= confidence_threshold]
    excess_logits = _compute_logit(confidence) - _compute_logit(confidence_threshold)
    count = round(float((0.5 + excess_logits / (2 * config.confirmation_margin_logits)).clip(0, 1).sum()))
    return tracks[np.sort(np.argsort(-confidence, kind="stable")[:count])]


def _compute_logit(confidence: FloatArray | float) -> FloatArray:
    clipped = np.minimum(confidence, _MAX_CONFIDENCE)
    return np.asarray(np.log(clipped / (1 - clipped)))


def classify_near_row(tracks: TrackArray, config: TrackerConfig = DEFAULT_TRACKER_CONFIG) -> NDArray[np.bool_]:
    """Return a mask of the tracks in the near row: all, unless a separate group has clearly less parallax.

    A track whose baseline is too short to measure parallax counts as near.
    """
    box_sizes = tracks["best_size_px"]
    has_parallax = tracks["parallax_denominator"] > (config.min_parallax_baseline * box_sizes) ** 2
    inverse_depth = tracks["parallax_numerator"] / np.maximum(tracks["parallax_denominator"], 1e-9)
    threshold = _find_row_threshold(inverse_depth[has_parallax], config.max_far_row_ratio)
    is_near = ~has_parallax | (inverse_depth >= threshold)
    if is_near.all():
        return np.asarray(is_near)
    near_size, far_size = np.median(box_sizes[is_near]), np.median(box_sizes[~is_near])
    if (~is_near).sum() < _compute_min_row_count(int(has_parallax.sum())):
        # A few tracks can get a far parallax from wrong matches, so their size must confirm it.
        return np.asarray(is_near | (box_sizes >= config.max_far_row_ratio * near_size))
    # One wrong match can decide the parallax of a short track, so it is classified by its size.
    is_classified_by_size = (tracks["hit_count"] <= _MAX_SHORT_TRACK_HITS) & (
        far_size < config.max_far_row_ratio * near_size
    )
    return np.where(is_classified_by_size, box_sizes >= np.sqrt(near_size * far_size), is_near)


def _compute_min_row_count(track_count: int) -> float:
    return max(_MIN_ROW_COUNT, _MIN_ROW_FRACTION * track_count)


def _find_row_threshold(inverse_depth: FloatArray, max_far_row_ratio: float) -> float:
    """Return the inverse depth of the first deep valley behind the nearest mode of the histogram, or -inf."""
    counts, bin_edges = np.histogram(np.log(inverse_depth.clip(*_INVERSE_DEPTH_RANGE)), _LOG_INVERSE_DEPTH_BIN_EDGES)
    density = cv2.GaussianBlur(
        counts[None].astype(float), (0, 1), _SMOOTHING_SIGMA_BINS, borderType=cv2.BORDER_REFLECT
    )[0]
    bin_inverse_depth = np.exp(bin_edges[:-1])
    nearer_counts = np.cumsum(counts[::-1])[::-1]
    min_near_count = _compute_min_row_count(len(inverse_depth))
    for index in range(len(density) - 2, 0, -1):
        is_local_minimum = density[index] <= density[index - 1] and density[index] <= density[index + 1]
        if is_local_minimum and nearer_counts[index] >= min_near_count and density[:index].any():
            far_peak, near_peak = int(density[:index].argmax()), index + int(density[index:].argmax())
            is_deep = density[index] <= _MAX_VALLEY_RATIO * min(density[far_peak], density[near_peak])
            if is_deep and bin_inverse_depth[far_peak] <= max_far_row_ratio * bin_inverse_depth[near_peak]:
                return float(min(bin_inverse_depth[index], np.sqrt(max_far_row_ratio) * bin_inverse_depth[near_peak]))
    return -np.inf

"""Consistency checks across all the fruit of a frame."""

import statistics

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.camera.frame import InvalidFrameError
from drupe.picking.fruit_classes import MAX_LENGTH_MM, MIN_LENGTH_MM
from drupe.picking.measurement.alignment import Alignment
from drupe.picking.measurement.ellipse_fit import MIN_FRUIT_FOR_STATISTICS
from drupe.picking.measurement.ellipsoid_fit import Ellipsoids

# Limits on the ratio, either way, between a fruit's length and the median of its class.
_MAX_SIZE_RATIO = 1.75
_MAX_INDISTINCT_SIZE_RATIO = 1.4  # for a fruit whose depth equals that of its surround
_MAX_UNCLEAR_RATIO = 0.6  # fruit with unclear depth, per localized fruit
_MAX_UNCONFIRMED_UNCLEAR_RATIO = 0.15  # the same, if the edges of color and depth show no agreement
_MIN_FRUIT_FOR_UNIT_ERROR = 3
_UNIT_ERROR_FRACTION = 2 / 3  # of a class's localized fruit, all too large or all too small
_DUPLICATE_PENETRATION_RADII = 1.1  # beyond 1, a fruit's center is inside the other fruit
_MEAN_RADIUS_WEIGHTS = 1 / 6, 1 / 3  # the mean of the three semi-axes, from the length and the width
_CHUNK_SIZE = 500  # rows of the pairwise distance matrix in memory at once


def reject_misaligned_fruit(ellipsoids: Ellipsoids, alignment: Alignment) -> None:
    """Mark all localized fruit as "misaligned", in place, if the edges or many of the fits contradict the depth.

    The fits that succeed in such a frame agree with the depth by chance.
    """
    localized_count, unclear_count = ellipsoids.is_localized.sum(), (ellipsoids.skip_reason == "unclear_depth").sum()
    if alignment == "unconfirmed":
        max_unclear_count = max(1, _MAX_UNCONFIRMED_UNCLEAR_RATIO * localized_count)
    else:
        max_unclear_count = max(MIN_FRUIT_FOR_STATISTICS - 1, _MAX_UNCLEAR_RATIO * localized_count)
    if alignment == "shifted" or unclear_count > max_unclear_count:
        ellipsoids.skip_reason[ellipsoids.is_localized] = "misaligned"


def reject_implausible_lengths(
    ellipsoids: Ellipsoids,
    indices: IndexArray,
    class_name: str,
    length_range_mm: tuple[float, float],
    depth_unit_m: float,
) -> None:
    """Mark the fruit at `indices`, which are of one class, as "wrong_size" if outside `length_range_mm`, in place.

    Raises:
        InvalidFrameError: Most of them are too large, or most are too small, so `depth_unit_m` is probably wrong.
    """
    indices = indices[ellipsoids.is_localized[indices]]
    length_mm, (min_mm, max_mm) = ellipsoids.size_mm[indices, 0], length_range_mm
    is_too_small, is_too_large = length_mm < min_mm, length_mm > max_mm
    outlier_count = max(is_too_small.sum(), is_too_large.sum())
    if outlier_count >= max(_MIN_FRUIT_FOR_UNIT_ERROR, _UNIT_ERROR_FRACTION * len(indices)):
        raise InvalidFrameError(
            f"at a depth unit of {depth_unit_m:g} m, the median {class_name} would be {np.median(length_mm):.0f} mm "
            f"long, outside the plausible {min_mm:g} to {max_mm:g} mm; give the correct depth unit (--depth-unit), and "
            "check the intrinsics and the fruit, or allow this size with --size-mm"
        )
    ellipsoids.skip_reason[indices[is_too_small | is_too_large]] = "wrong_size"


def reject_inconsistent_fruit(ellipsoids: Ellipsoids, detections: Detections, *, allow_mixed_sizes: bool) -> None:
    """Set `ellipsoids.skip_reason` to "wrong_size" or "duplicate", in place, where these apply.

    Args:
        ellipsoids: One entry for each of `detections`.
        detections: All the detections of the frame.
        allow_mixed_sizes: Accept any ratio to the median size, for fruit whose depth is distinct from its surround.
    """
    skip_reason = ellipsoids.skip_reason
    is_plausible = _has_plausible_size(ellipsoids, detections.class_id, allow_mixed_sizes)
    skip_reason[ellipsoids.is_localized & ~is_plausible] = "wrong_size"
    skip_reason[_find_duplicates(ellipsoids, detections.confidence)] = "duplicate"


def _has_plausible_size(ellipsoids: Ellipsoids, class_ids: IndexArray, allow_mixed_sizes: bool) -> NDArray[np.bool_]:
    """A fruit that was assigned the depth of a leaf or of the background measures too small or too large."""
    length_mm, is_localized = ellipsoids.size_mm[:, 0], ellipsoids.is_localized
    is_plausible = is_localized & (length_mm >= MIN_LENGTH_MM) & (length_mm <= MAX_LENGTH_MM)
    max_distinct_ratio = np.inf if allow_mixed_sizes else _MAX_SIZE_RATIO
    for class_id in set(class_ids.tolist()):
        in_class = is_localized & (class_ids == class_id)
        if in_class.sum() >= MIN_FRUIT_FOR_STATISTICS:
            ratio = length_mm[in_class] / statistics.median(length_mm[in_class].tolist())
            max_ratio = np.where(ellipsoids.is_depth_distinct[in_class], max_distinct_ratio, _MAX_INDISTINCT_SIZE_RATIO)
            is_plausible[in_class] &= np.maximum(ratio, 1 / ratio) < max_ratio
    return np.asarray(is_plausible)


def _find_duplicates(ellipsoids: Ellipsoids, confidence: FloatArray) -> IndexArray:
    """3-D non-maximum suppression, ranked by confidence times visibility. A leaf across a fruit can split its box."""
    indices = np.flatnonzero(ellipsoids.is_localized)
    indices = indices[np.argsort(confidence[indices] * (ellipsoids.occlusion_ratio[indices] - 1), kind="stable")]
    gaps_mm, radii_mm = _compute_min_gaps_mm(ellipsoids, indices)
    return indices[gaps_mm < -_DUPLICATE_PENETRATION_RADII * radii_mm]


def _compute_min_gaps_mm(ellipsoids: Ellipsoids, indices: IndexArray) -> tuple[FloatArray, FloatArray]:
    """Treat the fruit at `indices` as spheres; return each signed gap to the nearest preceding one, and the radii."""
    centers_mm, radii_mm = 1000 * ellipsoids.position_m[indices], ellipsoids.size_mm[indices] @ _MEAN_RADIUS_WEIGHTS
    surface_distances_mm, ranks = np.empty(len(indices)), np.arange(len(indices))
    for start in range(0, len(indices), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        offsets_mm = centers_mm[chunk, None] - centers_mm
        is_compared = ranks < ranks[chunk, None]
        distances_mm = np.sqrt(np.vecdot(offsets_mm, offsets_mm)) - radii_mm
        surface_distances_mm[chunk] = np.where(is_compared, distances_mm, np.inf).min(1)
    return surface_distances_mm - radii_mm, radii_mm

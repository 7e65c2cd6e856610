"""Ellipsoid fitting: from a fruit's contour and depth samples to its center and size, or to a reason to skip it.

The contour fixes the ellipsoid's direction and angular size, so the only unknown is its distance. Every depth sample
on the fruit gives one estimate of that, and a robust mean combines them.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray, IndexArray
from drupe.picking.measurement.edge_scores import compute_edge_scores
from drupe.picking.measurement.ellipse_fit import Ellipses, fit_ellipses
from drupe.picking.measurement.polar_sampling import SAMPLE_GRID, SAMPLE_RADII, PolarPatches
from drupe.picking.measurement.segmentation import Segmentation, estimate_depth_noise_m, segment_foreground

NUM_OUTLINE_POINTS = 16

_OUTLINE_ANGLES = np.arange(NUM_OUTLINE_POINTS) * 2 * np.pi / NUM_OUTLINE_POINTS
_UNIT_CIRCLE_XY = np.column_stack([np.cos(_OUTLINE_ANGLES), np.sin(_OUTLINE_ANGLES)])
_SAMPLE_AREAS = SAMPLE_RADII.ravel()  # (S,) for S = R * A samples, up to a constant factor
_IS_PERIPHERAL = _SAMPLE_AREAS > 0.45
_MIN_SILHOUETTE_HEIGHT = 0.3  # radii; leaves out the outer 5 % of the radius, where samples are ambiguous
_MIN_VISIBLE_LIKELIHOOD = 0.35  # a sample with a lower color likelihood shows something other than the fruit

# The inlier band's half width in each iteration is this many radii plus a multiple of the depth noise.
_INLIER_HALF_WIDTHS_RADII = 0.7, 0.4
_INLIER_NOISE_FACTOR = 1.5

_MIN_DEPTH_COVERAGE = 0.08  # fraction of the silhouette
_MIN_INLIER_FRACTION = 0.3  # of the weight of the depth samples on the fruit
_MIN_BEHIND_RESIDUAL = 3  # inlier half widths
_CONTINUITY_PENALTY = np.float32(0.5)  # a sample behind the fit counts this much less if its surface leaves the box
# The limit on the weight behind the fit, per unit of inlier weight. It falls if those samples look more like fruit.
_MAX_BEHIND_RATIO, _BEHIND_RATIO_SLOPE, _MIN_BEHIND_RATIO = 0.2, 3, 0.05
_MIN_CONTOUR_SUPPORT = 0.2  # fraction of the contour
_MAX_TRUNCATION = 0.12  # fraction of the silhouette that is outside the image


@dataclass(frozen=True)
class Ellipsoids:
    """The measurements of N fruit. Arrays are updated in place by validation and smoothing.

    Attributes:
        position_m: (N, 3). The center in the camera frame.
        size_mm: (N, 2). Length and width.
        major_axis: (N, 3). A unit vector along the length, perpendicular to the line of sight; its sign is arbitrary.
        outline_rays: (N, `NUM_OUTLINE_POINTS`, 3). Camera-frame rays through points of the contour.
        occlusion_ratio: (N,). The fraction of the silhouette that is not visible.
        is_depth_distinct: (N,). Whether the fruit's depth differs from that of its surround.
        inlier_fraction: (N,). The weighted fraction of the depth samples on the fruit that fit the ellipsoid.
        skip_reason: (N,). A key of `SKIP_REASONS`, or "" if the measurement is valid.
    """

    position_m: FloatArray
    size_mm: FloatArray
    major_axis: FloatArray
    outline_rays: FloatArray
    occlusion_ratio: FloatArray
    is_depth_distinct: NDArray[np.bool_]
    inlier_fraction: FloatArray
    skip_reason: NDArray[np.object_]

    @classmethod
    def create_unmeasured(cls, count: int) -> Self:
        """Return `count` zero-filled entries whose skip reason is "no_depth"."""
        return cls(
            position_m=np.zeros((count, 3)),
            size_mm=np.zeros((count, 2)),
            major_axis=np.zeros((count, 3)),
            outline_rays=np.zeros((count, NUM_OUTLINE_POINTS, 3)),
            occlusion_ratio=np.zeros(count),
            is_depth_distinct=np.zeros(count, bool),
            inlier_fraction=np.zeros(count),
            skip_reason=np.full(count, "no_depth", object),
        )

    def __len__(self) -> int:
        return len(self.skip_reason)

    def __getitem__(self, indices: IndexArray) -> Self:
        return type(self)(**{name: values[indices] for name, values in vars(self).items()})

    def __setitem__(self, indices: IndexArray, source: "Ellipsoids") -> None:
        for name, values in vars(source).items():
            getattr(self, name)[indices] = values

    @property
    def is_localized(self) -> NDArray[np.bool_]:
        """(N,). Whether the fruit has a valid position and size."""
        return np.asarray(self.skip_reason == "")


class _DistanceFit(NamedTuple):
    distance_m: FloatArray  # (N,)
    sample_weights: FloatArray  # (N, S): by area and color likelihood; 0 without reliable depth
    residuals: FloatArray  # (N, S): in inlier half widths, positive behind the surface
    inlier_weights: FloatArray  # (N, S)
    total_inlier_weight: FloatArray  # (N,)
    inlier_fraction: FloatArray  # (N,): of the total of `sample_weights`


def fit_ellipsoids(patches: PolarPatches, *, is_round: bool, assumed_diameter_mm: float | None = None) -> Ellipsoids:
    """Segment each patch, fit its contour, and fit the ellipsoid with that contour to the depth.

    Args:
        patches: N patches of one class of fruit.
        is_round: Whether the fruit is nearly spherical.
        assumed_diameter_mm: If given, distances follow from this length and the apparent size, instead of from depth.
    """
    patch_count = len(patches)
    segmentation = segment_foreground(patches)
    edge_scores = compute_edge_scores(patches, segmentation)
    ellipses = fit_ellipses(patches, edge_scores, segmentation.center_distance_m, is_round=is_round)

    # Semi-axes per meter of distance: a sphere's radius is the sine of its half angle, and the contour is the tangent.
    tangents = ellipses.semi_axes * patches.angular_radius[:, None]
    semi_axes = tangents / np.sqrt(1 + tangents[:, 1:] ** 2)
    # An oval fruit hangs by its stalk, so its axis along the line of sight is a minor one.
    depth_semi_axis = ((semi_axes[:, 0] + semi_axes[:, 1]) / 2 if is_round else semi_axes[:, 1]).astype(np.float32)

    surface_height = _compute_surface_height(patches, ellipses)
    silhouette_weights = (surface_height > _MIN_SILHOUETTE_HEIGHT) * _SAMPLE_AREAS
    silhouette_area = silhouette_weights.sum(1) + 1e-9
    depth_m = patches.depth_m.reshape(patch_count, -1)
    has_depth = (surface_height > np.sqrt(1 - patches.reliable_depth_radius[:, None] ** 2)) & (depth_m > 0)
    center_votes_m = depth_m / (1 - depth_semi_axis[:, None] * surface_height)
    fit = _fit_distance(center_votes_m, has_depth, depth_semi_axis, segmentation)

    distance_m, skip_reason = fit.distance_m, _validate_depth(fit, has_depth, silhouette_area, segmentation)
    if assumed_diameter_mm:
        distance_m, skip_reason[:] = assumed_diameter_mm / 2000 / semi_axes[:, 0], ""
    skip_reason[(ellipses.support < _MIN_CONTOUR_SUPPORT) & (skip_reason != "no_depth")] = "no_outline"
    truncated_area = np.vecdot(silhouette_weights, ~patches.in_frame.reshape(patch_count, -1))
    skip_reason[(truncated_area > _MAX_TRUNCATION * silhouette_area) & (skip_reason == "")] = "at_edge"

    visible_area = np.vecdot(silhouette_weights, _find_visible_samples(patches, segmentation))
    continuous_weight = np.vecdot(fit.inlier_weights, segmentation.is_depth_continuous.reshape(patch_count, -1))
    center_rays, cos, sin = _compute_center_rays(patches, ellipses), np.cos(ellipses.angle), np.sin(ellipses.angle)
    axes = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1) @ patches.rotation[:, :2]  # (N, 2, 3): major, minor
    return Ellipsoids(
        position_m=center_rays * distance_m[:, None],
        size_mm=2000 * semi_axes * distance_m[:, None],
        major_axis=axes[:, 0],
        outline_rays=center_rays[:, None] + _UNIT_CIRCLE_XY @ (axes * tangents[..., None]),
        occlusion_ratio=(1 - visible_area / silhouette_area).clip(0, 1),
        is_depth_distinct=continuous_weight < fit.total_inlier_weight / 2,
        inlier_fraction=fit.inlier_fraction,
        skip_reason=skip_reason,
    )


def _compute_surface_height(patches: PolarPatches, ellipses: Ellipses) -> FloatArray:
    """Return the ellipsoid's height (N, S) above the contour's plane: 1 at its center, and 0 outside the contour."""
    box_to_circle = ellipses.compute_unit_circle_transform().astype(np.float32)
    box_to_circle[:, :, :2] *= patches.box_half_size_xy[:, None]
    squared_x, squared_y = np.square(np.ascontiguousarray(box_to_circle.transpose(1, 0, 2)) @ SAMPLE_GRID)
    return np.sqrt(np.maximum(1 - squared_x - squared_y, 0))


def _fit_distance(
    center_votes_m: FloatArray, has_depth: NDArray[np.bool_], depth_semi_axis: FloatArray, segmentation: Segmentation
) -> _DistanceFit:
    """Refine the segmentation's distance by iteratively reweighted averaging of `center_votes_m` (N, S)."""
    distance_m = segmentation.center_distance_m
    sample_weights = np.square(segmentation.color_likelihood.reshape(has_depth.shape)) * _SAMPLE_AREAS * has_depth
    for half_width_radii in _INLIER_HALF_WIDTHS_RADII:
        noise_m = _INLIER_NOISE_FACTOR * estimate_depth_noise_m(distance_m)
        half_width_m = half_width_radii * depth_semi_axis * distance_m + noise_m
        residuals = (center_votes_m - distance_m[:, None]) / half_width_m[:, None]
        inlier_weights = sample_weights * np.maximum(1 - residuals * residuals, 0)
        total_inlier_weight = inlier_weights.sum(1) + 1e-9
        distance_m = distance_m + half_width_m * np.vecdot(inlier_weights, residuals) / total_inlier_weight
    inlier_fraction = total_inlier_weight / (sample_weights.sum(1) + 1e-6)
    return _DistanceFit(distance_m, sample_weights, residuals, inlier_weights, total_inlier_weight, inlier_fraction)


def _validate_depth(
    fit: _DistanceFit, has_depth: NDArray[np.bool_], silhouette_area: FloatArray, segmentation: Segmentation
) -> NDArray[np.object_]:
    """Return each fit's skip reason: "no_depth", "unclear_depth" or ""."""
    skip_reason = np.full(len(has_depth), "", object)
    skip_reason[_is_fit_on_occluder(fit, segmentation)] = "unclear_depth"
    has_few_inliers = fit.total_inlier_weight < _MIN_DEPTH_COVERAGE * silhouette_area / 2
    skip_reason[has_few_inliers | (fit.inlier_fraction < _MIN_INLIER_FRACTION)] = "unclear_depth"
    skip_reason[np.vecdot(has_depth, _SAMPLE_AREAS) < _MIN_DEPTH_COVERAGE * silhouette_area] = "no_depth"
    return skip_reason


def _is_fit_on_occluder(fit: _DistanceFit, segmentation: Segmentation) -> NDArray[np.bool_]:
    """Fruit is opaque, so fruit-colored samples far behind the fitted surface mean that the surface is a leaf."""
    color_likelihood = segmentation.color_likelihood.reshape(fit.residuals.shape)
    is_behind = (fit.residuals > _MIN_BEHIND_RESIDUAL) & _IS_PERIPHERAL
    continuity_weights = 1 - _CONTINUITY_PENALTY * segmentation.is_depth_continuous.reshape(fit.residuals.shape)
    behind_weights = fit.sample_weights * is_behind * continuity_weights
    total_behind_weight = behind_weights.sum(1) + 1e-9
    behind_likelihood = np.vecdot(behind_weights, color_likelihood) / total_behind_weight
    inlier_likelihood = np.vecdot(fit.inlier_weights, color_likelihood) / fit.total_inlier_weight
    max_ratio = _MAX_BEHIND_RATIO - _BEHIND_RATIO_SLOPE * (behind_likelihood - inlier_likelihood)
    return np.asarray(total_behind_weight > np.maximum(max_ratio, _MIN_BEHIND_RATIO) * fit.total_inlier_weight)


def _find_visible_samples(patches: PolarPatches, segmentation: Segmentation) -> NDArray[np.bool_]:
    """Mark the samples (N, S) that are inside the image, not occluded, and of the fruit's color."""
    is_unoccluded = patches.in_frame & (segmentation.occlusion_probability < 1)
    return (is_unoccluded & (segmentation.color_likelihood > _MIN_VISIBLE_LIKELIHOOD)).reshape(len(patches), -1)


def _compute_center_rays(patches: PolarPatches, ellipses: Ellipses) -> FloatArray:
    """Return the camera-frame ray (N, 3) through each ellipse's center, with unit depth in its virtual camera."""
    offset_xy = ellipses.center_xy * patches.angular_radius[:, None]
    return patches.rotation[:, 2] + (offset_xy[:, None] @ patches.rotation[:, :2])[:, 0]

"""Ellipse fitting: the best-scoring hypothesis, refined by regularized conic least squares on nearby edge points.

Where occlusion leaves a contour ambiguous, a size prior from the frame's best-scoring fruit resolves it.
"""

import statistics
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.picking.measurement.edge_scores import EdgeScores
from drupe.picking.measurement.ellipse_hypotheses import (
    HYPOTHESIS_RADII,
    SHAPES_PER_RADIUS,
    create_hypotheses,
    score_hypotheses,
)
from drupe.picking.measurement.polar_sampling import (
    BIN_DIRECTIONS_XY,
    NUM_ANGULAR_BINS,
    NUM_RADIAL_BINS,
    RADIAL_BIN_WIDTH,
    SAMPLE_RADII,
    PolarPatches,
)

MIN_FRUIT_FOR_STATISTICS = 5  # a frame with fewer fruit has no meaningful median size

_SIZE_PRIOR_FRACTION = 0.4  # the best-scoring fraction of the fruit defines the size prior
_MIN_LOG_SIZE_STD = 0.1  # of log(diameter), among the fruit of one tree
_MAD_TO_STD = 1.5
_SIZE_PRIOR_RANGE = 0.55, 1.5  # patch units; a box that rules out the median size has no size prior
_MAX_SQUARED_SIZE_Z_SCORE = 6
_OVERSIZE_COST_FACTOR = 3  # a contour above the median size often encloses a touching fruit or leaf
_SIZE_PRIOR_WEIGHT = 0.015  # against a hypothesis's mean vote, which is at most 1

# Least-squares weights, relative to one angular bin with a clear edge.
_SIZE_REGULARIZATION = 0.5
_ROUND_REGULARIZATION = 2.0
_OVAL_REGULARIZATION = 0.15
_PREVIOUS_CONTOUR_WEIGHT = 0.02  # keeps the system well conditioned where angular bins have no edge

_SEARCH_HALF_WIDTHS_BINS = 3, 2.3  # radial bins on each side of the contour, in each iteration
_SEARCH_OFFSETS_BINS = np.arange(-2, 4, dtype=np.float32)[:, None]
_MIN_REFERENCE_EDGE_WEIGHT = 0.03
_MAX_EDGE_WEIGHT = 1.5
_SUPPORT_GAIN = 3  # an angular bin counts fully toward the support from an edge weight of 1/3
_MAX_ELONGATION = 0.7  # an aspect ratio of 2.4


class Conics(NamedTuple):
    """The coefficients, each (N, 1), of conics in patch units:

    x² + y² = linear_x x + linear_y y + constant + axial (x² - y²) + diagonal 2xy
    """

    linear_x: FloatArray
    linear_y: FloatArray
    constant: FloatArray
    axial: FloatArray
    diagonal: FloatArray


class _SizePrior(NamedTuple):
    radius: FloatArray  # (N,): the frame's median fruit radius, in each patch's units
    weight: FloatArray  # (N,): from 0 to 1


@dataclass(frozen=True)
class Ellipses:
    """One ellipse for each of N patches, in patch units.

    Attributes:
        center_xy: (N, 2).
        semi_axes: (N, 2). Major, then minor.
        angle: (N,). Of the major axis, in radians from +x (right) toward +y (down).
        support: (N,). The fraction of the contour that lies on an observed edge.
    """

    center_xy: FloatArray
    semi_axes: FloatArray
    angle: FloatArray
    support: FloatArray

    @classmethod
    def from_conics(cls, conics: Conics, support: FloatArray) -> Self:
        """Convert coefficients to geometric parameters, clamping conics that are not proper ellipses."""
        linear_x, linear_y, constant, axial, diagonal = conics
        elongation = np.minimum(np.hypot(axial, diagonal), _MAX_ELONGATION)
        center_xy = np.hstack(
            [(1 + axial) * linear_x + diagonal * linear_y, diagonal * linear_x + (1 - axial) * linear_y]
        )
        center_xy /= 2 * (1 - elongation**2)
        centered_constant = np.maximum(constant + (center_xy[:, :1] * linear_x + center_xy[:, 1:] * linear_y) / 2, 0.05)
        semi_axes = np.sqrt(centered_constant / (1 + elongation * (-1, 1)))
        return cls(center_xy, semi_axes, np.arctan2(diagonal, axial)[:, 0] / 2, support)

    def compute_unit_circle_transform(self) -> FloatArray:
        """Return the affine transforms (N, 2, 3) that map each ellipse to the unit circle."""
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        linear = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1) / self.semi_axes[..., None]
        return np.concatenate([linear, -linear @ self.center_xy[..., None]], 2)


def fit_ellipses(
    patches: PolarPatches, edge_scores: EdgeScores, center_distance_m: FloatArray, *, is_round: bool
) -> Ellipses:
    """Fit an ellipse to the contour in each patch.

    Args:
        patches: N patches of one class of fruit.
        edge_scores: Their edge scores.
        center_distance_m: (N,) approximate distances, for the size prior; 0 where unknown.
        is_round: Whether the fruit is nearly spherical, which penalizes elongation more.
    """
    scores = score_hypotheses(patches, edge_scores, is_round=is_round)
    best_shape, radius_scores = scores.argmax(1), scores.max(1)  # each (radii, N)
    size_prior = _estimate_size_prior(radius_scores, patches.angular_radius * center_distance_m)
    size_z_score = np.log(HYPOTHESIS_RADII[:, None] / size_prior.radius) / _MIN_LOG_SIZE_STD
    size_cost = np.minimum(np.square(size_z_score), _MAX_SQUARED_SIZE_Z_SCORE)
    size_cost[size_z_score > 0] *= _OVERSIZE_COST_FACTOR
    radius_index = (radius_scores - _SIZE_PRIOR_WEIGHT * size_prior.weight * size_cost).argmax(0)
    hypothesis_index = radius_index * SHAPES_PER_RADIUS + best_shape[radius_index, np.arange(len(patches))]

    contour_radii = create_hypotheses().contour_radii[hypothesis_index]
    conics, edge_weights = _refine_contours(patches, edge_scores, contour_radii, size_prior, is_round)
    return Ellipses.from_conics(conics, support=np.minimum(edge_weights * _SUPPORT_GAIN, 1).sum(1) / NUM_ANGULAR_BINS)


def _estimate_size_prior(radius_scores: FloatArray, patch_unit_m: FloatArray) -> _SizePrior:
    """Take the median metric radius of the best-scoring fruit. Its weight falls as their sizes vary more."""
    with_depth = np.flatnonzero(patch_unit_m > 0)
    if len(with_depth) < MIN_FRUIT_FOR_STATISTICS:
        return _SizePrior(np.ones(len(patch_unit_m)), np.zeros(len(patch_unit_m)))
    reference_count = max(MIN_FRUIT_FOR_STATISTICS, int(len(with_depth) * _SIZE_PRIOR_FRACTION))
    references = with_depth[np.argsort(-radius_scores.max(0)[with_depth])[:reference_count]]
    log_radii = np.log(HYPOTHESIS_RADII[radius_scores[:, references].argmax(0)] * patch_unit_m[references]).tolist()
    median = statistics.median(log_radii)
    std = max(_MIN_LOG_SIZE_STD, _MAD_TO_STD * statistics.median(abs(log_radius - median) for log_radius in log_radii))
    radius = np.exp(median) / np.maximum(patch_unit_m, 1e-9)
    is_applicable = (radius > _SIZE_PRIOR_RANGE[0]) & (radius < _SIZE_PRIOR_RANGE[1])
    return _SizePrior(radius.clip(0.3, 3), is_applicable * (_MIN_LOG_SIZE_STD / std) ** 2)


def _refine_contours(
    patches: PolarPatches, edge_scores: EdgeScores, contour_radii: FloatArray, size_prior: _SizePrior, is_round: bool
) -> tuple[Conics, FloatArray]:
    """Alternate between locating edge points near `contour_radii` (N, A) and fitting conics to them.

    The weighted linear system has A + 3 equations: the conic equation at each angular bin's edge point, then
    `diagonal = 0`, `axial = 0`, and one that pulls the radius toward the size prior.

    Returns:
        The conics, and the weight (N, A) of each edge point in the last iteration.
    """
    edge_equations = slice(NUM_ANGULAR_BINS)
    diagonal_equation, axial_equation, size_equation = -3, -2, -1
    # Axis 1 holds the multipliers of the five coefficients, in the order of `Conics`, and then the left-hand side.
    system = np.zeros((len(patches), 6, NUM_ANGULAR_BINS + 3))
    system[:, 2, edge_equations] = system[:, 2, size_equation] = 1
    system[:, 3, axial_equation] = system[:, 4, diagonal_equation] = 1
    weights = np.empty((len(patches), 1, NUM_ANGULAR_BINS + 3))
    weights[:, 0, diagonal_equation:size_equation] = _ROUND_REGULARIZATION if is_round else _OVAL_REGULARIZATION
    weights[:, 0, size_equation] = _SIZE_REGULARIZATION * size_prior.weight

    # The conic's terms in patch units, each (N, A), at a radius of one box unit along each angular bin.
    x, y = (patches.box_half_size_xy[..., None] * BIN_DIRECTIONS_XY).transpose(1, 0, 2)
    axial_term, diagonal_term, squared_norm = x * x - y * y, 2 * x * y, x * x + y * y
    linear_terms, quadratic_terms = np.stack([x, y], 1), np.stack([axial_term, diagonal_term, squared_norm], 1)

    for half_width_bins in _SEARCH_HALF_WIDTHS_BINS:
        edge_radii, edge_weights = _locate_edge_points(edge_scores, contour_radii, half_width_bins)
        weights[:, 0, edge_equations] = edge_weights + _PREVIOUS_CONTOUR_WEIGHT
        system[:, :2, edge_equations] = linear_terms * edge_radii[:, None]
        system[:, 3:, edge_equations] = quadratic_terms * np.square(edge_radii)[:, None]
        # A circle has radius² = constant + |center|². Linearize that about twice the mean of the edge points,
        # which approximates the center because the points are at equal angles about the origin.
        system[:, :2, size_equation] = center_xy = system[:, :2, edge_equations].sum(2) * (2 / NUM_ANGULAR_BINS)
        system[:, 5, size_equation] = size_prior.radius**2 + np.vecdot(center_xy, center_xy)
        conics = _solve_weighted_least_squares(system, weights)

        # Intersect each angular bin's ray with the new conic: quadratic t² = linear t + constant.
        quadratic = np.maximum(squared_norm - conics.axial * axial_term - conics.diagonal * diagonal_term, 0.1)
        linear = conics.linear_x * x + conics.linear_y * y
        discriminant = linear * linear + 4 * quadratic * np.maximum(conics.constant, 0.01)
        contour_radii = (linear + np.sqrt(discriminant)) / (2 * quadratic)
    return conics, edge_weights


def _solve_weighted_least_squares(system: FloatArray, weights: FloatArray) -> Conics:
    """Solve the normal equations of the transposed augmented matrices `system` (N, 6, equations)."""
    normal_equations = (system[:, :5] * weights) @ system.transpose(0, 2, 1)
    return Conics(*np.linalg.solve(normal_equations[..., :5], normal_equations[..., 5:]).transpose(1, 0, 2))


def _locate_edge_points(
    edge_scores: EdgeScores, contour_radii: FloatArray, half_width_bins: float
) -> tuple[FloatArray, FloatArray]:
    """Return the sub-bin radius (N, A) of the edge near `contour_radii` in each angular bin, and its weight (N, A).

    The edge is at the centroid of the sharpness under an Epanechnikov kernel. A weak edge stays near the contour.
    """
    position_bins = (contour_radii / RADIAL_BIN_WIDTH - 0.5).astype(np.float32)
    anchor_bin = np.floor(position_bins).clip(2, NUM_RADIAL_BINS - 4)  # keeps the window inside the patch
    ray_starts = np.arange(len(contour_radii))[:, None] * SAMPLE_RADII.size + np.arange(NUM_ANGULAR_BINS)
    anchor_indices = ray_starts + anchor_bin.astype(np.intp) * NUM_ANGULAR_BINS
    window_indices = anchor_indices.ravel() + _SEARCH_OFFSETS_BINS.astype(np.intp) * NUM_ANGULAR_BINS  # (6, N * A)
    offsets_bins = (anchor_bin - position_bins).ravel() + _SEARCH_OFFSETS_BINS
    kernel = np.maximum(1 - np.square(offsets_bins / half_width_bins), 0)

    weights = (edge_scores.strength.take(window_indices) * kernel).max(0) ** 2
    # Normalize by the upper quartile of all patches, because haze weakens all edges alike.
    quartile_index = -len(weights) // 4
    upper_quartile = float(np.partition(weights, quartile_index)[quartile_index])
    weights = np.minimum(weights / max(upper_quartile, _MIN_REFERENCE_EDGE_WEIGHT), _MAX_EDGE_WEIGHT)

    sharpness = edge_scores.sharpness.take(window_indices) * kernel
    centroid_bins = (sharpness * offsets_bins).sum(0) / (sharpness.sum(0) + 1e-12)
    shift_bins = centroid_bins * weights / (weights + _PREVIOUS_CONTOUR_WEIGHT)
    shape = contour_radii.shape
    return contour_radii + RADIAL_BIN_WIDTH * shift_bins.reshape(shape), weights.reshape(shape)

"""A fixed set of ellipse hypotheses, scored against the edge votes as in a Hough transform.

A hypothesis with center (x0, y0), geometric mean radius r, and elongations e (axial) and d (diagonal) is the curve

    (1 - e) u² + (1 + e) v² - 2 d u v = r² sqrt(1 - e² - d²),    where (u, v) = (x - x0, y - y0), in box units.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from drupe.boxes.detections import FloatArray, IndexArray
from drupe.picking.measurement.edge_scores import EdgeScores
from drupe.picking.measurement.polar_sampling import (
    BIN_DIRECTIONS_XY,
    NUM_ANGULAR_BINS,
    NUM_RADIAL_BINS,
    RADIAL_BIN_WIDTH,
    PolarPatches,
)

HYPOTHESIS_RADII = np.arange(0.58, 1.3, 0.07)  # box units
SHAPES_PER_RADIUS = 80

_CENTER_OFFSETS = np.arange(-4, 5) * 0.08  # box units, on each axis
_ELONGATIONS = -0.3, -0.15, 0.15, 0.3

# The box prior. An ellipse may extend beyond its box, where it is occluded, or fall short of a loose one.
_OVERSHOOT_STD, _MAX_OVERSHOOT_COST = 0.15, 3
_MIN_EXTENT, _UNDERSHOOT_STD = 0.72, 0.1
_CENTER_OFFSET_COST = 10  # per squared box unit
_SELECTION_ELONGATION_COST = 20  # applies only to the selection of the shapes at each radius

# Weights against a hypothesis's mean vote, which is at most 1.
_BOX_PRIOR_WEIGHT = 0.015
_ROUND_ELONGATION_WEIGHT = 1.0
_OVAL_ELONGATION_WEIGHT = 0.15

_VOTE_SCALE = 127  # votes are summed as int16


class EllipseHypotheses(NamedTuple):
    """H hypotheses, ordered by radius and then by shape.

    Attributes:
        contour_radii: (H, A). Where the contour crosses each angular bin, in box units.
        sample_indices: (A, H). The flat index of the sample at that crossing.
        cost_terms: (H, 3). The cost under the box prior, the squared elongation e² + d², and the axial elongation e.
    """

    contour_radii: FloatArray
    sample_indices: IndexArray
    cost_terms: FloatArray


@cache
def create_hypotheses() -> EllipseHypotheses:
    """Return, for each of `HYPOTHESIS_RADII`, the `SHAPES_PER_RADIUS` ellipses that best explain a detector's box."""
    elongations = [(0, 0), *product(_ELONGATIONS, [0]), *product([0], _ELONGATIONS)]
    grid = product(_CENTER_OFFSETS, _CENTER_OFFSETS, elongations)
    center_x, center_y, axial, diagonal = np.array([(x, y, *elongation) for x, y, elongation in grid]).T
    radius = HYPOTHESIS_RADII[:, None]
    sqrt_determinant, squared_elongation = np.sqrt(1 - axial**2 - diagonal**2), axial**2 + diagonal**2

    half_width = radius * np.sqrt((1 + axial) / sqrt_determinant)
    half_height = radius * np.sqrt((1 - axial) / sqrt_determinant)
    box_cost = _compute_box_cost(center_x, center_y, half_width, half_height)  # (radii, grid)
    ranking = np.argsort(box_cost + _SELECTION_ELONGATION_COST * squared_elongation, kind="stable")
    selected = ranking[:, :SHAPES_PER_RADIUS]
    center_x, center_y, axial, diagonal, sqrt_determinant, squared_elongation = (
        parameter[selected].reshape(-1, 1)
        for parameter in (center_x, center_y, axial, diagonal, sqrt_determinant, squared_elongation)
    )

    contour_level = radius.repeat(SHAPES_PER_RADIUS, 0) ** 2 * sqrt_determinant
    contour_radii = _intersect_angular_bins(center_x, center_y, axial, diagonal, contour_level)
    radial_bins = (contour_radii / RADIAL_BIN_WIDTH).astype(np.intp).clip(0, NUM_RADIAL_BINS - 1)
    sample_indices = radial_bins * NUM_ANGULAR_BINS + np.arange(NUM_ANGULAR_BINS)
    cost_terms = np.hstack([np.take_along_axis(box_cost, selected, 1).reshape(-1, 1), squared_elongation, axial])
    return EllipseHypotheses(contour_radii, sample_indices.T.copy(), cost_terms.astype(np.float32))


def score_hypotheses(patches: PolarPatches, edge_scores: EdgeScores, *, is_round: bool) -> FloatArray:
    """Return each hypothesis's mean edge vote less its prior costs, shaped (radii, `SHAPES_PER_RADIUS`, N)."""
    patch_count, hypotheses = len(patches), create_hypotheses()
    votes = (edge_scores.votes.reshape(patch_count, -1).T * _VOTE_SCALE).astype(np.int16, order="C")
    scores = votes.take(hypotheses.sample_indices, 0).sum(0, np.int16) * np.float32(1 / _VOTE_SCALE / NUM_ANGULAR_BINS)

    # Hypotheses are in box units, so the box's elongation b adds to theirs: the cost is (e + b)² + d², expanded.
    box_elongation = 2 * np.log(patches.box_half_size_xy[:, 0])
    elongation_weight = _ROUND_ELONGATION_WEIGHT if is_round else _OVAL_ELONGATION_WEIGHT
    cost_weights = np.array(
        [
            np.full(patch_count, _BOX_PRIOR_WEIGHT),
            np.full(patch_count, elongation_weight),
            2 * elongation_weight * box_elongation,
        ],
        np.float32,
    )
    scores -= hypotheses.cost_terms @ cost_weights + (elongation_weight * box_elongation**2).astype(np.float32)
    return scores.reshape(len(HYPOTHESIS_RADII), SHAPES_PER_RADIUS, patch_count)


def _compute_box_cost(
    center_x: FloatArray, center_y: FloatArray, half_width: FloatArray, half_height: FloatArray
) -> FloatArray:
    """Return how poorly each ellipse's bounding box matches the detector's box, which spans -1 to 1."""
    extents = np.array([half_width + center_x, half_width - center_x, half_height + center_y, half_height - center_y])
    overshoot_cost = np.minimum((np.maximum(extents - 1, 0) / _OVERSHOOT_STD) ** 2, _MAX_OVERSHOOT_COST)
    undershoot_cost = (np.maximum(_MIN_EXTENT - extents, 0) / _UNDERSHOOT_STD) ** 2
    return (overshoot_cost + undershoot_cost).sum(0) + _CENTER_OFFSET_COST * (center_x * center_x + center_y * center_y)


def _intersect_angular_bins(
    center_x: FloatArray, center_y: FloatArray, axial: FloatArray, diagonal: FloatArray, contour_level: FloatArray
) -> FloatArray:
    """Return the radius t (H, A) at which each angular bin's ray leaves each ellipse: a t² - 2 b t = c."""

    def apply_bilinear_form(x1: FloatArray, y1: FloatArray, x2: FloatArray, y2: FloatArray) -> FloatArray:
        return (1 - axial) * x1 * x2 + (1 + axial) * y1 * y2 - diagonal * (x1 * y2 + y1 * x2)

    cos, sin = BIN_DIRECTIONS_XY
    quadratic = apply_bilinear_form(cos, sin, cos, sin)
    linear = apply_bilinear_form(cos, sin, center_x, center_y)
    constant = contour_level - apply_bilinear_form(center_x, center_y, center_x, center_y)
    return (linear + np.sqrt((linear**2 + quadratic * constant).clip(0))) / quadratic

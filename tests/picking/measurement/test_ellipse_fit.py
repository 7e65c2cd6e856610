import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from picking.scenes import PINHOLE

from drupe.picking.measurement.edge_scores import EdgeScores
from drupe.picking.measurement.ellipse_fit import Conics, Ellipses, fit_ellipses
from drupe.picking.measurement.polar_sampling import (
    BIN_DIRECTIONS_XY,
    RADIAL_BIN_WIDTH,
    SAMPLE_GRID,
    SAMPLE_RADII,
    sample_polar_patches,
)

CENTER_OFFSETS = st.floats(-0.1, 0.1)
ANGLES = st.floats(-1.5, 1.5)


def create_patches(count):
    """Square boxes on the optical axis, whose box units equal their patch units."""
    boxes = np.tile(np.float32([140, 100, 180, 140]), (count, 1))
    return sample_polar_patches(boxes, np.zeros((240, 320, 3), np.uint8), None, 1, PINHOLE)


def create_axes(semi_axes, angle):
    """The ellipse's semi-axes as the rows of a matrix."""
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * np.reshape(semi_axes, (2, 1))


def create_ridge(center_xy=(0, 0), semi_axes=(1, 1), angle=0.0):
    """An (R, A) Gaussian ridge along an ellipse, with a standard deviation of about one radial bin."""
    normalized_radius = np.linalg.norm(
        (SAMPLE_GRID[:2].T - center_xy) @ np.linalg.inv(create_axes(semi_axes, angle)), axis=1
    )
    return np.exp(-0.5 * ((normalized_radius - 1) / RADIAL_BIN_WIDTH) ** 2).reshape(SAMPLE_RADII.shape)


def fit_ridges(ridges, *, is_round, distance_m=0.0):
    strength = np.array(ridges, np.float32)
    scores = EdgeScores(strength=strength, sharpness=strength**4, votes=strength)
    return fit_ellipses(create_patches(len(ridges)), scores, np.full(len(ridges), distance_m), is_round=is_round)


@given(x=CENTER_OFFSETS, y=CENTER_OFFSETS, minor=st.floats(0.4, 1), aspect_ratio=st.floats(1.05, 2), angle=ANGLES)
def test_from_conics_recovers_the_ellipse_through_five_points(x, y, minor, aspect_ratio, angle):
    semi_axes, phases = (minor * aspect_ratio, minor), np.arange(5) * 2 * np.pi / 5
    unit_circle = np.array([np.cos(phases), np.sin(phases)])
    u, v = (unit_circle.T @ create_axes(semi_axes, angle) + (x, y)).T
    coefficients = np.linalg.solve(np.column_stack([u, v, np.ones(5), u * u - v * v, 2 * u * v]), u * u + v * v)
    ellipses = Ellipses.from_conics(Conics(*coefficients.reshape(5, 1, 1)), support=np.ones(1))
    assert ellipses.center_xy[0] == pytest.approx((x, y), abs=1e-9)
    assert ellipses.semi_axes[0] == pytest.approx(semi_axes)
    assert ellipses.angle[0] == pytest.approx(angle, abs=1e-9)
    assert ellipses.compute_unit_circle_transform()[0] @ [u, v, np.ones(5)] == pytest.approx(unit_circle, abs=1e-9)


@given(x=CENTER_OFFSETS, y=CENTER_OFFSETS, radius=st.floats(0.75, 1), aspect_ratio=st.floats(1.15, 1.35), angle=ANGLES)
def test_fit_ellipses_recovers_an_ellipse_within_half_a_radial_bin(x, y, radius, aspect_ratio, angle):
    semi_axes = radius * aspect_ratio**0.5, radius / aspect_ratio**0.5
    ellipses = fit_ridges([create_ridge((x, y), semi_axes, angle)], is_round=False)
    assert ellipses.center_xy[0] == pytest.approx((x, y), abs=RADIAL_BIN_WIDTH / 2)
    assert ellipses.semi_axes[0] == pytest.approx(semi_axes, abs=RADIAL_BIN_WIDTH / 2)
    assert abs(np.sin(ellipses.angle[0] - angle)) < 0.1
    assert ellipses.support[0] > 0.95


def test_fit_ellipses_completes_a_circle_from_half_its_contour():
    ellipses = fit_ridges([create_ridge((0.1, 0), (0.9, 0.9)) * (BIN_DIRECTIONS_XY[0] < 0)], is_round=True)
    assert ellipses.center_xy[0] == pytest.approx((0.1, 0), abs=RADIAL_BIN_WIDTH / 2)
    assert ellipses.semi_axes[0] == pytest.approx((0.9, 0.9), abs=RADIAL_BIN_WIDTH / 2)
    assert ellipses.support[0] == pytest.approx(0.5)


def test_size_prior_resolves_an_ambiguous_contour():
    inner, outer = create_ridge(semi_axes=(0.72, 0.72)), create_ridge()
    ridges = [0.5 * inner + 0.55 * outer, *[inner] * 5]
    assert fit_ridges(ridges, is_round=True).semi_axes[0] == pytest.approx((1, 1), abs=0.02)
    assert fit_ridges(ridges, is_round=True, distance_m=1).semi_axes[0] == pytest.approx((0.72, 0.72), abs=0.02)


def test_fit_ellipses_without_edges_is_finite_and_has_no_support():
    ellipses = fit_ridges([np.zeros(SAMPLE_RADII.shape)], is_round=False)
    assert np.isfinite(ellipses.semi_axes).all()
    assert ellipses.support.tolist() == [0]

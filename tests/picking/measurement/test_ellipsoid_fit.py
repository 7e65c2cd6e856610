import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from picking.scenes import FOLIAGE_RGB, PINHOLE, add_occluder, render_ellipsoid

from drupe.picking.measurement.ellipsoid_fit import fit_ellipsoids

PIXEL_M = 0.5 / PINHOLE.fx  # one pixel at 0.5 m, the tolerance of these tests


@settings(max_examples=20)
@given(x=st.floats(-0.17, 0.17), y=st.floats(-0.11, 0.11), radius_m=st.floats(0.02, 0.05), box_scale=st.floats(1, 1.3))
def test_fit_ellipsoids_recovers_a_sphere_anywhere_in_the_frame(x, y, radius_m, box_scale):
    ellipsoids = fit_ellipsoids(render_ellipsoid((x, y, 0.5), radius_m).sample_patches(box_scale), is_round=True)
    assert ellipsoids.skip_reason.tolist() == [""]
    assert ellipsoids.position_m[0] == pytest.approx((x, y, 0.5), abs=PIXEL_M)
    assert ellipsoids.size_mm[0] == pytest.approx(2000 * radius_m, abs=1000 * PIXEL_M)
    assert ellipsoids.occlusion_ratio[0] < 0.02
    assert ellipsoids.is_depth_distinct[0]


@pytest.mark.parametrize("roll", [0, 0.4, np.pi / 4, np.pi / 2])
def test_fit_ellipsoids_recovers_a_prolate_spheroid(roll):
    patches = render_ellipsoid(semi_axes_m=(0.052, 0.038, 0.038), roll=roll).sample_patches()
    ellipsoids = fit_ellipsoids(patches, is_round=False)
    assert ellipsoids.position_m[0] == pytest.approx((0, 0, 0.5), abs=PIXEL_M)
    assert ellipsoids.size_mm[0] == pytest.approx((104, 76), abs=1000 * PIXEL_M)


@pytest.mark.parametrize("chord_offset_px", [0, 12])
def test_occlusion_ratio_is_the_area_of_the_covered_circular_segment(chord_offset_px):
    ellipsoids = fit_ellipsoids(add_occluder(render_ellipsoid(), 160 + chord_offset_px).sample_patches(), is_round=True)
    central_angle = 2 * np.arccos(chord_offset_px * PIXEL_M / 0.04)
    assert ellipsoids.occlusion_ratio[0] == pytest.approx((central_angle - np.sin(central_angle)) / 2 / np.pi, abs=0.04)
    assert ellipsoids.position_m[0] == pytest.approx((0, 0, 0.5), abs=PIXEL_M)


def test_assumed_diameter_scales_the_distance():
    image = render_ellipsoid()
    image.depth_m[:] = 0
    assert fit_ellipsoids(image.sample_patches(), is_round=True).skip_reason.tolist() == ["no_depth"]
    ellipsoids = fit_ellipsoids(image.sample_patches(), is_round=True, assumed_diameter_mm=160)
    assert ellipsoids.skip_reason.tolist() == [""]
    assert ellipsoids.position_m[0] == pytest.approx((0, 0, 1), abs=0.02)
    assert ellipsoids.size_mm[0, 0] == pytest.approx(160)


def test_random_depth_is_unclear():
    image = render_ellipsoid()
    image.depth_m[:] = np.random.default_rng(0).uniform(0.3, 0.8, image.mask.shape)
    assert fit_ellipsoids(image.sample_patches(), is_round=True).skip_reason.tolist() == ["unclear_depth"]


def test_flat_uniform_surface_has_no_outline():
    image = render_ellipsoid(fruit_rgb=FOLIAGE_RGB)
    image.depth_m[:] = 0.5
    ellipsoids = fit_ellipsoids(image.sample_patches(), is_round=True)
    assert ellipsoids.skip_reason.tolist() == ["no_outline"]
    assert not ellipsoids.is_depth_distinct[0]

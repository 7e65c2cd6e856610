import numpy as np
import pytest
from picking.scenes import FOLIAGE_RGB, FRUIT_RGB, add_occluder, render_ellipsoid

from drupe.picking.measurement.polar_sampling import SAMPLE_GRID, SAMPLE_RADII
from drupe.picking.measurement.segmentation import segment_foreground

IS_INSIDE, IS_OUTSIDE = SAMPLE_RADII < 0.85, SAMPLE_RADII > 1.1
SAMPLE_X = SAMPLE_GRID[0].reshape(SAMPLE_RADII.shape)


def compute_mean_vote_m(distance_m=0.5, radius_m=0.04):
    """The area-weighted mean distance that a sphere's surface implies under a prior of 0.9 times its radius."""
    squared_tangent_length = distance_m**2 - radius_m**2
    angular_radius, box_radii = radius_m / squared_tangent_length**0.5, np.linspace(0, 0.85, 100)
    squared_ray_norm = 1 + (box_radii * angular_radius) ** 2
    depth_m = (distance_m - np.sqrt(distance_m**2 - squared_ray_norm * squared_tangent_length)) / squared_ray_norm
    return np.average(depth_m * (1 + angular_radius * np.sqrt(0.9**2 - box_radii**2)), weights=box_radii)


@pytest.mark.parametrize(
    ("fruit_rgb", "wall_rgb"), [(FRUIT_RGB, FOLIAGE_RGB), (FOLIAGE_RGB, FRUIT_RGB), ((70, 60, 150), (200, 190, 70))]
)
def test_segment_foreground_separates_any_two_colors(fruit_rgb, wall_rgb):
    segmentation = segment_foreground(render_ellipsoid(fruit_rgb=fruit_rgb, wall_rgb=wall_rgb).sample_patches())
    assert segmentation.foreground_probability[0][IS_INSIDE].min() > 0.95
    assert segmentation.foreground_probability[0][IS_OUTSIDE].max() < 0.05
    assert not segmentation.is_depth_continuous[0][IS_INSIDE].any()
    assert segmentation.is_depth_continuous[0][IS_OUTSIDE].all()
    assert segmentation.center_distance_m == pytest.approx([compute_mean_vote_m()], abs=0.002)


def test_segment_foreground_uses_depth_when_colors_are_equal():
    segmentation = segment_foreground(render_ellipsoid(fruit_rgb=FOLIAGE_RGB).sample_patches())
    assert segmentation.color_likelihood == pytest.approx(0.5, abs=1e-4)
    assert segmentation.foreground_probability[0][SAMPLE_RADII < 0.7] == pytest.approx(2 / 3, abs=1e-3)
    assert segmentation.foreground_probability[0][IS_OUTSIDE] == pytest.approx(0.15 / 1.15, abs=1e-3)


def test_segment_foreground_uses_color_when_depth_is_missing():
    image = render_ellipsoid()
    image.depth_m[:] = 0
    segmentation = segment_foreground(image.sample_patches())
    assert segmentation.center_distance_m.tolist() == [0]
    assert not segmentation.occlusion_probability.any()
    assert segmentation.foreground_probability == pytest.approx(segmentation.color_likelihood, abs=1e-6)


@pytest.mark.parametrize("occluder_rgb", [FOLIAGE_RGB, FRUIT_RGB])
def test_segment_foreground_selects_the_layer_behind_an_occluder(occluder_rgb):
    segmentation = segment_foreground(add_occluder(render_ellipsoid(), 160, occluder_rgb).sample_patches())
    assert segmentation.center_distance_m == pytest.approx([compute_mean_vote_m()], abs=0.002)
    assert (segmentation.occlusion_probability[0][SAMPLE_X > 0.1] == 1).all()
    assert (segmentation.occlusion_probability[0][(SAMPLE_X < -0.1) & (SAMPLE_RADII < 0.7)] == 0).all()


def test_segment_foreground_ignores_a_far_layer_that_covers_only_the_center():
    image = render_ellipsoid()
    v, u = np.indices(image.mask.shape)
    image.depth_m[np.hypot(u - 159.5, v - 119.5) < 11] = 0.65
    assert segment_foreground(image.sample_patches()).center_distance_m == pytest.approx(
        [compute_mean_vote_m()], abs=0.002
    )

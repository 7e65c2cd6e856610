import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from picking.scenes import FOLIAGE_RGB, FRUIT_RGB, PINHOLE, render_ellipsoid

from drupe.picking.measurement.polar_sampling import SAMPLE_GRID, SAMPLE_RADII, sample_polar_patches

CENTERED_BOX = np.array([[140, 110, 180, 130]], np.float32)
BLACK_IMAGE = np.zeros((240, 320, 3), np.uint8)


def test_sample_polar_patches_reads_the_pixels_of_the_grid():
    v, u = np.indices((240, 320))
    coordinate_image = np.dstack([u - 100, v, 0 * u]).clip(0, 255).astype(np.uint8)
    patches = sample_polar_patches(CENTERED_BOX, coordinate_image, None, 1, PINHOLE)
    assert patches.rgb[0].ravel() + 100 == pytest.approx(PINHOLE.cx + 20 * SAMPLE_GRID[0], abs=0.6)
    assert patches.rgb[1].ravel() == pytest.approx(PINHOLE.cy + 10 * SAMPLE_GRID[1], abs=0.6)
    assert patches.angular_radius == pytest.approx([np.sqrt(20 * 10) / PINHOLE.fx], rel=0.005)
    assert patches.box_half_size_xy[0] == pytest.approx([2**0.5, 2**-0.5], rel=0.005)
    assert not patches.depth_m.any()


@given(x=st.floats(0, 320), y=st.floats(0, 240), half_size=st.floats(2, 30))
def test_virtual_camera_is_a_rotation_toward_the_box_center(x, y, half_size):
    box = np.array([[x - half_size, y - half_size, x + half_size, y + half_size]])
    (rotation,) = sample_polar_patches(box, BLACK_IMAGE, None, 1, PINHOLE).rotation
    assert rotation @ rotation.T == pytest.approx(np.eye(3), abs=1e-9)
    assert np.linalg.det(rotation) == pytest.approx(1)
    expected_ray = [(x - 0.5 - PINHOLE.cx) / PINHOLE.fx, (y - 0.5 - PINHOLE.cy) / PINHOLE.fy, 1]
    assert rotation[2] / rotation[2, 2] == pytest.approx(expected_ray, abs=1e-9)


def test_off_axis_sphere_is_a_circle_with_depth_along_the_virtual_axis():
    center_m, radius_m = np.array([0.19, 0, 0.5]), 0.04
    patches = render_ellipsoid(center_m, radius_m).sample_patches()
    assert (patches.rgb[0, 0][SAMPLE_RADII < 0.9] == FRUIT_RGB[0]).all()
    assert (patches.rgb[0, 0][SAMPLE_RADII > 1.1] == FOLIAGE_RGB[0]).all()
    assert patches.box_half_size_xy[0] == pytest.approx([1, 1], abs=0.015)
    assert patches.depth_m[0, 0] == pytest.approx(np.linalg.norm(center_m) - radius_m, abs=0.001)


@pytest.mark.parametrize(
    ("raw_depth", "depth_unit_m", "expected_m"),
    [
        (np.uint16(700), 0.001, 0.7),
        (np.uint16(7000), 0.0001, 0.7),
        (np.uint16(65535), 0.0001, 0),
        (np.uint16(31000), 0.001, 0),
        (np.float32("nan"), 1, 0),
        (np.float32(-1), 1, 0),
    ],
)
def test_depth_is_converted_to_meters_with_zero_for_missing_values(raw_depth, depth_unit_m, expected_m):
    patches = sample_polar_patches(CENTERED_BOX, BLACK_IMAGE, np.full((240, 320), raw_depth), depth_unit_m, PINHOLE)
    assert patches.depth_m == pytest.approx(expected_m, abs=1e-6)


def test_in_frame_excludes_samples_beyond_the_border():
    patches = sample_polar_patches(np.array([[-20, 100, 20, 140]], np.float32), BLACK_IMAGE, None, 1, PINHOLE)
    assert (patches.in_frame.ravel() == (SAMPLE_GRID[0] > 0)).all()

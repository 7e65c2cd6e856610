from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from picking.scenes import PINHOLE, render_ellipsoid

import drupe


def locate_fruit(image, class_name, **options):
    detections = drupe.Detections.from_arrays(image.compute_box(), class_names=[class_name])
    (target,) = drupe.locate(lambda color: detections, image.color, image.depth_m, PINHOLE, **options).targets
    return target


@pytest.fixture
def cut_points(monkeypatch):
    """The cut points that the stalk model returns for one bunch: by default, one 30 pixels above the image center."""
    points = [SimpleNamespace(point_xy=(160, 90), direction_xy=(0, -1), confidence=0.8, bunch_id=0)]
    bunches = SimpleNamespace(bunch_id=np.zeros(1, int), cut_points=points)
    monkeypatch.setattr("drupe.picking.stalks.BunchSearch.extract_bunches", lambda search, heat_map: bunches)
    return points


@pytest.mark.parametrize("roll", [-0.6, 0, 0.4])
def test_mango_stalk_end_is_the_top_of_its_major_axis(roll):
    target = locate_fruit(render_ellipsoid(semi_axes_m=(0.035, 0.05, 0.035), roll=roll), "mango")
    expected_axis = np.array([np.sin(roll), -np.cos(roll), 0])
    assert target.axis == pytest.approx(expected_axis, abs=0.05)
    assert target.stalk_end_m == pytest.approx([0, 0, 0.5] + 0.05 * expected_axis, abs=0.004)
    assert (target.stalk_source, target.cut_point_m, target.bunch_id) == ("geometric", None, None)


def test_mango_axis_points_up_in_the_robot_frame():
    inverted_camera = [[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    target = locate_fruit(render_ellipsoid(semi_axes_m=(0.035, 0.05, 0.035)), "mango", transform=inverted_camera)
    assert target.axis == pytest.approx((0, 1, 0), abs=0.05)


@pytest.mark.parametrize("semi_axes_m", [0.04, (0.05, 0.035, 0.035)])
def test_round_or_level_mango_has_no_stalk_end(semi_axes_m):
    target = locate_fruit(render_ellipsoid(semi_axes_m=semi_axes_m), "mango")
    assert (target.axis, target.stalk_end_m, target.stalk_source) == (None, None, None)


def test_outline_matches_the_silhouette():
    image = render_ellipsoid((0.12, -0.08, 0.5), (0.035, 0.05, 0.035), roll=0.5)
    polygon = (16 * (np.array(locate_fruit(image, "mango").outline_xy) - 0.5)).round().astype(np.int32)
    mask = cv2.fillPoly(np.zeros(image.mask.shape, np.uint8), [polygon], 1, shift=4) > 0
    assert (mask & image.mask).sum() / (mask | image.mask).sum() > 0.92


@pytest.mark.parametrize(
    ("stalk_depth_m", "expected_z_m", "expected_confidence"), [(0.33, 0.33, 0.8), (0, 0.3, 0.4), (0.6, 0.3, 0.4)]
)
def test_cut_point_has_the_depth_of_its_stalk_or_else_of_its_bunch(
    cut_points, stalk_depth_m, expected_z_m, expected_confidence
):
    image = render_ellipsoid((0, 0, 0.3), 0.016)
    image.depth_m[60:100, 162:164] = stalk_depth_m  # two pixels wide, and two pixels beside the point
    target = locate_fruit(image, "litchi", transform=np.eye(4) + np.eye(4, k=3))
    assert target.cut_point_m == pytest.approx((0, -0.1 * expected_z_m, expected_z_m), abs=0.002)
    assert target.robot_cut_point_m == pytest.approx(np.add(target.cut_point_m, (1, 0, 0)))
    assert target.stalk_direction == pytest.approx((0, -1, 0))
    assert (target.cut_confidence, target.bunch_id, target.stalk_source) == (expected_confidence, 1, "detected")


def test_cut_point_is_none_without_a_stalk_or_when_disabled(cut_points):
    image = render_ellipsoid((0, 0, 0.3), 0.016)
    assert locate_fruit(image, "litchi", cut_points=False).cut_point_m is None
    cut_points.clear()
    target = locate_fruit(image, "litchi")
    assert (target.bunch_id, target.cut_point_m, target.cut_confidence) == (1, None, None)

import numpy as np
import pytest
from picking.scenes import FRUIT_RGB, PINHOLE, render_ellipsoid

import drupe

CENTER_M, RADIUS_M = np.array([0, 0, 0.5]), 0.04


def locate_sphere(image, depth_m=None, **options):
    detections = drupe.Detections.from_arrays(image.compute_box(), class_names=["apple"])
    depth_m = image.depth_m if depth_m is None else depth_m
    (target,) = drupe.locate(lambda color: detections, image.color, depth_m, PINHOLE, **options).targets
    return target


def compute_min_distance_to_approach_m(depth_m, is_obstacle, approach):
    """Brute force: from every obstacle pixel to the axis of the approach's last 120 mm."""
    v, u = np.nonzero(is_obstacle)
    rays = np.column_stack([(u - PINHOLE.cx) / PINHOLE.fx, (v - PINHOLE.cy) / PINHOLE.fy, np.ones(len(u))])
    offsets_m = rays * depth_m[is_obstacle, None] - CENTER_M
    along_m = -offsets_m @ approach
    return np.linalg.norm(np.cross(offsets_m, approach), axis=1)[(along_m > 0) & (along_m < 0.12)].min(initial=1)


@pytest.mark.parametrize("gap_mm", [0, 15, 60])
def test_clearance_includes_an_undetected_fruit(gap_mm):
    image, neighbor = render_ellipsoid(), render_ellipsoid((2 * RADIUS_M + gap_mm / 1000, 0, 0.5))
    image.color[neighbor.mask] = FRUIT_RGB
    target = locate_sphere(image, np.minimum(image.depth_m, neighbor.depth_m))
    assert target.clearance_mm == pytest.approx(gap_mm, abs=5)


@pytest.mark.parametrize(
    ("wire", "wire_depth_m", "expected_mm"),
    [(np.s_[:, 201:203], 0.5, 29), (np.s_[77:79], 0.5, 29), (np.s_[119:121], 0.42, 40)],
)
def test_clearance_includes_a_wire_of_two_pixels(wire, wire_depth_m, expected_mm):
    image = render_ellipsoid()
    image.depth_m[wire] = wire_depth_m
    assert locate_sphere(image).clearance_mm == pytest.approx(expected_mm, abs=4)


def test_isolated_fruit_has_the_full_clearance_and_a_straight_approach():
    center_m = np.array([0.05, -0.03, 0.5])
    target = locate_sphere(render_ellipsoid(center_m), transform=np.diag([-1, -1, 1, 1]))
    assert (target.clearance_mm, target.approach_status) == (pytest.approx(100), "clear")
    assert target.approach == pytest.approx(center_m / np.linalg.norm(center_m), abs=0.005)
    assert target.robot_approach == pytest.approx(np.multiply(target.approach, (-1, -1, 1)))


def test_space_without_depth_is_unknown():
    image = render_ellipsoid()
    image.depth_m[:, 190:] = 0
    target = locate_sphere(image)
    assert target.clearance_mm is None
    assert 0.2 < target.unknown_space < 0.4
    image.depth_m[~image.mask] = 0
    assert locate_sphere(image, gripper_radius_mm=60).approach_status == "unknown"


@pytest.mark.parametrize("gripper_radius_mm", [10, 25, 40])
@pytest.mark.parametrize("branch", [np.s_[:, 163:169], np.s_[123:129], np.s_[111:117]])
def test_approach_avoids_a_branch_in_front(branch, gripper_radius_mm):
    image = render_ellipsoid()
    image.depth_m[branch] = 0.41
    target = locate_sphere(image, gripper_radius_mm=gripper_radius_mm)
    assert target.approach_status == "clear"
    assert np.linalg.norm(target.approach) == pytest.approx(1)
    distance_m = compute_min_distance_to_approach_m(image.depth_m, image.depth_m < 0.42, np.array(target.approach))
    assert 1000 * distance_m > gripper_radius_mm - 2


def test_approach_through_an_opening_depends_on_the_gripper_radius():
    image = render_ellipsoid()
    v, u = np.indices(image.mask.shape)
    image.depth_m[np.hypot(u - PINHOLE.cx, v - PINHOLE.cy) > 0.05 / 0.44 * PINHOLE.fx] = 0.44
    statuses = [locate_sphere(image, gripper_radius_mm=radius_mm).approach_status for radius_mm in (45, 55)]
    assert statuses == ["clear", "blocked"]

import cv2
import numpy as np
import pytest

from drupe.picking.cut_points.stalk_direction import estimate_stalk_directions


@pytest.mark.parametrize("angle_degrees", [-60, -25, 0, 10, 45])
def test_estimate_stalk_directions_follows_line_away_from_bunch(angle_degrees):
    expected = np.array([np.sin(np.radians(angle_degrees)), -np.cos(np.radians(angle_degrees))])
    image = np.full((100, 100, 3), 40, np.uint8)
    cv2.line(image, *np.rint([50 - 45 * expected, 50 + 45 * expected]).astype(int), (170, 140, 90), 3, cv2.LINE_AA)
    points_xy = np.array([(5.0, 95), (50, 50)])
    _, direction = estimate_stalk_directions(image, points_xy, points_xy + np.array([0, 70]))
    assert np.dot(direction, expected) > np.cos(np.radians(10))


def test_estimate_stalk_directions_uses_prior_in_uniform_corner():
    (direction,) = estimate_stalk_directions(np.zeros((20, 20, 3), np.uint8), np.zeros((1, 2)), np.array([(30, 40)]))
    assert direction == pytest.approx((-0.6, -0.8))

"""The ground truth of synthetic scenes, on which other tests rely, agrees with their pixels."""

import cv2
import numpy as np
import pytest

from drupe.synthetic.canopy import draw_canopy
from drupe.synthetic.rgbd_scene import RgbdScene, SyntheticCamera
from drupe.synthetic.row_video import render_pan, simulate_camera_path


def test_draw_canopy_boxes_cover_exactly_the_red_pixels():
    image, boxes = draw_canopy("litchi", 6, (160, 120), 24)
    red_mask = (image[..., 0] > 1.5 * image[..., 1]) & (image[..., 0] > 40)
    box_mask = np.zeros(red_mask.shape, np.uint8)
    for x1, y1, x2, y2 in boxes.xyxy.round().astype(int).tolist():
        cv2.rectangle(box_mask, (x1 - 1, y1 - 1), (x2, y2), 1, cv2.FILLED)
    assert len(boxes) == 6
    assert not red_mask[box_mask == 0].any()
    assert red_mask.sum() == pytest.approx(np.pi / 4 * (boxes.side**2).sum(), rel=0.1)


def test_draw_canopy_rejects_count_that_does_not_fit():
    with pytest.raises(ValueError, match="count must be at most"):
        draw_canopy("litchi", 100, (64, 64), 24)


def test_rgbd_scene_depth_matches_fruit_surface():
    scene = RgbdScene("apple", 1, 0.8, occlusion_probability=0, camera=SyntheticCamera((160, 120), 300))
    view = scene.render(noise=0, hole_fraction=0)
    center_xy = scene.camera.project_point(view.center_m[0])
    x, y = center_xy.round().astype(int)
    assert view.depth_mm[y, x] == pytest.approx(1000 * (view.center_m[0, 2] - scene.radii_m[0, 2]), abs=2)
    assert view.boxes.center_xy[0] == pytest.approx(center_xy + 0.5, abs=1)
    scene.picked_indices = {0}
    assert scene.render().occlusion_ratio.tolist() == [1]


def test_simulate_camera_path_reverses_only_with_step_back():
    assert np.diff(simulate_camera_path(100, 10)).min() >= 8
    assert np.diff(simulate_camera_path(100, 10, step_back=True)).min() < 0


def test_render_pan_shows_both_edges_of_the_image():
    image = np.zeros((60, 400, 3), np.uint8)
    image[:, :4, 0] = image[:, -4:, 1] = 255
    (_, first_frame), (last_seconds, last_frame) = render_pan(image, 2)
    assert first_frame.max((0, 1)).tolist() == [255, 0, 0]
    assert last_frame.max((0, 1)).tolist() == [0, 255, 0]
    assert last_seconds == pytest.approx(1 / 30)

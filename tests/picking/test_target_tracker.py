from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from picking.scenes import LITCHI_COUNT, LITCHI_DISTANCE_M, SMALL_CAMERA, create_frame, create_litchi_scene
from support import compute_center_errors_mm

import drupe
from drupe import Detections, Frame
from drupe.errors import UsageError
from drupe.synthetic.rgbd_scene import RgbdScene

CAMERA_PATH_M = [(0.013 * np.sin(step / 2), 0, 0.0026 * step - 0.044) for step in range(14)]
MAX_ERROR_MM = 6  # the smoothing lag of up to 4.6 mm, and the measurement error


@cache
def render_camera_path():
    return [create_litchi_scene()[0].render(position_m, seed=step) for step, position_m in enumerate(CAMERA_PATH_M)]


def create_mutable_scene():
    return RgbdScene("litchi", LITCHI_COUNT, LITCHI_DISTANCE_M, 500, 0, SMALL_CAMERA)


def match_ids_to_ground_truth(results, views):
    """For each frame, {ground-truth index: target ID}. Also asserts that every target is on a fruit."""
    ids_by_frame = []
    for result, view in zip(results, views, strict=True):
        positions_m = [target.position_m for target in result.targets]
        assert compute_center_errors_mm(positions_m, view.center_m).max() < MAX_ERROR_MM
        indices = [np.linalg.norm(view.center_m - position_m, axis=1).argmin() for position_m in positions_m]
        ids_by_frame.append({index: target.id for index, target in zip(indices, result.targets, strict=True)})
    return ids_by_frame


def compute_jitter_m(results):
    positions_m = [sorted(target.position_m for target in result.targets) for result in results]
    return np.abs(np.diff(positions_m, axis=0)).mean()


@pytest.mark.parametrize("has_pose", [False, True])
def test_follow_keeps_ids_and_positions_with_a_moving_camera(stub_detector, has_pose):
    views = render_camera_path()
    poses = [np.column_stack([np.eye(3), position_m]) if has_pose else None for position_m in CAMERA_PATH_M]
    frames = (create_frame(view, transform=pose) for view, pose in zip(views, poses, strict=True))
    results = list(drupe.follow(drupe.Locator(stub_detector), frames))
    ids_by_frame = match_ids_to_ground_truth(results, views)
    assert len(ids_by_frame[0]) == LITCHI_COUNT
    assert ids_by_frame == [ids_by_frame[0]] * len(views)
    assert [result.frame_index for result in results] == list(range(len(views)))
    if has_pose:
        robot_m = [target.robot_m for target in results[-1].targets]
        assert compute_center_errors_mm(robot_m, create_litchi_scene()[0].center_m).max() < 2


def test_follow_composes_each_pose_with_the_mount_and_rejects_a_frame_without_one(stub_detector):
    view, mount, wrist_pose = create_litchi_scene()[1], np.eye(4) + 0.1 * np.eye(4, k=3), np.diag([-1, -1, 1, 1])
    frames = [create_frame(view, transform=wrist_pose), create_frame(view)]
    with_pose, without_pose = drupe.follow(drupe.Locator(stub_detector, transform=mount), frames)
    x, y, z = with_pose.targets[0].position_m
    assert with_pose.targets[0].robot_m == pytest.approx((-x - 0.1, -y, z))
    assert with_pose.frame is frames[0]
    assert not without_pose.targets
    assert without_pose.frame is None
    assert "pose" in without_pose.refused


def test_follow_rejects_intrinsics_with_an_iterable_of_frames(stub_detector):
    with pytest.raises(UsageError, match="intrinsics must be None"):
        next(drupe.follow(drupe.Locator(stub_detector), [], SMALL_CAMERA.to_dict()))


def test_follower_reduces_the_jitter_of_static_fruit(stub_detector):
    locator = drupe.Locator(stub_detector)
    frames = [create_frame(create_litchi_scene()[0].render(noise=4, seed=seed)) for seed in range(16)]
    assert compute_jitter_m(map(drupe.Follower(locator), frames)) < 0.7 * compute_jitter_m(map(locator, frames))


def test_follower_omits_an_undetected_fruit_and_restores_its_id(stub_detector):
    scene, full_view = create_mutable_scene(), create_litchi_scene()[1]
    scene.picked_indices = {2}
    views = [full_view] * 4 + [scene.render()] * 10 + [full_view]
    results = map(drupe.Follower(drupe.Locator(stub_detector)), map(create_frame, views))
    first, *_, while_hidden, last = match_ids_to_ground_truth(results, views)
    assert len(first) == LITCHI_COUNT
    assert while_hidden == {index: fruit_id for index, fruit_id in first.items() if index != 2}
    assert last == first


def test_follower_gives_a_new_id_to_the_fruit_behind_a_picked_one(stub_detector):
    scene = create_mutable_scene()
    scene.center_m[2] *= 1.18
    scene._leaf_geometry.clear()  # or a leaf would cover the fruit at its new distance
    views = [create_litchi_scene()[1]] * 3 + [scene.render()] * 2
    results = map(drupe.Follower(drupe.Locator(stub_detector)), map(create_frame, views))
    first, *_, after_jump, last = match_ids_to_ground_truth(results, views)
    assert 2 not in after_jump
    assert [index for index in first if last[index] != first[index]] == [2]


def test_follower_measures_the_ripeness_of_new_fruit_at_once_and_of_tracked_fruit_periodically():
    view = create_litchi_scene()[1]
    boxes = Detections.from_arrays(view.boxes.xyxy, class_names=["litchi"])
    detections = iter([boxes[1:]] * 2 + [boxes] * 9)
    follower = drupe.Follower(drupe.Locator(lambda color: next(detections), cut_points=False))
    green_view = replace(view, color=view.color[..., [1, 0, 2]])
    results = [follower(create_frame(frame_view)) for frame_view in [view] * 2 + [green_view] + [view] * 8]
    stages = [{target.ripeness for target in result.targets} for result in results]
    assert stages == [{"ripe"}] * 2 + [{"unripe"}] * 8 + [{"ripe"}]


def test_follower_state_is_bounded(stub_detector, monkeypatch):
    corners_xy = np.random.default_rng(0).uniform(0, 230, (134, 2)).repeat(3, 0)  # a new fruit every third frame
    detections = (Detections.from_arrays([*corner_xy, *corner_xy + 2]) for corner_xy in corners_xy)
    monkeypatch.setattr(stub_detector, "detect", lambda image, confidence: next(detections))
    follower, frame = drupe.Follower(drupe.Locator(stub_detector)), Frame(np.zeros((240, 240, 3), np.uint8))
    fruit_ids = {follower(frame).skipped[0].id for _ in corners_xy}
    assert len(fruit_ids) > 100
    assert len(follower._smoother) < 40
    assert len(follower._tracker.kalman_tracker.get_all_tracks()) < 40

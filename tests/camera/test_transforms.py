import json

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support import save_text

from drupe import DrupeError
from drupe.camera.transforms import create_pose_matrix, interpolate_poses, read_pose, read_transform, transform_points

# Rotation angles stay below 180 degrees, where the shortest arc is unique.
rotation_vectors = st.tuples(*[st.floats(-1.75, 1.75)] * 3).map(np.array)
positions = st.tuples(*[st.floats(-5, 5)] * 3).map(np.array)


def create_matrix_with_opencv(rotation_vector, translation):
    return np.vstack([np.column_stack([cv2.Rodrigues(rotation_vector)[0], translation]), (0, 0, 0, 1)])


@given(rotation_vectors, positions, st.sampled_from([1, -1, 1.004]))
def test_create_pose_matrix_matches_opencv(rotation_vector, translation, quaternion_scale):
    quaternion = quaternion_scale * Rotation.from_rotvec(rotation_vector).as_quat()
    expected = create_matrix_with_opencv(rotation_vector, translation)
    assert create_pose_matrix(translation, quaternion) == pytest.approx(expected, abs=1e-9)


@given(rotation_vectors, positions, st.lists(positions, min_size=1, max_size=4).map(np.array))
def test_transform_points_matches_scipy(rotation_vector, translation, points):
    actual = transform_points(create_matrix_with_opencv(rotation_vector, translation), points)
    assert actual == pytest.approx(Rotation.from_rotvec(rotation_vector).apply(points) + translation, abs=1e-9)


@given(rotation_vectors, rotation_vectors, positions, st.floats(0, 1))
def test_interpolate_poses_has_constant_linear_and_angular_velocity(start_rotation, rotation, translation, fraction):
    start = create_matrix_with_opencv(start_rotation, (1, 2, 3))
    end = start @ create_matrix_with_opencv(rotation, translation)
    expected = start @ create_matrix_with_opencv(fraction * rotation, fraction * translation)
    assert interpolate_poses(start, end, fraction) == pytest.approx(expected, abs=1e-9)


@given(rotation_vector=rotation_vectors, translation=positions)
def test_read_transform_accepts_each_layout(tmp_path_factory, rotation_vector, translation):
    matrix = create_matrix_with_opencv(rotation_vector, translation)
    quaternion = dict(zip("xyzw", Rotation.from_rotvec(rotation_vector).as_quat().tolist(), strict=True))
    ros_transform = {"transform": {"translation": translation.tolist(), "rotation": quaternion}}
    ros_pose = {"pose": {"position": dict(zip("xyz", translation, strict=True)), "orientation": quaternion}}
    path = tmp_path_factory.getbasetemp() / "transform.txt"
    np.savetxt(path, matrix)
    yaml_path = save_text(path.with_suffix(".yaml"), yaml.dump(ros_transform))
    json_path = save_text(path.with_suffix(".json"), json.dumps(matrix.tolist()))
    for source in (matrix, matrix[:3], ros_pose, path, yaml_path, json_path):
        assert read_transform(source) == pytest.approx(matrix, abs=1e-9)


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        pytest.param(np.diag([2, 2, 2, 1]), "not a rigid transform", id="scaling"),
        pytest.param(np.diag([1, 1, -1, 1]), "not a rigid transform", id="reflection"),
        pytest.param(np.eye(4) + np.eye(4, k=-3), "row-major", id="column-major"),
        pytest.param(np.eye(4) + 400 * np.eye(4, k=3), "in meters", id="millimeters"),
        pytest.param(np.eye(3), "12 or 16 numbers, got 9", id="no-translation"),
        pytest.param({"translation": [0, 0, 0], "rotation": [1, 0, 0, 0]}, "named", id="ambiguous-quaternion"),
        pytest.param({"translation": [0, 0, 0], "rotation": dict.fromkeys("xyzw", 1)}, "norm of 1", id="non-unit"),
        pytest.param({"translation": [0, 0, 0], "rotation": {"w": 1}}, "components x, y, z, w", id="incomplete"),
    ],
)
def test_read_transform_rejects_invalid_input(source, expected_message):
    with pytest.raises(DrupeError, match=expected_message):
        read_transform(source)


OPTICAL_TO_BASE = np.array([[0, 0, 1, 0.2], [-1, 0, 0, 0], [0, -1, 0, 0.9], [0, 0, 0, 1]])
ROS_TRANSFORM = {"translation": [0.2, 0, 0.9], "rotation": {"x": -0.5, "y": 0.5, "z": -0.5, "w": 0.5}}


@pytest.mark.parametrize(
    "document",
    [
        {
            "parameters": {"eye_on_hand": False, "tracking_base_frame": "camera_color_optical_frame"},
            "transformation": {"qw": 0.5, "qx": -0.5, "qy": 0.5, "qz": -0.5, "x": 0.2, "y": 0, "z": 0.9},
        },
        {"parameters": {"tracking_base_frame": "rgb_optical_frame"}, "transform": ROS_TRANSFORM},
        {"frame_id": "rgb_optical", "child_frame_id": "base", "matrix": np.linalg.inv(OPTICAL_TO_BASE).tolist()},
        {"R": {"data": OPTICAL_TO_BASE[:3, :3].tolist()}, "T": {"data": [200, 0, 900]}, "unit": "mm"},
    ],
    ids=["easy-handeye", "easy-handeye2", "inverse", "opencv-millimeters"],
)
def test_read_transform_accepts_hand_eye_layouts(tmp_path, document):
    path = save_text(tmp_path / "camera.calib", yaml.dump(document) + "date: 2026-02-30\n")
    assert read_transform(path) == pytest.approx(OPTICAL_TO_BASE)


@pytest.mark.parametrize(
    ("extra_fields", "expected_message"),
    [
        ({"parameters": {"tracking_base_frame": "camera_link"}}, "'camera_link', not for the color camera's optical"),
        ({"child_frame_id": "camera_color_frame"}, "camera_color_frame"),
        ({"child_frame_id": "camera_depth_optical_frame"}, "camera_depth_optical_frame"),
        ({"rpy": [0, 0, 1]}, "rpy"),
        ({"unit": "inch"}, "m, cm or mm"),
        ({"matrix": np.eye(4)}, "several transforms"),
    ],
)
def test_read_transform_rejects_fields_that_it_cannot_apply(extra_fields, expected_message):
    with pytest.raises(DrupeError, match=expected_message):
        read_transform({"transform": ROS_TRANSFORM} | extra_fields)


def test_read_pose_accepts_distant_pose_only_with_known_unit():
    pose = ROS_TRANSFORM | {"translation": [350, 0, 1]}
    assert read_pose({"header": {"frame_id": "odom"}, "child_frame_id": "base_link", "pose": pose})[0, 3] == 350
    with pytest.raises(DrupeError, match="in meters"):
        read_pose(pose)

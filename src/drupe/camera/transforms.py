"""Rigid transforms as 4×4 homogeneous matrices, with translations in meters."""

import os
import re
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from drupe.boxes.detections import FloatArray
from drupe.camera.calibration_file import get_first_value, normalize_keys, open_calibration, parse_numbers
from drupe.errors import DrupeError

TransformSource = str | os.PathLike[str] | Mapping[str, Any] | ArrayLike

MAX_TRANSLATION_M = 20.0  # a larger value with no declared unit was probably given in millimeters

_ROTATION_TOLERANCE = 0.005  # accepts matrices and quaternions rounded to three decimals
_METERS_PER_UNIT = {"m": 1.0, "meters": 1.0, "metres": 1.0, "cm": 0.01, "mm": 0.001}

# Keys are in the form that `normalize_key` returns.
_NESTED_KEYS = "transform", "transformation", "pose", "matrix", "data"
_TRANSLATION_KEYS = "translation", "position", "t"
_ROTATION_KEYS = "rotation", "orientation", "quaternion", "rotationmatrix", "r"
_METADATA_SECTIONS = "header", "parameters", *_NESTED_KEYS
_CHILD_FRAME_KEYS = "trackingbaseframe", "childframeid", "childframe", "cameraframe", "sensorframe", "sourceframe"
_PARENT_FRAME_KEYS = "frameid", "parentframeid", "parentframe", "targetframe"
_UNIT_KEYS = "unit", "units", "translationunit", "translationunits", "lengthunit"
_UNSUPPORTED_KEY_PATTERN = re.compile(r"rpy|roll|pitch|yaw|euler\w*|[rt]vec|scale|\w*offset|inver(se|t|ted)")
_NON_COLOR_FRAME_PATTERN = re.compile(r"(depth|infra\d?|ir|imu|gyro|accel)_optical")


def read_transform(source: TransformSource) -> FloatArray:
    """Read the fixed transform from the color camera's optical frame to the robot frame.

    Args:
        source: A row-major 4×4 or 3×4 matrix; a mapping with a translation and a rotation, as ROS and easy_handeye
            write them; or the path of a file that contains either.

    Returns:
        The homogeneous matrix, shape (4, 4).

    Raises:
        DrupeError: If the source is unreadable, is not a rigid transform, has an implausible translation, or names a
            frame other than the color camera's optical frame.
    """
    with open_calibration(source, "a transform") as document:
        return _parse_transform(document, MAX_TRANSLATION_M, is_mount=True)


def read_pose(source: TransformSource, max_translation_m: float = MAX_TRANSLATION_M) -> FloatArray:
    """Read the pose of a camera, or of the robot link that carries it, like `read_transform`.

    `max_translation_m` applies unless the source declares its unit, or has a ROS header, which implies meters.
    """
    with open_calibration(source, "a transform") as document:
        return _parse_transform(document, max_translation_m, is_mount=False)


def create_pose_matrix(translation_m: ArrayLike, quaternion_xyzw: ArrayLike) -> FloatArray:
    """Build a 4×4 matrix from a translation and a scalar-last unit quaternion.

    Raises:
        DrupeError: If the quaternion's norm is not close to 1.
    """
    quaternion = np.asarray(quaternion_xyzw, float)
    norm = np.linalg.norm(quaternion)
    if not abs(norm - 1) < _ROTATION_TOLERANCE:
        raise DrupeError(f"the rotation quaternion must have a norm of 1, got {norm:g}")
    x, y, z, w = quaternion / norm
    cross_matrix = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(4)
    matrix[:3, :3] += 2 * (w * cross_matrix + cross_matrix @ cross_matrix)
    matrix[:3, 3] = translation_m
    return matrix


def interpolate_poses(start: FloatArray, end: FloatArray, fraction: float) -> FloatArray:
    """Interpolate between two 4×4 poses: linearly in translation, and by SLERP in rotation.

    Args:
        start: The pose at `fraction` 0.
        end: The pose at `fraction` 1.
        fraction: The interpolation parameter, in [0, 1].
    """
    matrix = start + fraction * (end - start)
    rotation_vector = cv2.Rodrigues(start[:3, :3].T @ end[:3, :3])[0]
    matrix[:3, :3] = start[:3, :3] @ cv2.Rodrigues(fraction * rotation_vector)[0]
    return matrix


def transform_points(matrix: FloatArray, points_m: FloatArray) -> FloatArray:
    """Apply a 4×4 transform to points of shape (..., 3)."""
    return points_m @ matrix[:3, :3].T + matrix[:3, 3]


def _parse_transform(document: Any, max_translation_m: float, *, is_mount: bool) -> FloatArray:
    matrix, metadata = _parse_matrix(document), _collect_metadata(document)
    rotation = matrix[:3, :3]
    is_orthonormal = np.allclose(rotation @ rotation.T, np.eye(3), atol=_ROTATION_TOLERANCE)
    is_rotation = is_orthonormal and np.linalg.det(rotation) > 0
    if not (is_rotation and np.isfinite(matrix).all() and np.allclose(matrix[3], (0, 0, 0, 1))):
        raise DrupeError(
            "is not a rigid transform: expected a rotation and a translation in row-major order, "
            "with a last row of 0, 0, 0, 1"
        )
    if unused_keys := list(filter(_UNSUPPORTED_KEY_PATTERN.fullmatch, metadata)):
        raise DrupeError(f"has the key {unused_keys[0]!r}, which cannot be applied; include it in the transform itself")

    parent_frame = str(get_first_value(metadata, *_PARENT_FRAME_KEYS) or "")
    child_frame = str(get_first_value(metadata, *_CHILD_FRAME_KEYS) or "")
    if (unit := get_first_value(metadata, *_UNIT_KEYS)) is not None:
        if unit not in _METERS_PER_UNIT:
            raise DrupeError(f"the unit must be m, cm or mm, got {unit!r}")
        matrix[:3, 3] *= _METERS_PER_UNIT[unit]
    elif np.abs(matrix[:3, 3]).max() > max_translation_m and (is_mount or not parent_frame):
        raise DrupeError(
            f"the translation must be in meters, and at most {max_translation_m:g} on each axis, got "
            f"{matrix[:3, 3].tolist()}; add `unit: m` or `unit: mm` to the file, or raise a Frame's max_translation_m"
        )
    if "optical" in parent_frame.lower() and "optical" not in child_frame.lower():
        matrix, child_frame = np.linalg.inv(matrix), parent_frame
    if child_frame and (is_mount or "cam" in child_frame.lower()):
        _validate_optical_frame(child_frame)
    return matrix


def _validate_optical_frame(frame_name: str) -> None:
    # Rotating the axes would not suffice: on a RealSense D435, the color camera is 15 mm from camera_link.
    if "optical" not in frame_name.lower() or _NON_COLOR_FRAME_PATTERN.search(frame_name.lower()):
        raise DrupeError(
            f"is for the frame {frame_name!r}, not for the color camera's optical frame (x right, y down, z forward); "
            "get that transform with `ros2 run tf2_ros tf2_echo base_link camera_color_optical_frame`, or, if "
            f"{frame_name!r} is that frame, rename it to color_optical_frame in this file"
        )


def _collect_metadata(document: Any) -> dict[str, Any]:
    """Merge the fields of `document` with those of its header, parameters and nested transform."""
    if not isinstance(document, Mapping):
        return {}
    fields = normalize_keys(document)
    for key in _METADATA_SECTIONS:
        fields = _collect_metadata(fields.get(key)) | fields
    return fields


def _parse_matrix(document: Any) -> FloatArray:
    if not isinstance(document, Mapping):
        values = parse_numbers(document)
        if len(values) not in (12, 16):
            raise DrupeError(f"the transform matrix must have 12 or 16 numbers, got {len(values)}")
        return np.append(values, (0, 0, 0, 1))[:16].reshape(4, 4)

    fields = normalize_keys(document)
    candidates = [_parse_matrix(fields[key]) for key in _NESTED_KEYS if key in fields]
    if "qw" in fields:
        quaternion = {name: fields.get(f"q{name}") for name in "xyzw"}
        translation = get_first_value(fields, *_TRANSLATION_KEYS) or {name: fields.get(name) for name in "xyz"}
        candidates.append(_parse_translation_and_rotation(translation, quaternion))
    elif not candidates or fields.keys() & _ROTATION_KEYS:
        translation, rotation = get_first_value(fields, *_TRANSLATION_KEYS), get_first_value(fields, *_ROTATION_KEYS)
        candidates.append(_parse_translation_and_rotation(translation, rotation))
    if not np.allclose(candidates, candidates[0], atol=_ROTATION_TOLERANCE, equal_nan=True):
        raise DrupeError("has several transforms that differ; keep one")
    return candidates[0]


def _parse_translation_and_rotation(translation: Any, rotation: Any) -> FloatArray:
    rotation_values = parse_numbers(rotation)
    # A quaternion given as a list is ambiguous: libraries disagree on whether w comes first.
    if translation is None or not (isinstance(rotation, Mapping) or len(rotation_values) == 9):
        raise DrupeError("expected a 4×4 matrix, or a translation and a rotation: 3×3, or with named x, y, z and w")
    translation_m = _parse_components(translation, "xyz")
    if len(rotation_values) == 9:
        return np.vstack([np.column_stack([rotation_values.reshape(3, 3), translation_m]), (0, 0, 0, 1)])
    return create_pose_matrix(translation_m, _parse_components(rotation, "xyzw"))


def _parse_components(vector: Any, names: str) -> FloatArray:
    """Read one component per character of `names`, from a mapping or a sequence."""
    is_named = isinstance(vector, Mapping) and "data" not in vector
    values = [normalize_keys(vector).get(name) for name in names] if is_named else vector
    components = parse_numbers(values)
    if len(components) != len(names) or np.isnan(components).any():
        raise DrupeError(f"expected the components {', '.join(names)}, got {vector!r}")
    return components

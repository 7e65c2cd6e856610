"""Read intrinsics from the layouts of ROS, OpenCV, RealSense, Open3D, Kalibr, camodocal and ORB-SLAM."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from drupe.camera.calibration_file import (
    get_first_value,
    normalize_keys,
    open_calibration,
    parse_boolean,
    parse_numbers,
)
from drupe.camera.distortion_fields import pop_distortion
from drupe.camera.intrinsics import Intrinsics
from drupe.errors import DrupeError
from drupe.io.keys import normalize_key

IntrinsicsSource = str | os.PathLike[str] | Mapping[str, Any] | Intrinsics

_MAX_SKEW_PX = 1.0  # moves a pixel by at most half of this within a vertical field of view of 53 degrees

# Keys are in the form that `normalize_key` returns.
_MATRIX_KEYS = ("cameramatrix", "k", "intrinsicmatrix", "camk", "mtx", "intrinsics", "intrinsic", "matrix")
_PROJECTION_KEYS = ("projectionmatrix", "p", "newcameramatrix", "newcameramtx")
_PINHOLE_KEYS = {
    "fx": ("fx", "flx", "mu"),
    "fy": ("fy", "fly", "mv"),
    "cx": ("cx", "ppx", "u0"),
    "cy": ("cy", "ppy", "v0"),
}
_DEPTH_SCALE_PATTERN = re.compile(r"depth(unitm|units?|scale|(map|scale)?factor)")
_DEPTH_UNITS_M = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_COLOR_PREFIX_PATTERN = re.compile(r"^(colou?r|rgb)(?=.)")
_OTHER_SENSOR_PATTERN = re.compile(r"depth|^(ir|infra|left|right|imu|stereo|lidar)")
_CAMERA_SECTION_PATTERN = re.compile(r"(camera|image|rgbd)?(size|resolution)?|colou?r|rgb")
# A key that matches, has a nonzero value and is not used makes the file an error.
_CALIBRATION_KEY_PATTERN = re.compile(
    r"dist(?!ance)|coef|radial|tangential|prism|skew|^([kpsd]\d+|tau[xy]|xi|cod[xy]|kc)$|^depth.*(scale|unit|factor)"
)


def read_intrinsics(source: IntrinsicsSource) -> Intrinsics:
    """Read the intrinsics of the color camera.

    Args:
        source: The path of a JSON, YAML or OpenCV XML file, or its contents as a mapping. An `Intrinsics` is returned
            unchanged.

    Raises:
        DrupeError: If the source is unreadable, its intrinsics are missing, ambiguous or invalid, or it has calibration
            data that cannot be applied.
    """
    if isinstance(source, Intrinsics):
        return source
    with open_calibration(source, "intrinsics") as document:
        fields = _find_camera_fields(document)
        if fields is None:
            raise DrupeError("has no intrinsics: expected fx, fy, cx and cy, or a 3×3 camera_matrix")
        fields = _flatten_sections(fields)
        fx, fy, cx, cy = _parse_pinhole_parameters(fields)
        model, coefficients = pop_distortion(fields)
        raw = Intrinsics(fx, fy, cx, cy, _parse_image_size(fields), coefficients, model, _pop_depth_scale(fields))
        _reject_unused_keys(fields)
        return _select_projection(raw, fields)


def _normalize_fields(document: Mapping[Any, Any]) -> dict[str, Any]:
    """Normalize keys, nest dotted ones such as `Camera.fx`, and drop None values."""
    fields: dict[str, Any] = {}
    for key, value in document.items():
        section, _, name = str(key).partition(".")
        if name:
            fields[normalize_key(section)] = dict(fields.get(normalize_key(section), {})) | {name: value}
        elif value is not None:
            fields[normalize_key(key)] = value
    return fields


def _find_camera_fields(document: Any) -> dict[str, Any] | None:
    """Search nested mappings for the only camera, or else for the color camera, to which depth is aligned."""
    if not isinstance(document, Mapping):
        return None
    fields = _normalize_fields(document)
    fields |= {_COLOR_PREFIX_PATTERN.sub("", key): value for key, value in fields.items() if not _is_section(value)}
    fields = {key: value for key, value in fields.items() if _is_section(value) or not _COLOR_PREFIX_PATTERN.match(key)}
    matrix = get_first_value(fields, *_MATRIX_KEYS, *_PROJECTION_KEYS)
    if fields.keys() & _PINHOLE_KEYS["fx"] or (matrix is not None and len(parse_numbers(matrix))):
        return fields
    cameras = {name: camera for name, value in fields.items() if (camera := _find_camera_fields(value))}
    candidates = [name for name in cameras if re.search("colou?r|rgb", name)] or list(cameras)
    if len(candidates) > 1:
        raise DrupeError(f"has several cameras ({', '.join(candidates)}); keep only the color camera")
    if not candidates:
        return None
    depth_scales = {
        key: value for camera in cameras.values() for key, value in camera.items() if _DEPTH_SCALE_PATTERN.match(key)
    }
    return {key: value for key, value in fields.items() if key not in cameras} | depth_scales | cameras[candidates[0]]


def _is_section(value: Any) -> bool:
    """Return whether `value` is a mapping other than a ROS or OpenCV matrix."""
    return isinstance(value, Mapping) and "data" not in normalize_keys(value)


def _flatten_sections(fields: dict[str, Any]) -> dict[str, Any]:
    flat_fields = {key: value for key, value in fields.items() if key == "roi" or not _is_section(value)}
    for name, section in fields.items():
        if name not in flat_fields:
            for key, value in _iterate_section_fields(name, section):
                if str(flat_fields.setdefault(key, value)) != str(value) and _CALIBRATION_KEY_PATTERN.search(key):
                    raise DrupeError(f"has different values of {key} in several sections; keep only the color camera")
    return flat_fields


def _iterate_section_fields(name: str, section: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the fields of a nested section that apply to the color camera."""
    is_distortion = _CALIBRATION_KEY_PATTERN.search(name)
    for key, value in _normalize_fields(section).items():
        if _OTHER_SENSOR_PATTERN.search(name):
            if match := _DEPTH_SCALE_PATTERN.fullmatch(key) or _DEPTH_SCALE_PATTERN.fullmatch(name + key):
                yield match[0], value
        elif _is_section(value):
            yield from _iterate_section_fields(f"distortion{key}" if is_distortion else key, value)
        elif _CALIBRATION_KEY_PATTERN.search(key) or _CAMERA_SECTION_PATTERN.fullmatch(name):
            yield key, value
        elif is_distortion:
            yield f"distortion{key}", value


def _reject_unused_keys(fields: Mapping[str, Any]) -> None:
    for key, value in fields.items():
        is_other_sensor = _OTHER_SENSOR_PATTERN.search(key) and not re.search("scale|unit|factor", key)
        if _CALIBRATION_KEY_PATTERN.search(key) and not is_other_sensor and _has_nonzero_value(value):
            if key == "skew" and abs(float(value)) <= _MAX_SKEW_PX:
                continue
            raise DrupeError(
                f"has the key {key!r}, which looks like calibration data but cannot be applied; give distortion as "
                "`distortion: [k1, k2, p1, p2, k3]` and the depth unit as `depth_scale`, or remove the key"
            )


def _has_nonzero_value(value: Any) -> bool:
    try:
        return bool(parse_numbers(value).any())
    except (ValueError, TypeError):
        return normalize_key(value) not in ("false", "none", "null")


def _parse_pinhole_parameters(fields: Mapping[str, Any]) -> list[float]:
    """Return fx, fy, cx and cy."""
    parameters = {name: get_first_value(fields, *keys) for name, keys in _PINHOLE_KEYS.items()}
    candidates = [_parse_camera_matrix(fields[key]) for key in _MATRIX_KEYS if key in fields]
    if parameters["fx"] is not None:
        if missing_names := [name for name, value in parameters.items() if value is None]:
            raise DrupeError(f"is missing {' and '.join(missing_names)}")
        candidates.insert(0, [float(value) for value in parameters.values()])
    if not candidates:
        return _parse_camera_matrix(get_first_value(fields, *_PROJECTION_KEYS))
    if not np.allclose(candidates, candidates[0], rtol=0, atol=0.5, equal_nan=True):
        raise DrupeError(f"has different values of fx, fy, cx and cy in several keys: {candidates}; keep one set")
    return candidates[0]


def _parse_camera_matrix(value: Any) -> list[float]:
    """Return fx, fy, cx and cy from a 3×3 camera matrix, a 3×4 projection matrix, or those four numbers."""
    values = parse_numbers(value)
    if len(values) == 4:
        return values.tolist()
    if len(values) not in (9, 12):
        raise DrupeError(f"the camera matrix must have 9 numbers, got {len(values)}")
    matrix = values.reshape(3, -1)[:, :3]
    matrix = matrix.T if matrix[2, :2].any() else matrix  # Open3D and MATLAB write column-major order
    if matrix[2, :2].any() or (matrix[2, 2] != 1 and matrix.any()):
        raise DrupeError(f"the last row of the camera matrix must be 0, 0, 1, got {matrix[2].tolist()}")
    if max(abs(matrix[0, 1]), abs(matrix[1, 0])) > _MAX_SKEW_PX:
        raise DrupeError(f"the camera matrix must have no skew, got {matrix[0, 1]:g} and {matrix[1, 0]:g}")
    return [float(value) for value in (matrix[0, 0], matrix[1, 1], matrix[0, 2], matrix[1, 2])]


def _parse_image_size(fields: Mapping[str, Any]) -> tuple[int, int] | None:
    size = [get_first_value(fields, "width", "imagewidth", "w"), get_first_value(fields, "height", "imageheight", "h")]
    if (resolution := get_first_value(fields, "resolution", "imagesize", "sizewh")) is not None:
        size = list(parse_numbers(re.sub("[x×]", " ", resolution) if isinstance(resolution, str) else resolution))
    width, height = (int(float(length or 0)) for length in size)
    return (width, height) if width and height else None


def _pop_depth_scale(fields: dict[str, Any]) -> float | None:
    """Return meters per depth unit. librealsense stores that value, and Open3D and ORB-SLAM its reciprocal."""
    values = [fields.pop(key) for key in list(fields) if _DEPTH_SCALE_PATTERN.fullmatch(key)]
    scales = [_DEPTH_UNITS_M.get(str(value).lower()) or float(value) for value in values]
    units_m = [min(scale, 1 / scale) for scale in scales if scale]
    if units_m and not (min(units_m) > 0 and np.allclose(units_m, units_m[0])):
        raise DrupeError(f"the depth scale must be one positive number, got {values}")
    return units_m[0] if units_m else None


def _select_projection(raw: Intrinsics, fields: Mapping[str, Any]) -> Intrinsics:
    """Return the intrinsics of raw or rectified images as the `rectified` key says, or of both if it is absent."""
    is_rectified = parse_boolean(fields, "rectified" if "rectified" in fields else "isrectified")
    projection = get_first_value(fields, *_PROJECTION_KEYS)
    # An uncalibrated driver fills P with a constant.
    has_projection = projection is not None and len(set(parse_numbers(projection))) > 1
    if is_rectified is False or not (is_rectified or has_projection):
        return _apply_binning_and_roi(raw, fields)
    fx, fy, cx, cy = _parse_camera_matrix(projection) if projection is not None else (raw.fx, raw.fy, raw.cx, raw.cy)
    rectified = _apply_binning_and_roi(Intrinsics(fx, fy, cx, cy, raw.size_wh, depth_unit_m=raw.depth_unit_m), fields)
    return rectified if is_rectified else replace(_apply_binning_and_roi(raw, fields), rectified_variant=rectified)


def _apply_binning_and_roi(intrinsics: Intrinsics, fields: Mapping[str, Any]) -> Intrinsics:
    """Convert full-sensor intrinsics to those of the published image, as ROS's `image_geometry` does."""
    binning_x, binning_y = (int(fields.get(key, 0)) or 1 for key in ("binningx", "binningy"))
    roi = normalize_keys(fields["roi"]) if _is_section(fields.get("roi")) else {}
    left, top, width, height = (int(roi.get(key, 0)) for key in ("xoffset", "yoffset", "width", "height"))
    size_wh = (width, height) if width and height else intrinsics.size_wh
    return replace(
        intrinsics,
        fx=intrinsics.fx / binning_x,
        fy=intrinsics.fy / binning_y,
        cx=(intrinsics.cx - left) / binning_x,
        cy=(intrinsics.cy - top) / binning_y,
        size_wh=size_wh and (size_wh[0] // binning_x, size_wh[1] // binning_y),
        is_cropped=size_wh != intrinsics.size_wh,
    )

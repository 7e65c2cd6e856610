import json
from contextlib import suppress
from dataclasses import asdict

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import save_image, save_text

from drupe import DrupeError, Intrinsics
from drupe.camera.calibration_file import parse_numbers
from drupe.camera.calibration_reader import read_intrinsics
from drupe.camera.frame import read_frame

K = [615.5, 0, 322.25, 0, 614.5, 236.75, 0, 0, 1]
D = [0.1, -0.2, 0.001, -0.002, 0.05]
EXPECTED = Intrinsics(615.5, 614.5, 322.25, 236.75, (640, 480), tuple(D))
FLAT = {"width": 640, "height": 480, "fx": 615.5, "fy": 614.5, "cx": 322.25, "cy": 236.75, "distortion": D}
ROS = {
    "image_width": 640,
    "image_height": 480,
    "camera_matrix": {"rows": 3, "cols": 3, "data": K},
    "distortion_model": "plumb_bob",
    "distortion_coefficients": {"rows": 1, "cols": 5, "data": D},
    "projection_matrix": {"rows": 3, "cols": 4, "data": [1.0] * 12},
}
OPEN3D = {"width": 640, "height": 480, "intrinsic_matrix": np.reshape(K, (3, 3)).T.ravel().tolist()}
REALSENSE = {"width": 640, "height": 480, "fx": 615.5, "fy": 614.5, "ppx": 322.25, "ppy": 236.75, "coeffs": D}
FILE_LAYOUTS = {
    "flat.json": json.dumps(FLAT),
    "UPPERCASE.JSON": json.dumps({key.upper(): str(value) for key, value in FLAT.items()}, indent="\t"),
    "no-suffix": json.dumps(FLAT, indent="\t"),
    "realsense.json": json.dumps(REALSENSE | {"model": "distortion.inverse_brown_conrady"}),
    "two-streams.json": json.dumps({"depth": FLAT | {"fx": 380}, "color": REALSENSE | {"model": 4}}),
    "open3d.json": json.dumps(OPEN3D | {"dist": [D]}),
    "named.json": json.dumps(FLAT | {"distortion": dict(zip(["k1", "k2", "p1", "p2", "k3"], D, strict=True))}),
    "commented.yaml": "# 相机\n%YAML:1.0\n---\n" + yaml.dump(ROS),
    "ros.yaml": yaml.dump(ROS).replace("\n", "\r\n"),
    "echo.yaml": 2 * (yaml.dump({"width": 640, "height": 480, "k": K, "d": D, "roi": {"width": 0}}) + "---\n"),
}
RECOGNIZED_KEYS = [
    *("fx", "fy", "cx", "cy", "K", "D", "data", "width", "height", "resolution"),
    *("distortion", "model", "fisheye_model", "depth_scale", "color"),
]

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "fisheye", "640x480", "1, 2"]),
    lambda children: st.lists(children, max_size=9) | st.dictionaries(st.sampled_from(RECOGNIZED_KEYS), children),
    max_leaves=12,
)


@st.composite
def generate_intrinsics(draw):
    fx, fy, cx, cy = (draw(st.floats(1, 5000)) for _ in range(4))
    size_wh = draw(st.tuples(st.integers(1, 8000), st.integers(1, 8000)))
    model, max_count = draw(st.sampled_from([("brown_conrady", 8), ("fisheye", 4)]))
    distortion = draw(st.lists(st.floats(-1, 1).filter(bool), max_size=max_count))
    return Intrinsics(fx, fy, cx, cy, size_wh, tuple(distortion), model)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("file_name", FILE_LAYOUTS)
def test_read_intrinsics_accepts_each_layout_and_encoding(tmp_path, file_name, encoding):
    (tmp_path / file_name).write_bytes(FILE_LAYOUTS[file_name].encode(encoding))
    assert read_intrinsics(tmp_path / file_name) == EXPECTED


@pytest.mark.parametrize("file_name", ["camera.yml", "camera.json", "camera.xml"])
def test_read_intrinsics_accepts_opencv_file_storage(tmp_path, file_name):
    storage = cv2.FileStorage(str(tmp_path / file_name), cv2.FILE_STORAGE_WRITE)
    for key, value in {"image_width": 640, "image_height": 480, "cameraMatrix": np.reshape(K, (3, 3))}.items():
        storage.write(key, value)
    storage.write("distCoeffs", np.array([D]))
    storage.release()
    assert read_intrinsics(tmp_path / file_name) == EXPECTED


@given(intrinsics=generate_intrinsics(), is_column_major=st.booleans())
def test_read_intrinsics_round_trips_json_and_yaml(tmp_path_factory, intrinsics, is_column_major):
    matrix = np.array([[intrinsics.fx, 0, intrinsics.cx], [0, intrinsics.fy, intrinsics.cy], [0, 0, 1]])
    camera_info = {
        "image_width": intrinsics.size_wh[0],
        "image_height": intrinsics.size_wh[1],
        "camera_matrix": {"data": matrix.ravel("F" if is_column_major else "C").tolist()},
        "distortion_model": "equidistant" if intrinsics.lens == "fisheye" else "rational_polynomial",
        "distortion_coefficients": {"data": list(intrinsics.distortion)},
    }
    path = tmp_path_factory.getbasetemp() / "round-trip"
    assert read_intrinsics(save_text(path.with_suffix(".yaml"), yaml.dump(camera_info))) == intrinsics
    assert read_intrinsics(save_text(path.with_suffix(".json"), json.dumps(asdict(intrinsics)))) == intrinsics


@given(st.sampled_from([FLAT, ROS, {}]), st.dictionaries(st.sampled_from(RECOGNIZED_KEYS), json_values, max_size=3))
def test_read_intrinsics_returns_valid_intrinsics_or_raises_drupe_error(document, overrides):
    with suppress(DrupeError):
        intrinsics = read_intrinsics(document | overrides)
        assert min(intrinsics.fx, intrinsics.fy) > 0
        assert np.isfinite([intrinsics.cx, intrinsics.cy, *intrinsics.distortion]).all()


@pytest.mark.parametrize("depth_scale", [0.0001, 10_000], ids=["librealsense", "open3d"])
def test_read_intrinsics_converts_depth_scale_to_meters(depth_scale):
    assert read_intrinsics(FLAT | {"depth_scale": depth_scale}).depth_unit_m == pytest.approx(0.0001)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no intrinsics"),
        ("[1, 2", "cannot be read"),
        ("fx: 600\ncx: 3", "missing fy and cy"),
        ("{fx: 0, fy: 0, cx: 0, cy: 0}", "calibrated"),
        ("{fx: nan, fy: 1, cx: 0, cy: 0}", "fx must be finite"),
        ("K: [1, 2, 3]", "9 numbers, got 3"),
        (f"K: {K}\nD: [1]\ndistortion_model: ftheta", "ftheta"),
        (f"left: {{K: {K}}}\nright: {{K: {K}}}", "several cameras"),
        ("a: &a [1]\nK: [*a, *a]", "aliases"),
        pytest.param("[" * 5000, "cannot be read", id="deeply-nested"),
        pytest.param(" " * 300_000, "at most", id="too-large"),
    ],
)
def test_read_intrinsics_error_names_file_and_cause(tmp_path, text, expected_message):
    with pytest.raises(DrupeError, match=f"camera.yaml.*{expected_message}"):
        read_intrinsics(save_text(tmp_path / "camera.yaml", text))


@given(st.lists(st.floats(allow_nan=False)), st.sampled_from([" ", ", ", ";", "\n", "], ["]))
def test_parse_numbers_round_trips_delimited_text(values, delimiter):
    assert parse_numbers(delimiter.join(map(repr, values))).tolist() == values


@pytest.mark.parametrize(
    "model", ["brown_conrady", "inverse_brown_conrady", "modified_brown_conrady", "kannala_brandt4"]
)
def test_realsense_distortion_models_project_like_librealsense(model, rs):
    coefficients = [*D[:4], 0] if model == "kannala_brandt4" else D
    fields = REALSENSE | {"model": getattr(rs.distortion, model), "coeffs": coefficients}
    reference = rs.intrinsics()
    for name, value in fields.items():
        setattr(reference, name, value)
    actual = read_intrinsics(fields).project(np.array(0.45), np.array(-0.3))
    assert actual == pytest.approx(rs.rs2_project_point_to_pixel(reference, [0.45, -0.3, 1]), abs=0.05)


PINHOLE_FIELDS = {"fx": 615.5, "fy": 614.5, "cx": 322.25, "cy": 236.75}
SIZE_FIELDS = {"width": 640, "height": 480}
NAMED_D = dict(zip(["k1", "k2", "p1", "p2", "k3"], D, strict=True))
SECTION_LAYOUTS = {
    "camodocal": {"model_type": "PINHOLE", "distortion_parameters": NAMED_D, "projection_parameters": PINHOLE_FIELDS},
    "orb-slam": {f"Camera1.{key}": value for key, value in (PINHOLE_FIELDS | NAMED_D).items()} | {"Camera.RGB": 1},
    "orbbec": {
        "rgb_intrinsic": PINHOLE_FIELDS,
        "rgb_distortion": NAMED_D,
        "depth_intrinsic": PINHOLE_FIELDS | {"fx": 380},
        "depth_distortion": {"k1": 0.5},
    },
    "prefixed": {"color_K": K, "color_D": D, "depth_K": [1] * 9, "depth_dist": [0.5]},
    "grouped": {"K": K, "RadialDistortion": [0.1, -0.2, 0.05], "TangentialDistortion": D[2:4]},
    "typed": {"K": K, "distortion": {"type": "radial-tangential", "parameters": {"data": D}}},
    "with-date": {"K": K, "dist_coefs": D, "date": "2026-02-30", "board": {"width": 9, "height": 6}},
}


@pytest.mark.parametrize("layout", SECTION_LAYOUTS)
def test_read_intrinsics_finds_distortion_in_each_layout(tmp_path, layout):
    text = yaml.dump(SIZE_FIELDS | SECTION_LAYOUTS[layout]).replace("'", "")
    assert read_intrinsics(save_text(tmp_path / "camera.yaml", text)) == EXPECTED


@pytest.mark.parametrize(
    "fields",
    [
        {"model_type": "KANNALA_BRANDT", "projection_parameters": {"mu": 300, "mv": 301, "u0": 320, "v0": 240}}
        | dict(zip(["k2", "k3", "k4", "k5"], D, strict=False)),
        {"camera_model": "OPENCV_FISHEYE", "fl_x": 300, "fl_y": 301, "cx": 320, "cy": 240}
        | dict(zip(["k1", "k2", "k3", "k4"], D, strict=False)),
        {"cam0": {"intrinsics": [300, 301, 320, 240], "distortion_model": "equidistant", "distortion_coeffs": D[:4]}},
    ],
    ids=["camodocal", "nerfstudio", "kalibr"],
)
def test_read_intrinsics_recognizes_fisheye_model(fields):
    assert read_intrinsics(fields) == Intrinsics(300, 301, 320, 240, None, tuple(D[:4]), "fisheye")


@pytest.mark.parametrize(
    ("extra_fields", "expected_message"),
    [
        ({"lens_distortion_terms": [0.1]}, "lensdistortionterms"),
        ({"optics": {"k7": 0.1}}, "k7"),
        ({"mirror_parameters": {"xi": 1.7}}, "xi"),
        ({"distortion_parameters": {"a": 0.1}}, "distortiona"),
        ({"skew": 12}, "skew"),
        ({"depth_scale_mm": 0.25}, "depthscalemm"),
        ({"model_type": "MEI"}, "mei"),
        ({"k1": -0.3}, "different distortion"),
        ({"K": [500, *K[1:]]}, "different values of fx"),
        ({"K": [K[0], 9, *K[2:]]}, "no skew"),
        ({"rectified": "maybe"}, "true or false"),
    ],
)
def test_read_intrinsics_rejects_calibration_data_that_it_cannot_apply(extra_fields, expected_message):
    with pytest.raises(DrupeError, match=expected_message):
        read_intrinsics(FLAT | extra_fields)


@pytest.mark.parametrize(
    "fields",
    [{"color": FLAT, "depth": FLAT | {"depth_scale": 0.00025}}, FLAT | {"RGBD.DepthMapFactor": 4000}],
)
def test_read_intrinsics_finds_depth_scale_in_other_section(fields):
    assert read_intrinsics(fields).depth_unit_m == pytest.approx(0.00025)


def test_read_frame_selects_projection_matrix_by_key_or_name_and_rejects_ambiguity(tmp_path):
    camera_info = ROS | {"projection_matrix": {"data": [580, 0, 321, 0, 0, 590, 238, 0, 0, 0, 1, 0]}}
    rectified = Intrinsics(580, 590, 321, 238, (640, 480))

    def read_frame_intrinsics(image_name, fields):
        return read_frame(save_image(tmp_path / image_name, np.zeros((480, 640, 3), np.uint8)), None, fields).intrinsics

    assert read_frame_intrinsics("image_rect_color.png", camera_info) == rectified
    assert read_frame_intrinsics("image_raw.png", camera_info) == EXPECTED
    assert read_frame_intrinsics("color.png", camera_info | {"rectified": "true"}) == rectified
    assert read_frame_intrinsics("color.png", camera_info | {"rectified": False}) == EXPECTED
    assert read_frame_intrinsics("color.png", ROS | {"projection_matrix": K}) == EXPECTED
    with pytest.raises(DrupeError, match="add `rectified: true` or `rectified: false`"):
        read_frame_intrinsics("correct.png", camera_info)


def test_read_intrinsics_applies_binning_and_roi():
    roi = {"x_offset": 400, "y_offset": 40, "width": 200, "height": 300}
    intrinsics = read_intrinsics(FLAT | {"binning_x": 2, "binning_y": 2, "roi": roi})
    intrinsics.validate_resolution((100, 150))
    point = np.array(0.3), np.array(-0.1)
    assert intrinsics.project(*point) == pytest.approx((np.array(EXPECTED.project(*point)) - (400, 40)) / 2)

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drupe import DrupeError, Intrinsics

MODELS = [
    ("brown_conrady", 0),
    ("brown_conrady", 5),
    ("brown_conrady", 8),
    ("brown_conrady", 14),
    ("fisheye", 0),
    ("fisheye", 4),
]

camera_points = st.lists(
    st.tuples(st.floats(-0.5, 0.5), st.floats(-0.4, 0.4), st.floats(1, 2)), min_size=1, max_size=10
).map(np.array)


def generate_intrinsics(model, coefficient_count):
    focal_lengths = st.floats(300, 2000)
    distortion = st.tuples(*[st.floats(-0.04, 0.04)] * coefficient_count)
    principal_point = st.floats(200, 1000), st.floats(200, 1000)
    return st.builds(Intrinsics, focal_lengths, focal_lengths, *principal_point, st.none(), distortion, st.just(model))


def project_with_opencv(intrinsics, points):
    matrix = np.array([[intrinsics.fx, 0, intrinsics.cx], [0, intrinsics.fy, intrinsics.cy], [0, 0, 1]], float)
    project_points = cv2.fisheye.projectPoints if intrinsics.lens == "fisheye" else cv2.projectPoints
    distortion = np.array(intrinsics.distortion or [0.0] * 4)
    return project_points(points[:, None], np.zeros(3), np.zeros(3), matrix, distortion)[0][:, 0]


@pytest.mark.parametrize(("model", "coefficient_count"), MODELS)
@given(data=st.data(), points=camera_points)
def test_project_matches_opencv_and_unproject_inverts_it(model, coefficient_count, data, points):
    intrinsics = data.draw(generate_intrinsics(model, coefficient_count))
    expected_pixels = project_with_opencv(intrinsics, points)
    x, y = (points[:, :2] / points[:, 2:]).T
    assert np.column_stack(intrinsics.project(x, y)) == pytest.approx(expected_pixels)
    expected_rays = points / np.linalg.norm(points, axis=1, keepdims=True)
    assert intrinsics.unproject(expected_pixels) == pytest.approx(expected_rays, abs=1e-3)


def test_unproject_accepts_no_pixels():
    assert Intrinsics(615, 615, 322, 236, distortion=(0.1,)).unproject(np.zeros((0, 2))).shape == (0, 3)


@pytest.mark.parametrize("frame_size_wh", [(1280, 720), (848, 480), (640, 360), (320, 240)])
@pytest.mark.parametrize("calibrated_size_wh", [(640, 480), None])
def test_validate_resolution_rejects_other_resolutions(calibrated_size_wh, frame_size_wh):
    intrinsics = Intrinsics(615, 615, 322, 236, calibrated_size_wh)
    intrinsics.validate_resolution((640, 480))
    with pytest.raises(DrupeError, match="resolution"):
        intrinsics.validate_resolution(frame_size_wh)


def test_validate_resolution_rejects_focal_length_in_millimeters():
    with pytest.raises(DrupeError, match="must be in pixels"):
        Intrinsics(1.93, 1.93, 322, 236).validate_resolution((640, 480))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"lens": "ftheta"}, "lens must be one of"),
        ({"distortion": (np.inf,)}, "distortion must be finite"),
        ({"lens": "fisheye", "distortion": (0.1,) * 5}, "at most 4 distortion coefficients, got 5"),
    ],
)
def test_intrinsics_rejects_invalid_distortion(options, expected_message):
    with pytest.raises(DrupeError, match=expected_message):
        Intrinsics(615, 615, 322, 236, **options)


@pytest.mark.parametrize(
    "distortion",
    [
        pytest.param((-12, 150, 900, -11, 140), id="rational-without-tangential-terms"),
        pytest.param((0.12, -0.25, 0.1, 0.001, -0.002), id="k3-before-p1"),
        pytest.param((0.5, -2.6, 0, 0, -1.5), id="folds-inside-frame"),
        pytest.param((-28, 8), id="percent"),
        pytest.param((3.0,), id="extreme-pincushion"),
    ],
)
def test_validate_resolution_rejects_implausible_distortion(distortion):
    with pytest.raises(DrupeError, match="OpenCV's order"):
        Intrinsics(610, 610, 323, 236, distortion=distortion).validate_resolution((640, 480))


@pytest.mark.parametrize(
    ("focal_length", "distortion", "model"),
    [
        (520, (0.2624, -0.9531, -0.0054, 0.0026, 1.1633), "brown_conrady"),
        (390, (-0.283, 0.074, 0.0002, 0.00002), "brown_conrady"),
        (305, (0.51, -2.69, 0.0005, -0.0002, 1.57, 0.39, -2.51, 1.49), "brown_conrady"),
        (510, (-4.4, 14.2, 0.001, 0.0004, -12.9, -4.5, 14.5, -13.2, 0, 0, 0, 0, 0.002, -0.005), "brown_conrady"),
        (240, (-0.007, 0.04, -0.04, 0.007), "fisheye"),
    ],
)
def test_validate_resolution_accepts_strong_distortion_that_unproject_inverts(focal_length, distortion, model):
    intrinsics = Intrinsics(focal_length, focal_length, 323, 236, distortion=distortion, lens=model)
    intrinsics.validate_resolution((640, 480))
    pixels_xy = np.array([[60.0, 80], [600, 300]])
    assert project_with_opencv(intrinsics, intrinsics.unproject(pixels_xy)) == pytest.approx(pixels_xy, abs=0.05)

import cv2
import numpy as np
import pytest
from PIL import Image

from drupe import DrupeError
from drupe.camera.depth_reader import parse_depth_unit, read_depth, resolve_depth_unit
from drupe.errors import UsageError


def create_depth(dtype, shape=(9, 13)):
    return np.random.default_rng(0).integers(0, 65536, shape).astype(dtype)


@pytest.mark.parametrize("file_name", ["d.png", "d.TIF", "d.pgm", "d.npy", "float.tiff", "float.npy"])
def test_read_depth_decodes_files_losslessly(tmp_path, file_name):
    depth, path = create_depth(np.float32 if "float" in file_name else np.uint16), tmp_path / file_name
    if path.suffix == ".npy":
        np.save(path, depth)
    else:
        cv2.imwrite(str(path), depth)
    np.testing.assert_array_equal(read_depth(path), depth, strict=True)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_read_depth_accepts_pil_images(dtype):
    np.testing.assert_array_equal(read_depth(Image.fromarray(create_depth(dtype))), create_depth(dtype), strict=True)


def test_read_depth_marks_out_of_range_integers_as_invalid():
    assert read_depth(np.array([[-1, 700, 65535, 65536]])).tolist() == [[0, 700, 65535, 0]]


@pytest.mark.parametrize(
    ("mode", "size_wh", "expected_message"),
    [("RGB", (8, 8), "no distances"), ("L", (8, 8), "no distances"), ("1", (7100, 7100), "limit")],
)
def test_read_depth_rejects_unsuitable_images(tmp_path, mode, size_wh, expected_message):
    Image.new(mode, size_wh).save(tmp_path / "image.png")
    with pytest.raises(DrupeError, match=f"image.png.*{expected_message}"):
        read_depth(tmp_path / "image.png")


def test_read_depth_rejects_truncated_png(tmp_path):
    path = tmp_path / "depth.png"
    path.write_bytes(cv2.imencode(".png", create_depth(np.uint16, (99, 99)))[1][:3000])
    with pytest.raises(DrupeError, match=r"depth\.png.*truncated"):
        read_depth(path)
    with Image.open(path) as image, pytest.raises(DrupeError, match="truncated"):
        read_depth(image)


def test_read_depth_rejects_pickled_array(tmp_path):
    np.save(tmp_path / "depth.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(DrupeError, match=r"depth\.npy.*cannot be read"):
        read_depth(tmp_path / "depth.npy")


def test_read_depth_rejects_missing_file(tmp_path):
    with pytest.raises(DrupeError, match=r"depth\.png.*not a file"):
        read_depth(tmp_path / "depth.png")


@pytest.mark.parametrize(("unit", "expected_m"), [(None, None), ("MM", 0.001), ("cm", 0.01), ("0.0001", 0.0001)])
def test_parse_depth_unit_returns_meters(unit, expected_m):
    assert parse_depth_unit(unit) == expected_m


@pytest.mark.parametrize("unit", ["yd", "nan", 0, 1000])
def test_parse_depth_unit_rejects_invalid_values(unit):
    with pytest.raises(UsageError, match="depth unit"):
        parse_depth_unit(unit)


@pytest.mark.parametrize(
    ("value", "requested_unit_m", "camera_unit_m", "expected_m"),
    [
        (np.uint16(900), None, None, 0.001),
        (np.uint16(900), None, 0.0001, 0.0001),
        (np.uint16(900), 0.01, 0.0001, 0.01),
        (np.float32(0.9), None, 0.0001, 1.0),
    ],
)
def test_resolve_depth_unit_precedence(value, requested_unit_m, camera_unit_m, expected_m):
    assert resolve_depth_unit(np.full((48, 64), value), requested_unit_m, camera_unit_m) == expected_m


def test_resolve_depth_unit_rejects_implausible_distances():
    with pytest.raises(DrupeError, match="median depth would be 900 m"):
        resolve_depth_unit(np.full((48, 64), np.float32(900)), None, None)

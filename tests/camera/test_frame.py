import numpy as np
import pytest
from PIL import ExifTags, Image
from support import create_texture, save_image

from drupe import DrupeError, Frame, Intrinsics
from drupe.camera.frame import InvalidFrameError, read_frame

COLOR = create_texture(0)
DEPTH = np.full(COLOR.shape[:2], 900, np.uint16)
INTRINSICS = Intrinsics(200, 200, 100, 75)


@pytest.mark.parametrize("create_frame", [Frame, read_frame])
def test_frame_converts_pil_images(create_frame):
    frame = create_frame(Image.fromarray(COLOR).convert("RGBA"), Image.fromarray(DEPTH), INTRINSICS)
    np.testing.assert_array_equal(frame.color, COLOR, strict=True)
    np.testing.assert_array_equal(frame.depth, DEPTH, strict=True)


def test_read_frame_accepts_bgr_array_without_depth():
    frame = read_frame(COLOR[..., ::-1], None, INTRINSICS, channel_order="bgr")
    np.testing.assert_array_equal(frame.color, COLOR)
    assert frame.depth is None


def test_read_frame_rejects_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3  # 180 degrees, which leaves the size unchanged
    path = save_image(tmp_path / "color.jpg", COLOR, exif=exif)
    with pytest.raises(DrupeError, match=r"color\.jpg: has an EXIF rotation"):
        read_frame(path, DEPTH, INTRINSICS)
    with Image.open(path) as image, pytest.raises(DrupeError, match="EXIF rotation"):
        read_frame(image, DEPTH, INTRINSICS)


@pytest.mark.parametrize("timestamp", ["1700000000.25", "1700000000250", "1700000000250000", "1700000000250000000"])
def test_read_frame_parses_timestamps_from_file_names(tmp_path, timestamp):
    color_path = save_image(tmp_path / f"camera2_color_{timestamp}.png", COLOR)
    frame = read_frame(color_path, save_image(tmp_path / "depth_1700000000.26.png", DEPTH), INTRINSICS)
    assert frame.seconds == pytest.approx(1_700_000_000.25, abs=1e-5)
    assert frame.depth_seconds == pytest.approx(1_700_000_000.26, abs=1e-5)


@pytest.mark.parametrize("depth_seconds", [4.9, 5.1, np.nan])
def test_frame_validation_rejects_timestamp_skew(depth_seconds):
    with pytest.raises(InvalidFrameError, match="maximum skew is 20 ms"):
        Frame(COLOR, DEPTH, INTRINSICS, 5.0, depth_seconds).validate(0.02)


@pytest.mark.parametrize(
    ("frame", "expected_message"),
    [
        (Frame(COLOR, DEPTH[::2, ::2], INTRINSICS), "depth is 100×75, but color is 200×150"),
        (Frame(COLOR, DEPTH), "intrinsics"),
        (Frame(np.zeros((1, 16_001, 3), np.uint8)), "limit"),
    ],
)
def test_frame_validation_rejects_inconsistent_inputs(frame, expected_message):
    with pytest.raises(DrupeError, match=expected_message):
        frame.validate(0.02)

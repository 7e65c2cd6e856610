import json

import numpy as np
import pytest
from support import save_image, save_text

from drupe import DrupeError, Intrinsics
from drupe.camera.frame import InvalidFrame, InvalidFrameError
from drupe.camera.sources.directory import read_directory_frames
from drupe.errors import UsageError

CALIBRATION = {"fx": 16, "fy": 16, "cx": 8, "cy": 6}
FIRST_NUMBER = 8  # numbers cross from 9 to 10, where lexicographic and natural order differ


def save_recording(directory, color_pattern, depth_pattern, frame_count=4):
    """The pixels of each image are equal to its frame number."""
    for number in range(FIRST_NUMBER, FIRST_NUMBER + frame_count):
        save_image(directory / color_pattern.format(number), np.full((12, 16, 3), number, np.uint8))
        save_image(directory / depth_pattern.format(number), np.full((12, 16), number, np.uint16))
    save_text(directory / "Intrinsics.json", json.dumps(CALIBRATION))


@pytest.mark.parametrize(
    ("color_pattern", "depth_pattern", "expected_seconds"),
    [
        ("color/{}.jpg", "depth/{}.png", np.arange(4) / 30),
        ("frame{}_RGB.JPG", "frame{}_Depth.PNG", np.arange(4) / 30),
        ("shot{}/color.png", "shot{}/depth.png", np.arange(4) / 30),
        ("rgb/17000000{:02}.500.png", "depth/17000000{:02}.508.png", 1_700_000_008.5 + np.arange(4)),
    ],
)
def test_read_directory_frames_pairs_and_orders_files(tmp_path, color_pattern, depth_pattern, expected_seconds):
    save_recording(tmp_path, color_pattern, depth_pattern)
    frames = list(read_directory_frames(tmp_path, None))
    assert [frame.color[0, 0, 0] for frame in frames] == [8, 9, 10, 11]
    assert [frame.depth[0, 0] for frame in frames] == [8, 9, 10, 11]
    assert [frame.seconds for frame in frames] == pytest.approx(expected_seconds, abs=1e-3)
    assert {frame.intrinsics for frame in frames} == {Intrinsics(**CALIBRATION)}


def test_read_directory_frames_continues_after_invalid_frames(tmp_path):
    save_recording(tmp_path, "color/17000000{:02}.500.jpg", "depth/17000000{:02}.500.png", frame_count=5)
    for number in range(8, 12):
        save_text(tmp_path / f"pose/17000000{number:02}.500.txt", f"1 0 0 {number}\n0 1 0 0\n0 0 1 0\n0 0 0 1")
    (tmp_path / "color/1700000009.500.jpg").write_bytes(b"")
    (tmp_path / "depth/1700000010.500.png").rename(tmp_path / "depth/1700000010.600.png")

    first, corrupt, skewed, fourth, missing_pose = read_directory_frames(tmp_path, None)
    assert first.transform[:3, 3].tolist() == [8, 0, 0]
    assert fourth.transform[:3, 3].tolist() == [11, 0, 0]
    assert isinstance(corrupt, InvalidFrame)
    assert "1700000009.500.jpg: not a photo" in corrupt.reason
    assert "has no pose file" in missing_pose.reason
    with pytest.raises(InvalidFrameError, match="100 ms apart"):
        skewed.validate(0.02)


def test_read_directory_frames_accepts_color_only(tmp_path):
    save_image(tmp_path / "1.png")
    (frame,) = read_directory_frames(tmp_path, None)
    assert frame.depth is None
    assert frame.size_wh == (200, 150)


def test_read_directory_frames_requires_intrinsics_for_depth(tmp_path):
    save_recording(tmp_path, "color/{}.png", "depth/{}.png")
    (tmp_path / "Intrinsics.json").rename(tmp_path / "depth_intrinsics.json")
    with pytest.raises(UsageError, match="--intrinsics"):
        next(read_directory_frames(tmp_path, None))


def test_read_directory_frames_rejects_duplicate_depth_files(tmp_path):
    save_recording(tmp_path, "color/{}.png", "depth/{}.png")
    np.save(tmp_path / "depth/8.npy", np.ones((12, 16)))
    with pytest.raises(DrupeError, match="same frame"):
        next(read_directory_frames(tmp_path, None))


def test_read_directory_frames_rejects_empty_directory(tmp_path):
    with pytest.raises(DrupeError, match="no color frames"):
        next(read_directory_frames(tmp_path, None))

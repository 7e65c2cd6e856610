"""Every public name of release 0.1.0 still exists."""

import json
from pathlib import Path

from public_api import collect_command_options, collect_output_names, collect_python_names
from support import create_rgbd_scene, save_image, save_synthetic_dataset, save_text

import drupe
from drupe.media.video import write_video
from drupe.synthetic.rgbd_scene import SyntheticCamera
from drupe.synthetic.row_video import SyntheticRow, simulate_camera_path

RELEASED_NAMES = json.loads((Path(__file__).parent / "fixtures/format-1/public_api.json").read_bytes())


def write_command_inputs(directory):
    save_synthetic_dataset(directory / "DATA", {"train": 2, "val": 1})
    write_video(directory / "row.mp4", SyntheticRow(simulate_camera_path(12, 10), (320, 240), 22, 10).render_frames())
    rows = "".join(f"{tree},{40 + 3 * tree},{90 + 7 * tree if tree % 2 else ''}\n" for tree in range(12))
    save_text(directory / "survey.csv", f"tree,seen,counted\n{rows}")
    view = create_rgbd_scene("mango", 4, 0.8)[1]
    save_image(directory / "color.png", view.color)
    save_image(directory / "depth.png", view.depth_mm)
    save_text(directory / "camera.json", json.dumps(SyntheticCamera().to_dict()))


def test_python_names_include_released_names():
    assert set(RELEASED_NAMES["python"]) - set(collect_python_names()) == set()


def test_documented_members_exist():
    from drupe.picking.ros_messages import color_of, depth_of, intrinsics_of, stamp_ns  # noqa: F401

    detector = drupe.load("litchi")
    assert {"detect", "classes", "runtime", "hurried"} - set(dir(detector)) == set()
    members = "xyxy confidence class_id side to_pandas from_pandas to_supervision from_supervision"
    assert set(members.split()) - set(dir(detector.detect(create_rgbd_scene()[1].color))) == set()


def test_command_options_include_released_options():
    assert set(RELEASED_NAMES["options"]) - set(collect_command_options()) == set()


def test_output_keys_include_released_keys(tmp_path, monkeypatch):
    write_command_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert set(RELEASED_NAMES["outputs"]) - set(collect_output_names()) == set()

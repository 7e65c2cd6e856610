import json

import numpy as np
import pytest
from picking.scenes import LITCHI_COUNT, create_litchi_scene, save_litchi_recording
from PIL import Image
from support import compute_center_errors_mm, read_directory_contents, save_text

pytestmark = pytest.mark.usefixtures("stub_runtime")


@pytest.fixture
def input_directory(tmp_path):
    return save_litchi_recording(tmp_path / "input", ["树"])


@pytest.fixture
def run_locate(run_command, input_directory):
    def invoke(*options, images=("color", "depth")):
        paths = (input_directory / subdirectory / "树.png" for subdirectory in images)
        intrinsics_path = input_directory / "intrinsics.json"
        return run_command("locate", *paths, "--intrinsics", intrinsics_path, "--fruit", "litchi", *options)

    return invoke


def test_locate_prints_json_and_writes_outputs(run_locate, input_directory, tmp_path):
    (scene, view), original_inputs = create_litchi_scene(), read_directory_contents(input_directory)
    outcome = run_locate("--json", "--out", tmp_path / "out")
    targets = outcome.json["targets"]
    assert outcome.status == 0
    assert [target["order"] for target in targets] == list(range(1, LITCHI_COUNT + 1))
    assert compute_center_errors_mm([target["position_m"] for target in targets], view.center_m).max() < 2
    diameters_mm = sorted(target["diameter_mm"] for target in targets)
    assert diameters_mm == pytest.approx(sorted(2000 * scene.radii_m.max(1)), abs=2)
    assert json.loads((tmp_path / "out/树.targets.json").read_bytes()) == outcome.json
    assert read_directory_contents(input_directory) == original_inputs

    overlay = np.asarray(Image.open(tmp_path / "out/树.targets.jpg"), np.int16)
    y, x = np.nonzero(np.abs(overlay - np.int16([255, 235, 0])).max(2) < 40)  # only the first target is yellow
    left, top, right, bottom = 4 * np.array(targets[0]["xyxy"])
    assert left < np.median(x) < right
    assert top < np.median(y) < bottom


def test_locate_prints_a_table_in_the_robot_frame(run_locate, tmp_path):
    transform_path = save_text(tmp_path / "mount.txt", "1 0 0 5\n0 1 0 0\n0 0 1 0\n0 0 0 1")
    _, *rows, _, summary = run_locate("--transform", transform_path).stdout.splitlines()
    assert [float(row.split()[1]) for row in rows] == pytest.approx([5] * LITCHI_COUNT, abs=0.15)
    assert summary == f"{LITCHI_COUNT} to pick, in the robot's frame."


def test_locate_prints_skip_reasons(run_locate):
    assert run_locate("--reach", "0.1").stdout == f"Nothing to pick.\n{LITCHI_COUNT} skipped: it is out of reach.\n"


def test_locate_without_depth_needs_an_assumed_diameter(run_locate):
    assert run_locate(images=["color"]).status == 2
    targets = run_locate("--assumed-diameter-mm", 33, "--json", images=["color"]).json["targets"]
    assert [target["diameter_mm"] for target in targets] == [33] * LITCHI_COUNT


def test_locate_rejects_a_malformed_option(run_locate):
    assert run_locate("--reach", "far").status == 2


def test_locate_rejects_swapped_images(run_locate):
    outcome = run_locate(images=["depth", "color"])
    assert outcome.status == 1
    assert "uint8" in outcome.stderr

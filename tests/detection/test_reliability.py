import csv
import json

import numpy as np
import pytest
from PIL import Image
from support import save_image

from drupe import Detections
from drupe.detection.reliability import find_count_warnings
from drupe.media.pyramid import ImagePyramid
from drupe.synthetic.canopy import draw_canopy


@pytest.mark.parametrize(
    ("level", "box_size", "confidences", "expected"),
    [
        (120, 30, [0.9] * 20, []),
        (120, 30, [], []),
        (120, 30, [0.9, 0.35], []),
        (120, 9, [0.9] * 20, ["fruit too small"]),
        (15, 30, [], ["too dark"]),
        (120, 30, [0.9] * 3 + [0.42] * 6 + [0.38] * 6, ["many borderline boxes"]),
        (15, 9, [0.9], ["fruit too small", "too dark"]),
    ],
)
def test_find_count_warnings_names_each_cause(level, box_size, confidences, expected):
    image = ImagePyramid(np.full((300, 400, 3), level, np.uint8))
    boxes = Detections.from_arrays([[0, 0, box_size, box_size]] * len(confidences), confidences)
    assert [warning.partition(":")[0] for warning in find_count_warnings(image, boxes, 0.4)] == expected


def test_count_reports_warning_in_table_files_and_overlay(tmp_path, run_command, stub_runtime):
    image = draw_canopy("litchi", 20, (640, 480), 30)[0]
    save_image(tmp_path / "in/bright.jpg", image)
    save_image(tmp_path / "in/night.jpg", image // 8)
    result = run_command("count", tmp_path / "in", "--fruit", "litchi", "--out", tmp_path / "out")
    assert result.status == 0
    assert ["too dark" in line for line in result.stdout.splitlines() if ".jpg" in line] == [False, True]

    bright, night = json.loads((tmp_path / "out/counts.json").read_bytes())["files"]
    assert bright["warnings"] == []
    assert night["warnings"][0].startswith("too dark")
    assert json.loads((tmp_path / "out" / night["boxes"]).read_bytes())["warnings"] == night["warnings"]
    rows = csv.DictReader((tmp_path / "out/counts.csv").read_text("utf-8-sig").splitlines())
    assert [row["warnings"] for row in rows] == ["", "; ".join(night["warnings"])]
    warning_line = np.asarray(Image.open(tmp_path / "out" / night["overlay"]))[-16:].astype(int)
    assert (warning_line[..., 0] - warning_line[..., 2]).max() > 120  # amber text

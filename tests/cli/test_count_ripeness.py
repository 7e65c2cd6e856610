import csv
import json
from pathlib import PurePath

import cv2
import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD
from support import create_texture, save_image

import drupe
from drupe.counting.batch import count_inputs
from drupe.counting.inputs import InputFile
from drupe.detection.region import Region
from drupe.media.video import write_video
from drupe.report.count_parquet import write_parquet
from drupe.synthetic.row_video import render_pan
from drupe.visualization.detections import STAGE_COLORS

pytestmark = pytest.mark.usefixtures("stub_runtime")

ORANGE, RED = (230, 125, 20), (170, 25, 40)  # the stub runtime detects both
EXPECTED = {"unripe": 0, "turning": 2, "ripe": 4}


def draw_branch():
    image = (create_texture(0, (640, 200)) * [0.1, 0.5, 0.2] + [0, 20, 0]).astype(np.uint8)
    for index, color in enumerate([ORANGE, ORANGE, RED, RED, RED, RED]):
        cv2.circle(image, (120 + 80 * index, 70 + 60 * (index % 2)), 15, color, -1)
    return image


@pytest.fixture
def run_count(tmp_path, run_command):
    save_image(tmp_path / "in/tree.png", draw_branch())
    return lambda *options: run_command("count", tmp_path / "in", "--out", tmp_path / "out", "--json", *options).json


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_count_writes_ripeness_to_each_output(tmp_path, run_count):
    (tmp_path / "in/broken.jpg").write_text("not an image")
    document = run_count("--fruit", "litchi")
    assert document["ripeness"] == document["files"][0]["ripeness"] == EXPECTED
    fruit = json.loads((tmp_path / "out/boxes/tree.json").read_text())["fruit"]
    assert {(entry["color"], entry["ripeness"]) for entry in fruit} == {("#e67d14", "turning"), ("#aa1928", "ripe")}
    assert [row[-3:] for row in read_rows(tmp_path / "out/counts.csv")] == [
        ["ripeness_unripe", "ripeness_turning", "ripeness_ripe"],
        ["0", "2", "4"],
        ["", "", ""],
    ]
    overlay = np.array(Image.open(tmp_path / "out/overlays/tree.jpg"), int)
    for stage, x in (("turning", 120), ("ripe", 280)):
        assert np.abs(overlay[50:90, x - 20 : x + 20] - STAGE_COLORS[stage]).max(axis=2).min() < 30
    assert not (tmp_path / "out/counts.geojson").exists()


def test_count_recounts_with_other_ripeness_limits(run_count):
    assert run_count("--fruit", "litchi")["ripeness"] == EXPECTED
    assert run_count("--fruit", "litchi", "--ripeness-limits", "70,95")["ripeness"] == {
        "unripe": 2,
        "turning": 4,
        "ripe": 0,
    }


def test_count_gives_mango_color_but_no_stages(tmp_path, run_count):
    assert run_count("--fruit", "mango")["files"][0]["ripeness"] is None
    assert read_rows(tmp_path / "out/counts.csv")[0][-1] == "warnings"
    fruit = json.loads((tmp_path / "out/boxes/tree.json").read_text())["fruit"]
    assert {(entry["color"], entry["ripeness"]) for entry in fruit} == {("#e67d14", None), ("#aa1928", None)}


def test_count_gives_each_fruit_of_a_video_one_stage(tmp_path):
    write_video(tmp_path / "row.mp4", render_pan(draw_branch(), 40))
    [file_count] = drupe.count_files(tmp_path / "row.mp4", "litchi")
    assert (file_count.count, file_count.ripeness) == (6, EXPECTED)


def test_write_parquet_includes_ripeness(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    results = drupe.count_files(draw_branch(), "litchi", tmp_path, summary_only=True)
    write_parquet(results.output_directory, results)
    [row] = parquet.read_table(tmp_path / "counts.parquet").to_pylist()
    assert row["ripeness"] == EXPECTED
    assert sorted(entry["ripeness"] for entry in row["fruit"]) == ["ripe"] * 4 + ["turning"] * 2


def test_count_writes_geojson_of_the_photos_with_gps(tmp_path, run_count):
    exif = Image.Exif()
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "S",
        GPS.GPSLatitude: (23.0, 30.0, 0.0),
        GPS.GPSLongitudeRef: "E",
        GPS.GPSLongitude: (113.0, 15.0, 0.0),
    }
    path = save_image(tmp_path / "in/荔枝.jpg", draw_branch(), exif=exif)
    run_count("--fruit", "litchi")
    [feature] = json.loads((tmp_path / "out/counts.geojson").read_text())["features"]
    assert feature["geometry"] == {"type": "Point", "coordinates": [113.25, -23.5]}
    assert feature["properties"].items() >= {"path": str(path), "count": 6, "ripeness_ripe": 4}.items()

    path.unlink()
    run_count("--fruit", "litchi")
    assert json.loads((tmp_path / "out/counts.geojson").read_text()) == {"type": "FeatureCollection", "features": []}


def test_count_inputs_applies_a_region_to_its_own_file(tmp_path):
    inputs = [InputFile(tmp_path / name, PurePath(name), draw_branch()) for name in ("left", "whole")]
    left, whole = count_inputs(drupe.load("litchi"), inputs, regions={inputs[0].path: Region("0,0,0.5,1")})
    assert (left.ripeness, whole.ripeness) == ({"unripe": 0, "turning": 2, "ripe": 1}, EXPECTED)

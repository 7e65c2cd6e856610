import csv
import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import SURVEY_CSV, save_image, save_text

import drupe
from drupe.media.video import write_video
from drupe.synthetic.canopy import draw_canopy
from drupe.synthetic.row_video import render_pan


def test_estimate_needs_only_counts(tmp_path, run_command):
    path = save_text(tmp_path / "survey.csv", SURVEY_CSV)
    result = run_command("estimate", path, "--trees", 50, "--fruit-grams", 20, "--area", 0.5, "--json")
    (block,) = result.json["blocks"]
    expected = {"visible_fruit": 15_000, "fruit": 30_000, "kilograms": 600, "tonnes_per_ha": 1.2, "hand_only": 1e5 / 3}
    assert result.status == 0
    assert {name: block[name]["estimate"] for name in expected} == pytest.approx(expected)
    assert block["fruit"]["low"] < 30_000 < block["fruit"]["high"]
    assert "photograph more trees" in block["advice"]


def test_estimate_without_manual_counts_gives_only_visible_fruit(tmp_path, run_command):
    path = save_text(tmp_path / "survey.csv", "tree,seen\n1,10\n2,30\n")
    (block,) = run_command("estimate", path, "--trees", 10, "--fruit-grams", 20, "--json").json["blocks"]
    assert block["fruit"] is None
    assert block["kilograms"] is None
    assert block["visible_fruit"]["estimate"] == 200
    assert "visible fruit, which is not a yield" in run_command("estimate", path, "--trees", 10).stdout


def test_estimate_counts_directory_with_duplicates_and_damaged_file(tmp_path, run_command, stub_runtime):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (23.0, 30.0, 0.0), 3: "E", 4: (113.0, 15.0, 0.0)}
    block = tmp_path / "farm" / "=1+1 & $x^$"
    for tree in range(1, 6):
        for side in range(2):
            image, _ = draw_canopy("litchi", tree + side, (320, 240), 26, tree)
            save_image(block / str(tree) / f"{side}.jpg", image, exif=exif)
    shutil.copy(block / "1/0.jpg", block / "1/0 copy.jpg")
    write_video(block / "2/0.mov", render_pan(draw_canopy("litchi", 9, (320, 240), 26)[0], 5))
    (block / "3/1.jpg").unlink()
    write_video(block / "3/1.mp4", render_pan(draw_canopy("litchi", 4, (480, 240), 26)[0], 30))
    (block / "5/1.jpg").write_bytes(b"damaged")
    rows = "".join(f"{block.name},{tree},{6 * tree + 3}\n" for tree in (1, 2, 3))
    options = (
        "--hand-counts",
        save_text(tmp_path / "hand.csv", f"block,tree,counted\n{rows}"),
        "--out",
        tmp_path / "out",
    )

    result = run_command("estimate", block.parent, "--trees", 10, "--fruit", "litchi", *options, "--json")

    assert result.status == 1
    assert "tree 5" in result.stderr
    assert result.json["farm"]["fruit"]["estimate"] == pytest.approx(10 * 3 * np.mean([3, 5, 7, 9]))
    features = json.loads((tmp_path / "out/trees.geojson").read_bytes())["features"]
    assert [feature["properties"]["seen"] for feature in features] == [3, 5, 7, 9, None]
    assert features[0]["geometry"]["coordinates"] == [113.25, 23.5]
    assert "\n'=1+1" in (tmp_path / "out/blocks.csv").read_text("utf-8")


def test_report_escapes_text_and_is_self_contained(tmp_path, run_command):
    text = "block," + SURVEY_CSV.replace("\n", "\n<b>x{0}</b>,").removesuffix("<b>x{0}</b>,")
    run_command("estimate", save_text(tmp_path / "survey.csv", text), "--trees", 50, "--out", tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "<b>x" not in page
    assert "&lt;b&gt;x{0}" in page
    assert "30,000" in page
    assert page.count('src="') == page.count('src="data:') == 2


def test_plan_writes_stratified_sheet_that_reads_back(tmp_path, run_command):
    path = tmp_path / "sheet.csv"
    command = ("plan", "--trees", 400, "--trees-per-row", 25, "--seed", 1, "--out", path, "--json")
    (plan,) = run_command(*command).json["blocks"]
    with path.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    positions = sorted({25 * (int(row["row"]) - 1) + int(row["tree"]) for row in rows})
    assert len(positions) == plan["photograph"]
    assert len(rows) == 2 * len(positions)
    assert np.diff(positions).max() < 2 * np.ceil(400 / len(positions))
    assert positions[-1] <= 400
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"seen": 10, "counted": 30 if "count" in row["task"] else ""} for row in rows)
    farm = drupe.estimate(path, 400).farm
    assert farm.fruit.value == 12_000
    assert farm.measured_count == plan["hand_count"]
    assert run_command(*command).status == 2


def test_estimate_counts_each_region_with_its_blocks_model(tmp_path, run_command, stub_runtime):
    image, boxes = draw_canopy("litchi", 12, (320, 240), 26)
    save_image(tmp_path / "pair.png", image)
    save_image(tmp_path / "other.png", image[::-1])
    rows = 'A,1,pair.png,"0,0,0.5,1"\nA,2,pair.png,0.5 0 1 1\nB,1,other.png,\nB,2,other.png,0 0 1 1\n'
    table = save_text(tmp_path / "survey.csv", f"block,tree,photo,region\n{rows}")
    blocks = save_text(tmp_path / "blocks.csv", "block,trees,fruit\nA,10,litchi\nB,10,apple\n")
    document = run_command("estimate", table, "--blocks", blocks, "--json").json
    left_count = int((boxes.center_xy[:, 0] < 160).sum())
    assert [tree["seen"] for tree in document["trees"]] == [left_count, 12 - left_count, 12, 12]
    assert document["blocks"][0]["ripeness"]["ripe"]["estimate"] == 1
    assert document["blocks"][1]["ripeness"] is None


def test_report_names_its_basis_and_explains_missing_tonnes(tmp_path, run_command):
    rows = "".join(f"{block},2024-06-17,{row}\n" for block in "AB" for row in SURVEY_CSV.splitlines()[1:])
    table = save_text(tmp_path / "survey.csv", f"block,date,tree,seen,counted\n{rows}")
    blocks = save_text(tmp_path / "blocks.csv", "block,trees,area_ha,fruit_grams\nA,50,0.25,21\nB,70,0.5,\n")
    run_command("estimate", table, "--blocks", blocks, "--crop", "litchi", "--farm", "Hillside", "--out", tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    for expected in ("Hillside", "litchi", "2024-06-17", "0.75", "120", "21.0", "Only these blocks: A", "0.630"):
        assert expected in page
    assert "Block B: There are no tonnes, because no fruit weight was given." in page
    assert "`" not in page


def test_block_name_is_not_prefixed_twice(tmp_path, run_command):
    text = "block," + SURVEY_CSV.replace("\n", "\nBlock A,").removesuffix("Block A,")
    result = run_command("estimate", save_text(tmp_path / "survey.csv", text), "--trees", 50)
    assert result.stdout.startswith("Block A (")

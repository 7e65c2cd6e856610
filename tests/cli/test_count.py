import csv
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from counting_support import STUB_COMMAND, get_counts, save_canopy
from PIL import Image
from support import read_directory_contents, save_image, save_text

from drupe.datasets.reader import read_dataset
from drupe.detection.runtime import list_installed_runtimes
from drupe.media.video import VideoReader, write_video
from drupe.synthetic.canopy import draw_canopy
from drupe.synthetic.row_video import render_pan


@pytest.fixture
def run_count(tmp_path, run_command, stub_runtime):
    """Run `drupe count --json` into tmp_path/out."""
    return lambda *arguments: run_command("count", *arguments, "--fruit", "litchi", "--out", tmp_path / "out", "--json")


def read_csv(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_count_handles_unicode_duplicate_names_and_system_files(tmp_path, run_command, stub_runtime):
    images, output = tmp_path / "荔枝 园", tmp_path / "out"
    for name, count in {"a/IMG_0001.JPG": 3, "b/IMG_0001.JPG": 5, "b/img_0001.png": 7, "树1.jpeg": 9}.items():
        save_canopy(images / name, count)
    for name in (".DS_Store", "a/._IMG_0001.JPG", "Thumbs.db", "__MACOSX/a.jpg"):
        save_text(images / name, "system file")
    original_contents = read_directory_contents(images)

    result = run_command("count", images, images / "树1.jpeg", "--fruit", "Litchi", "--out", output, "--json")
    assert result.status == 0
    assert result.json["total"] == 24
    assert sorted(get_counts(result.json)) == [3, 5, 7, 9]
    assert result.json == json.loads((output / "counts.json").read_bytes())
    for entry in result.json["files"]:
        assert len(json.loads((output / entry["boxes"]).read_bytes())["fruit"]) == entry["count"]
    assert len({entry["overlay"].lower() for entry in result.json["files"]}) == 4
    assert read_directory_contents(images) == original_contents


def test_count_reports_unreadable_files_instead_of_zero(tmp_path, run_count):
    save_canopy(tmp_path / "in/valid.jpg", 4)
    truncated = save_canopy(tmp_path / "in/truncated.jpg", 4)
    truncated.write_bytes(truncated.read_bytes()[:9000])
    save_text(tmp_path / "in/raw.DNG", "raw")
    result = run_count(tmp_path / "in", tmp_path / "missing.jpg")
    assert result.status == 1
    assert get_counts(result.json) == [4]
    assert len(result.json["failed"]) == 3
    for name in ("truncated.jpg", "raw.DNG", "missing.jpg"):
        assert name in result.stderr
    assert [row["count"] for row in read_csv(tmp_path / "out/counts.csv")] == ["4", "", "", ""]


def test_count_skips_overlays_and_preserves_edited_ones(tmp_path, run_count):
    save_canopy(tmp_path / "tree.jpg", 6)
    run_count(tmp_path)
    overlay = tmp_path / "out/overlays/tree.jpg"
    shutil.copy(overlay, tmp_path / "copied.jpg")
    Image.open(overlay).crop().save(overlay, comment=b"edited")
    result = run_count(tmp_path, "--flip")
    assert result.status == 0
    assert get_counts(result.json) == [6]
    assert "kept" in result.stderr
    assert Image.open(overlay).info["comment"] == b"edited"


def test_count_reports_an_overlay_that_is_named_or_the_only_input(tmp_path, run_count):
    image = save_canopy(tmp_path / "tree.jpg", 1)
    run_count(image)
    (tmp_path / "copies").mkdir()
    overlay = shutil.copy(tmp_path / "out/overlays/tree.jpg", tmp_path / "copies/copied.jpg")
    for paths in ([overlay, image], [overlay.parent]):
        result = run_count(*paths)
        assert result.status == 1
        assert "copied.jpg: is an overlay" in result.stderr


def test_count_escapes_formulas_and_prints_markup_literally(tmp_path, run_command, stub_runtime, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_canopy(tmp_path / "=SUM(1)[red].jpg", 2)
    assert "=SUM(1)[red].jpg" in run_command("count", ".", "--fruit", "litchi", "--out", "out").stdout
    assert "\n'=SUM(1)[red].jpg,2" in (tmp_path / "out/counts.csv").read_text("utf-8")


def test_count_table_has_a_warning_column_only_if_needed(tmp_path, run_command, stub_runtime):
    save_canopy(tmp_path / "tree.jpg", 2)
    assert "Warnings" not in run_command("count", tmp_path, "--fruit", "litchi").stdout
    save_image(tmp_path / "night.jpg", np.zeros((64, 64, 3), np.uint8))
    stdout = run_command("count", tmp_path, "--fruit", "litchi").stdout
    assert re.search(r"night\.jpg( +0){4} +too dark\n", stdout)
    assert re.search(r"Total +2 +0 +0 +2\n", stdout)


@pytest.mark.parametrize("label_format", ["yolo", "voc", "coco"])
def test_count_writes_readable_labels(tmp_path, run_count, label_format):
    save_canopy(tmp_path / "in/a/tree.jpg", 6)
    save_canopy(tmp_path / "in/b/tree.jpg", 2)
    assert run_count(tmp_path / "in", "--labels", label_format).status == 0
    shutil.copytree(tmp_path / "in", tmp_path / "out/images")
    dataset = read_dataset(tmp_path / "out")
    assert [(image.file.path.parent.name, len(image.boxes)) for image in dataset.images] == [("a", 6), ("b", 2)]
    assert dataset.classes == ["litchi"]
    assert dataset.issues == []


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--fruit durian",
        "--fruit litchi --confidence 2",
        "--fruit litchi --runtime x",
        "--fruit litchi --region 0,0,300,200",
        "--fruit litchi --labels yolo",
    ],
)
def test_count_exits_with_2_on_a_usage_error(tmp_path, run_command, options):
    result = run_command("count", tmp_path, *options.split(), "--json")
    assert result.status == 2
    assert result.stdout == ""
    assert result.stderr.startswith("drupe: ")


def test_count_ignores_fruit_outside_the_region(tmp_path, run_count):
    image, ground_truth = draw_canopy("litchi", 30, (600, 400), 28)
    path = save_image(tmp_path / "tree.jpg", image)
    x, y = (ground_truth.center_xy / (600, 400)).T
    for region, is_inside in {"0,0,0.5,1": x < 0.5, "0,0 1,0 0,0.9": x + y / 0.9 < 1}.items():
        assert run_count(path, "--region", region).json["total"] == is_inside.sum()


def test_count_writes_video_results_and_skips_them_later(tmp_path, run_count):
    image, _ = draw_canopy("litchi", 30, (800, 300), 26)
    write_video(tmp_path / "row.mp4", render_pan(image, 40))
    write_video(tmp_path / "IMG_1.MOV", render_pan(image, 5))  # a Live Photo's clip
    save_image(tmp_path / "IMG_1.JPG", image)
    _, entry = run_count(tmp_path).json["files"]
    assert entry["count"] == 30
    assert entry["frames"] == 40

    mot_table = np.loadtxt(tmp_path / "out" / entry["tracks"], delimiter=",")
    frame_numbers, track_ids = set(mot_table[:, 0]), set(mot_table[:, 1])
    assert mot_table.shape[1] == 10
    assert frame_numbers == set(range(1, 41))
    assert len(track_ids) == 30
    assert {int(row["id"]) for row in read_csv(tmp_path / "out" / entry["fruit"]) if row["row"] == "near"} == track_ids
    overlay = (tmp_path / "out" / entry["overlay"]).rename(tmp_path / "moved.mp4")
    assert len(list(VideoReader(overlay).read_frames())) == 40
    assert run_count(tmp_path).json["total"] == 60


def test_count_of_a_black_video_is_zero(tmp_path, run_count):
    write_video(tmp_path / "black.mp4", ((index / 30, np.zeros((64, 64, 3), np.uint8)) for index in range(9)))
    assert get_counts(run_count(tmp_path / "black.mp4").json) == [0]


def test_demo_counts_synthetic_images_and_says_so(tmp_path, run_command, stub_runtime):
    result = run_command("demo", "--out", tmp_path)
    assert result.status == 0
    assert "drawn, not photographed" in result.stdout
    counts = get_counts(json.loads((tmp_path / "counts.json").read_bytes()))
    assert counts == pytest.approx([12, 80, 600], rel=0.05)
    true_count = int(re.search(r"holds ([\d,]+) fruit", result.stdout)[1].replace(",", ""))
    estimate = json.loads((tmp_path / "survey/estimate.json").read_bytes())["farm"]["fruit"]
    assert estimate["low"] < true_count < estimate["high"]
    assert (tmp_path / "survey/report.html").read_text("utf-8").count("data:image/jpeg") == 12


def run_with_resource_limit(command, limit_name, limit_bytes):
    resource = pytest.importorskip("resource", reason="this system has no resource limits")
    return subprocess.run(
        [*map(str, command), "--fruit", "litchi", "--threads", "1"],
        preexec_fn=lambda: resource.setrlimit(getattr(resource, limit_name), (limit_bytes, limit_bytes)),
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )


def test_count_rejects_an_oversized_image_within_a_memory_limit(tmp_path):
    Image.new("1", (22_000, 22_000)).save(tmp_path / "huge.png")  # 1.9 GB as RGB
    save_canopy(tmp_path / "tree.jpg", 3)
    command = (sys.executable, "-m", "drupe", "count", tmp_path, "--json")  # the real runtime's memory counts too
    process = run_with_resource_limit(command, "RLIMIT_DATA", 1_000_000_000)
    assert process.returncode == 1
    assert get_counts(json.loads(process.stdout)) == [3]
    assert "huge.png: larger than the limit" in process.stderr


@pytest.mark.parametrize("max_file_bytes", [5000, 100_000])  # too few for the cache, or for the overlay
def test_count_leaves_no_partial_files_on_a_full_disk(tmp_path, max_file_bytes):
    image = save_image(tmp_path / "tree.jpg", draw_canopy("litchi", 9, (1200, 900), 60)[0])
    command = (*STUB_COMMAND, "count", image, "--out", tmp_path / "out")
    process = run_with_resource_limit(command, "RLIMIT_FSIZE", max_file_bytes)
    assert process.returncode == 1
    assert process.stderr.startswith("drupe: ")
    assert "Traceback" not in process.stderr
    assert [path for path in read_directory_contents(tmp_path / "out") if path.suffix in (".partial", ".jpg")] == []


OFFLINE_SCRIPT = """
import sys
def reject_network_access(event, arguments):
    if event.startswith(("socket.connect", "socket.getaddr", "socket.sendto", "subprocess.", "os.fork")):
        print("attempted", event, file=sys.stderr)
        raise PermissionError(event)
sys.addaudithook(reject_network_access)
from drupe.cli.main import main
try:
    main(sys.argv[1:])
finally:
    assert not {"torch", "openvino_telemetry", "av", "matplotlib", "pandas", "scipy"} & set(sys.modules)
"""


@pytest.mark.parametrize("runtime", list_installed_runtimes())
def test_count_uses_no_network_heavy_imports_or_home_directory(tmp_path, runtime):
    home = tmp_path / "home"
    home.mkdir()
    # Both runtimes disable telemetry if CI's variables are set, so those must not be inherited.
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "SYSTEMROOT") if name in os.environ}
    environment |= dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA", "TMPDIR"), str(home))
    arguments = ["count", save_canopy(tmp_path / "tree.jpg", 5), "--fruit", "litchi", "--runtime", runtime, "--json"]
    command = [sys.executable, "-c", OFFLINE_SCRIPT, *arguments]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.stderr == ""
    assert process.returncode == 0
    document = json.loads(process.stdout)
    assert document["total"] == 5
    assert document["model"]["runtime"] == runtime
    assert list(home.iterdir()) == []

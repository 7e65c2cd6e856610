import csv
import json
from functools import partial
from pathlib import Path, PurePath

import numpy as np
import pytest
from counting_support import draw_fruit, save_canopy, save_numbered_images
from PIL import Image
from support import read_directory_contents

import drupe
from drupe.api.counting import count_files
from drupe.counting.inputs import InputFile
from drupe.counting.results import CountResults, FileCount, ModelInfo
from drupe.errors import UsageError
from drupe.i18n import Message
from drupe.visualization.figures import encode_png

pytestmark = pytest.mark.usefixtures("stub_runtime")


def create_results(file_count, classes=("ripe", "unripe")):
    files = [
        FileCount(InputFile(Path(f"<b>${index}_$.jpg"), PurePath(f"${index}_$")), (8, 8), dict.fromkeys(classes, index))
        for index in range(file_count)
    ]
    return CountResults(files, [], list(classes), ModelInfo("litchi", "int8", "onnxruntime", 0.5))


def test_count_files_writes_the_same_files_as_the_command(tmp_path, run_command):
    images = save_numbered_images(tmp_path / "in", 2)
    run_command("count", images, "--fruit", "litchi", "--out", tmp_path / "command", "--labels", "coco")
    count_files(str(images), "litchi", str(tmp_path / "python"), labels="coco")
    for name in ("counts.json", "counts.csv", "boxes/0001.json", "overlays/0001.jpg"):
        assert (tmp_path / "python" / name).read_bytes() == (tmp_path / "command" / name).read_bytes()


def test_count_files_writes_nothing_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = save_canopy(tmp_path / "tree.jpg", 3)
    assert count_files(path, drupe.load("litchi")).total == 3
    assert list(read_directory_contents(tmp_path)) == [path]


def test_count_files_accepts_paths_pil_images_and_arrays(tmp_path):
    sources = [save_canopy(tmp_path / "tree.jpg", 1), Image.fromarray(draw_fruit(2)), draw_fruit(3)]
    progress = []
    results = count_files(sources, partial(drupe.load, "litchi"), tmp_path / "out", on_progress=progress.append)
    assert [file_count.count for file_count in results] == [1, 2, 3]
    assert [file_count.path.name for file_count in results] == ["tree.jpg", "image-1", "image-2"]
    assert json.loads((tmp_path / "out/boxes/image-2.json").read_bytes())["count"] == 3
    assert progress == pytest.approx([1 / 3, 2 / 3, 1])


def test_count_files_never_reuses_the_count_of_an_array(tmp_path):
    assert count_files(draw_fruit(2), "litchi", tmp_path).total == 2
    assert count_files(draw_fruit(5), "litchi", tmp_path).total == 5


def test_count_files_accepts_a_bgr_batch():
    batch = np.stack([draw_fruit(2), draw_fruit(4)])[..., ::-1]
    assert [file_count.count for file_count in count_files(batch, "litchi", channel_order="bgr")] == [2, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "yolo"}, "labels requires output_directory"),
        ({"labels": "csv", "output_directory": "out"}, "labels must be one of"),
        ({"confidence": 2, "output_directory": "out"}, "confidence must be"),
        ({"threads": 0}, "threads must be"),
        ({"paths": [np.zeros((4, 4), np.uint8)]}, "shape"),
        ({"paths": None}, "got NoneType"),
    ],
)
def test_count_files_rejects_invalid_arguments(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        count_files(**{"paths": [], "detector": "litchi"} | options)
    assert list(tmp_path.iterdir()) == []


def test_to_pandas_matches_counts_csv(tmp_path):
    results = count_files([save_canopy(tmp_path / "tree.jpg", 3), tmp_path / "missing.jpg"], "litchi", tmp_path / "out")
    [failure] = results.failures
    assert isinstance(failure.message, Message)
    table = results.to_pandas()
    with (tmp_path / "out/counts.csv").open(encoding="utf-8-sig") as file:
        assert list(table.columns) == next(csv.reader(file))
    assert table["count"][0] == 3
    assert table["count"].isna().tolist() == [False, True]
    assert table["error"][1] == failure.message


def test_to_pandas_has_a_column_for_each_class():
    table = create_results(3).to_pandas()
    assert table[["count", "ripe", "unripe"]].sum().tolist() == [6, 3, 3]


def test_to_pandas_allows_a_class_named_like_another_column():
    assert create_results(2, ("path", "latitude")).to_pandas().iloc[1, 1:4].tolist() == [2, 1, 1]


def test_html_is_escaped_and_states_its_row_limit():
    html = create_results(30)._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html
    assert "870 fruit in 30 files" in html
    assert "to_pandas() has every row" in html


@pytest.mark.parametrize(("file_count", "x_label"), [(0, "fruit"), (3, "fruit"), (50, "fruit per file")])
def test_plot_draws_bars_or_a_histogram(file_count, x_label):
    figure = create_results(file_count).plot()
    assert figure.axes[0].get_xlabel() == x_label
    assert encode_png(figure).startswith(b"\x89PNG")

"""The Python calls of drupe.api.datasets, and the `drupe data` commands that wrap them."""

import json
import shutil

import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from support import create_texture, read_directory_contents, save_image, save_text

from drupe.api.datasets import augment_dataset, check_dataset, convert_dataset, split_dataset
from drupe.datasets.reader import read_dataset
from drupe.errors import DrupeError, UsageError
from drupe.media.image import ImageFile


def save_dataset(root, splits):
    """Write a YOLO dataset with one image of two boxes for each element of `splits`."""
    for index, split in enumerate(splits):
        save_image(root / split / f"image{index}.jpg", create_texture(index, (160, 120)))
        save_text(root / split / f"image{index}.txt", "0 .25 .5 .15 .2\n0 .75 .5 .15 .2")
    save_text(root / "classes.txt", "<ripe>")
    return root


@pytest.fixture
def dataset_directory(tmp_path):
    return save_dataset(tmp_path / "set", ["train", "train", "val"])


def test_check_dataset_summarizes_each_split(dataset_directory):
    audit = check_dataset(str(dataset_directory))
    table = audit.to_pandas().set_index("split")
    assert audit.passed
    assert table["photos"].to_dict() == {"train": 2, "val": 1}
    assert table["by_class.<ripe>"].to_dict() == {"train": 4, "val": 2}
    assert table["size_px.p50"].tolist() == [24, 24]
    assert "&lt;ripe&gt;" in audit._repr_html_()
    assert isinstance(audit.plot(), Image.Image)
    assert isinstance(audit.plot("box_sizes"), Figure)


def test_check_command_reports_leak_with_status_1(dataset_directory, tmp_path, run_command):
    shutil.copy(dataset_directory / "train/image0.jpg", dataset_directory / "val/image2.jpg")
    result = run_command("data", "check", dataset_directory, "--json", "--out", tmp_path / "report")
    assert result.status == 1
    assert [[image["split"] for image in pair] for pair in result.json["leaks"]] == [["train", "val"]]
    assert json.loads((tmp_path / "report/check.json").read_text()) == result.json
    assert ImageFile.open(tmp_path / "report/contact-sheet.jpg").is_overlay
    assert ImageFile.open(tmp_path / "report/box-sizes.png").is_overlay
    assert "Mended: 0, skipped: 0, duplicates: 0, leaks: 1." in run_command("data", "check", dataset_directory).stdout


def test_split_dataset_defaults_to_8_1_1_and_groups_by_dataframe_column(tmp_path):
    source = save_dataset(tmp_path / "set", [""] * 20)
    tags = pd.DataFrame({"photo": [f"image{index}.jpg" for index in range(20)], "Tree": [*range(10)] * 2})
    result = split_dataset(source, tmp_path / "new", group="tree", tags=tags)
    split_by_stem = {image.file.path.stem: image.split for image in read_dataset(result.directory).images}
    assert result.image_counts == {"train": 16, "val": 2, "test": 2}
    assert all(split_by_stem[f"image{index}"] == split_by_stem[f"image{index + 10}"] for index in range(10))


def test_split_command_groups_by_table_column(dataset_directory, tmp_path, run_command):
    table = save_text(tmp_path / "trees.csv", "photo,Tree\nimage0.jpg,a\nimage1.jpg,b\nimage2.jpg,A\n")
    options = "--ratio", "2:1", "--group", "tree", "--tags", table, "--to", "voc"
    assert run_command("data", "split", dataset_directory, *options, "--out", tmp_path / "new").status == 0
    dataset = read_dataset(tmp_path / "new")
    assert dataset.format_name == "VOC"
    assert [image.split for image in dataset.images] == ["train", "val", "train"]


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"ratio": "8:1:1:1"}, "ratio must look like"),
        ({"ratio": (8, -1)}, "no negative part"),
        ({"group": "date"}, "have no date"),
        ({"group": "folder"}, "3 splits need"),
        ({"group": "tree"}, "must be folder or date"),
        ({"tags": "trees.csv"}, "needs --group"),
        ({"seed": -1}, "seed must be"),
        ({"label_format": "cvat"}, "label_format must be"),
    ],
)
def test_split_dataset_rejects_invalid_options(dataset_directory, tmp_path, options, expected_error):
    with pytest.raises(DrupeError, match=expected_error):
        split_dataset(dataset_directory, tmp_path / "new", **options)
    assert not (tmp_path / "new").exists()


def test_convert_dataset_returns_counts_and_reports_progress(dataset_directory, tmp_path):
    fractions = []
    result = convert_dataset(dataset_directory, str(tmp_path / "new"), "coco", on_progress=fractions.append)
    assert read_dataset(result.directory).format_name == "COCO"
    assert result.to_pandas().to_dict("list") == {"split": ["train", "val"], "photos": [2, 1]}
    assert fractions == pytest.approx([1 / 3, 2 / 3, 1])
    assert "<td>train</td>" in result._repr_html_()
    assert isinstance(result.plot(), Image.Image)


def test_convert_command_reports_skipped_image_with_status_1(dataset_directory, tmp_path, run_command):
    (dataset_directory / "train/image0.txt").unlink()
    result = run_command("data", "convert", dataset_directory, "--to", "voc", "--out", tmp_path / "new")
    assert result.status == 1
    assert "image0.jpg: has no labels" in result.stderr
    assert len(read_dataset(tmp_path / "new").images) == 2


@pytest.mark.parametrize("output_name", ["nonempty", "set/converted"])
def test_convert_command_rejects_nonempty_or_nested_output(dataset_directory, tmp_path, run_command, output_name):
    save_text(tmp_path / "nonempty/notes.txt", "notes")
    original_contents = read_directory_contents(tmp_path)
    assert run_command("data", "convert", dataset_directory, "--to", "voc", "--out", tmp_path / output_name).status == 2
    assert read_directory_contents(tmp_path) == original_contents


def test_augment_command_multiplies_only_training_split(dataset_directory, tmp_path, run_command):
    assert run_command("data", "augment", dataset_directory, "--out", tmp_path / "new").status == 0
    audit = check_dataset(tmp_path / "new")
    assert {split: statistics.image_count for split, statistics in audit.splits.items()} == {"train": 20, "val": 1}
    assert audit.leaks == []


def test_augment_dataset_does_not_depend_on_the_core_count(dataset_directory, tmp_path, monkeypatch):
    contents = []
    for core_count, seed in ((1, 0), (5, 0), (5, 1)):
        monkeypatch.setattr("os.cpu_count", lambda core_count=core_count: core_count)
        result = augment_dataset(dataset_directory, tmp_path / f"{core_count}-{seed}", times=5, seed=seed)
        contents.append({path.name: path.read_bytes() for path in result.directory.rglob("*.*")})
    assert contents[0] == contents[1] != contents[2]


@pytest.mark.parametrize(
    ("row", "extent_columns"), [("20,30,60,70", ["x2=c", "y2=d"]), ("20,30,40,40", ["bbox_width=c", "bbox_height=d"])]
)
def test_convert_command_maps_table_headers(tmp_path, run_command, row, extent_columns):
    save_image(tmp_path / "set/tree.jpg", create_texture(0, (160, 120)))
    save_text(tmp_path / "set/boxes.csv", f"照片,Stage,From left,From top,c,d,angle\ntree.jpg,ripe,{row},7")
    command = "data", "convert", tmp_path / "set", "--to", "voc", "--out", tmp_path / "new"
    assert run_command(*command).status == 1
    assert run_command(*command, "--column", "x9=c").status == 2
    columns = ["photo=照片", "class=stage", "x1=From left", "y1=From top", "ignore=angle", *extent_columns]
    assert run_command(*command, *(f"--column={column}" for column in columns)).status == 0
    dataset = read_dataset(tmp_path / "new")
    assert (dataset.classes, dataset.images[0].boxes.xyxy.tolist()) == (["ripe"], [[20, 30, 60, 70]])


@pytest.mark.parametrize(
    ("command", "options"), [("evaluate", ["--fruit", "litchi"]), ("train", []), ("ablate", ["--table", "litchi-2"])]
)
def test_model_commands_map_table_headers(tmp_path, monkeypatch, run_command, stub_runtime, command, options):
    def reject_dataset(self, dataset):
        raise DrupeError(f"read {dataset.images[0].boxes.xyxy.tolist()}")

    monkeypatch.setattr("drupe.cli.job_callbacks.ConsoleCallbacks.on_dataset", reject_dataset)
    save_image(tmp_path / "set/tree.jpg", create_texture(0, (160, 120)))
    save_text(tmp_path / "set/boxes.csv", "photo,a,b,c,d\ntree.jpg,20,30,60,70")
    columns = [f"--column={column}" for column in ("x1=a", "y1=b", "x2=c", "y2=d")]
    result = run_command(command, tmp_path / "set", "--out", tmp_path / "out", *options, *columns)
    assert "read [[20.0, 30.0, 60.0, 70.0]]" in result.stderr


def test_augment_dataset_withholds_validation_crop_of_single_image(tmp_path):
    result = augment_dataset(save_dataset(tmp_path / "set", [""]), tmp_path / "new", times=2)
    (validation_image,) = read_dataset(result.directory).get_split("val")
    assert result.created_validation_split
    assert result.image_counts == {"train": 2, "val": 1}
    assert validation_image.file.size_wh == (80, 120)
    assert validation_image.boxes.xyxy.round().tolist() == [[28, 48, 52, 72]]


@pytest.mark.parametrize("times", [1, 1001, 2.5])
def test_augment_dataset_rejects_invalid_times(dataset_directory, tmp_path, times):
    with pytest.raises(UsageError, match="times must be"):
        augment_dataset(dataset_directory, tmp_path / "new", times=times)

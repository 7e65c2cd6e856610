"""Boxes survive writing and reading. Formats that Drupe only reads are encoded here."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.sax.saxutils import quoteattr

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from support import create_random_boxes, create_texture, save_image, save_text

from drupe import Detections
from drupe.datasets.dataset import LabeledImage
from drupe.datasets.formats.masks import extract_mask_boxes
from drupe.datasets.reader import read_dataset
from drupe.datasets.writer import write_dataset
from drupe.media.image import ImageFile

WIDTH, HEIGHT = 64, 48
CLASSES = ["成熟", "green <&>", "no"]  # non-ASCII, special in XML, and a boolean in YAML
TOLERANCE_PX = 0.01  # VOC files have two decimals


@st.composite
def generate_label(draw):
    x1, y1 = draw(st.floats(0, WIDTH - 1)), draw(st.floats(0, HEIGHT - 1))
    x2, y2 = draw(st.floats(x1 + 0.5, WIDTH)), draw(st.floats(y1 + 0.5, HEIGHT))
    return draw(st.sampled_from(CLASSES)), (x1, y1, x2, y2)


def encode_labelme(labels):
    shapes = [{"label": name, "shape_type": "rectangle", "points": [xyxy[:2], xyxy[2:]]} for name, xyxy in labels]
    return "tree.json", json.dumps({"shapes": shapes, "imageWidth": WIDTH, "imageHeight": HEIGHT})


def encode_cvat(labels):
    template = '<box label={} xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    boxes = "".join(template.format(quoteattr(name), *xyxy) for name, xyxy in labels)
    return "annotations.xml", f'<annotations><image name="tree.jpg">{boxes}</image></annotations>'


def encode_label_studio(labels):
    regions = []
    for name, xyxy in labels:
        x1, y1, x2, y2 = (100 * np.divide(xyxy, (WIDTH, HEIGHT) * 2)).tolist()
        value = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rectanglelabels": [name]}
        regions.append({"original_width": WIDTH, "original_height": HEIGHT, "value": value})
    return "export.json", json.dumps([{"data": {"image": "tree.jpg"}, "annotations": [{"result": regions}]}])


def encode_csv(labels):
    rows = "".join("tree.jpg,{},{},{},{},{}\n".format(name, *xyxy) for name, xyxy in labels)
    return "boxes.csv", f"photo,class,x1,y1,x2,y2\n{rows}"


def assert_labels_equal(dataset, labels):
    (image,) = dataset.images
    assert dataset.issues == []
    assert [dataset.classes[class_id] for class_id in image.boxes.class_id] == [name for name, _ in labels]
    np.testing.assert_allclose(image.boxes.xyxy, np.reshape([xyxy for _, xyxy in labels], (-1, 4)), atol=TOLERANCE_PX)


@pytest.fixture(scope="module")
def image_file(tmp_path_factory):
    return ImageFile.open(save_image(tmp_path_factory.mktemp("raw") / "tree.jpg", create_texture(0, (WIDTH, HEIGHT))))


@pytest.mark.parametrize("label_format", ["yolo", "voc", "coco"])
@settings(max_examples=10)
@given(labels=st.lists(generate_label(), max_size=4), split=st.sampled_from(["train", "val", "test", None]))
def test_write_dataset_round_trips(image_file, label_format, labels, split):
    class_ids = [CLASSES.index(name) for name, _ in labels]
    boxes = Detections.from_arrays([xyxy for _, xyxy in labels], class_id=class_ids)
    with TemporaryDirectory() as directory:
        write_dataset(label_format, CLASSES, [LabeledImage(image_file, boxes, split)], Path(directory))
        dataset = read_dataset(directory)
    assert_labels_equal(dataset, labels)
    assert dataset.images[0].split == split


@pytest.mark.parametrize("encode_labels", [encode_labelme, encode_cvat, encode_label_studio, encode_csv])
@settings(max_examples=10)
@given(labels=st.lists(generate_label(), min_size=1, max_size=4))
def test_read_only_format_round_trips(image_file, encode_labels, labels):
    assume(encode_labels is not encode_csv or any(max(xyxy) > 1.5 for _, xyxy in labels))  # else they are fractions
    file_name, content = encode_labels(labels)
    with TemporaryDirectory() as directory:
        Path(directory, "tree.jpg").write_bytes(image_file.read_bytes())
        save_text(Path(directory, file_name), content)
        assert_labels_equal(read_dataset(directory), labels)


@given(sizes_wh=st.lists(st.tuples(st.integers(5, 15), st.integers(5, 15)), max_size=4))
def test_extract_mask_boxes_round_trips(sizes_wh):
    expected_xyxy = [[16 * index, 0, 16 * index + width, height] for index, (width, height) in enumerate(sizes_wh)]
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for x1, y1, x2, y2 in expected_xyxy:
        mask[y1:y2, x1:x2] = 1
    assert extract_mask_boxes(mask).xyxy.tolist() == expected_xyxy


def test_extract_mask_boxes_drops_components_below_relative_area():
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[:10, :10] = mask[:10, 20:30] = mask[:3, 40:45] = 1
    assert len(extract_mask_boxes(mask, min_relative_area=0.1)) == 3
    assert len(extract_mask_boxes(mask, min_relative_area=0.2)) == 2


def test_conversion_chain_keeps_all_boxes_and_image_bytes(tmp_path):
    rng = np.random.default_rng(0)
    images = [
        LabeledImage(
            ImageFile.open(save_image(tmp_path / "raw" / split / "IMG.jpg", create_texture(box_count))),
            create_random_boxes(rng, box_count, extent=100, classes=3).clip_and_drop_truncated((200, 150)),
            split,
        )
        for split, box_count in (("train", 1500), ("val", 5), ("test", 0))
    ]
    write_dataset("yolo", CLASSES, images, tmp_path / "initial")
    dataset = read_dataset(tmp_path / "initial")
    for label_format in ("voc", "coco", "yolo"):
        write_dataset(label_format, dataset.classes, dataset.images, tmp_path / label_format)
        dataset = read_dataset(tmp_path / label_format)
    for expected in images:
        (actual,) = dataset.get_split(expected.split)
        np.testing.assert_allclose(actual.boxes.xyxy, expected.boxes.xyxy, atol=TOLERANCE_PX)
        assert np.array_equal(
            np.take(dataset.classes, actual.boxes.class_id), np.take(CLASSES, expected.boxes.class_id)
        )
        assert actual.file.read_bytes() == expected.file.read_bytes()
    assert len(COCO(tmp_path / "coco/annotations/instances_val.json").anns) == len(images[1].boxes)

import base64
import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import DATA_DIRECTORY, read_directory_contents, requires_data, save_image, save_text

from drupe import DrupeError
from drupe.datasets.reader import read_dataset

# One 200×150 image with a ripe fruit at (20, 30)-(60, 75) and a green one at (100, 60)-(140, 120).
BOXES = [[20, 30, 60, 75], [100, 60, 140, 120]]
LABEL_STUDIO_SIZE = {"original_width": 200, "original_height": 150}


def encode_voc(boxes=BOXES, width=200, height=150, class_names=("ripe", "green")):
    box_template = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = "".join(
        f"<object><name>{name}</name>{box_template.format(*box)}</object>"
        for name, box in zip(class_names, boxes, strict=False)
    )
    return f"<annotation><size><width>{width}</width><height>{height}</height></size>{objects}</annotation>"


def encode_coco(file_name="tree.jpg"):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": file_name, "width": 200, "height": 150}],
            "categories": [{"id": 0, "name": "parent"}, {"id": 3, "name": "ripe"}, {"id": 9, "name": "green"}],
            "annotations": [
                {"id": 1, "image_id": 7, "category_id": 3, "bbox": [20, 30, 40, 45]},
                {"id": 2, "image_id": 7, "category_id": 9, "segmentation": [[100, 60, 140, 90, 120, 120]]},
            ],
        }
    )


LABELME_DOCUMENT = {
    "shapes": [
        {"label": "ripe", "shape_type": "rectangle", "points": [[60, 75], [20, 30]]},
        {"label": "green", "shape_type": "polygon", "points": [[100, 60], [140, 90], [120, 120]]},
    ],
    "imagePath": "..\\photos\\tree.jpg",
}
RECTANGLE = {"x": 10, "y": 20, "width": 20, "height": 30, "rectanglelabels": ["ripe"]}
POLYGON = {"points": [[50, 40], [70, 60], [60, 80]], "polygonlabels": ["green"]}
LABEL_FILES_BY_FORMAT = {
    "yolo": {"tree.txt": "0 .2 .35 .2 .3\n1 .5 .4 .7 .6 .6 .8\n", "classes.txt": "ripe\ngreen\n"},
    "yolo from windows": {
        "labels/TREE.TXT": "\ufeff0\t0,2\t0,35\t0,2\t0,3\r\n\r\n1.0 0.6 0.6 0.2 0.4 0.93 \r\n",
        "data.yaml": "names: {0: ripe, 1: green}",
    },
    "yolo with commas": {"tree.txt": "0,.2,.35,.2,.3\n1, .6, .6, .2, .4", "obj.names": "ripe\ngreen"},
    "voc": {"Annotations/tree.xml": encode_voc()},
    "coco": {"annotations/instances.json": encode_coco("C:\\Users\\me\\Tree.JPG")},
    "labelme": {"labels/other name.json": json.dumps(LABELME_DOCUMENT)},
    "cvat": {
        "annotations.xml": """<annotations><image name="tree.jpg" width="200" height="150"><tag label="sunny"/>
        <box label="ripe" xtl="20" ytl="30" xbr="60" ybr="75"/>
        <ellipse label="green" cx="120" cy="90" rx="30" ry="20" rotation="90"/></image></annotations>"""
    },
    "label studio": {
        "export.json": json.dumps(
            [
                {
                    "data": {"image": "/data/upload/3/0a1b2c3d-tree.jpg"},
                    "annotations": [
                        {"result": [LABEL_STUDIO_SIZE | {"value": RECTANGLE}, LABEL_STUDIO_SIZE | {"value": POLYGON}]}
                    ],
                }
            ]
        )
    },
    "label studio min": {
        "export.json": json.dumps(
            [
                {
                    "image": "/data/local-files/?d=a%20b/tree.jpg",
                    "label": [LABEL_STUDIO_SIZE | RECTANGLE, LABEL_STUDIO_SIZE | POLYGON],
                }
            ]
        )
    },
    "csv": {
        "boxes.csv": "filename;class;xmin;ymin;xmax;ymax\ntree.jpg;ripe;20;30;60;75,0\ntree.jpg;green;100;60;140;120"
    },
}


def save_and_read_dataset(root, files, **options):
    save_image(root / "photos" / "tree.jpg")
    for name, text in files.items():
        save_text(root / name, text)
    return read_dataset(root, **options)


def get_issue_messages(dataset, kind):
    return [issue.message for issue in dataset.issues if issue.kind == kind]


@pytest.mark.parametrize("format_name", LABEL_FILES_BY_FORMAT)
def test_read_dataset_gives_equal_boxes_for_every_format(tmp_path, format_name):
    dataset = save_and_read_dataset(tmp_path, LABEL_FILES_BY_FORMAT[format_name])
    (image,) = dataset.images
    assert dataset.classes == ["ripe", "green"]
    assert dataset.issues == []
    assert image.boxes.class_id.tolist() == [0, 1]
    np.testing.assert_allclose(image.boxes.xyxy, BOXES, atol=1e-3)


def test_labelme_reads_embedded_image_without_writing(tmp_path):
    content = save_image(tmp_path / "elsewhere.jpg").read_bytes()
    save_text(
        tmp_path / "set/tree.json", json.dumps(LABELME_DOCUMENT | {"imageData": base64.b64encode(content).decode()})
    )
    original_contents = read_directory_contents(tmp_path)
    (image,) = read_dataset(tmp_path / "set").images
    assert image.boxes.xyxy.tolist() == BOXES
    assert image.file.decode()[0].shape == (150, 200, 3)
    assert read_directory_contents(tmp_path) == original_contents


def test_masks_give_a_box_for_each_component(tmp_path):
    mask = np.zeros((150, 200), np.uint8)
    mask[30:75, 20:60] = mask[60:120, 100:140] = 1
    save_image(tmp_path / "masks/tree.png", mask)
    assert [image.boxes.xyxy.tolist() for image in save_and_read_dataset(tmp_path, {}).images] == [BOXES]


@pytest.mark.parametrize(
    ("files", "expected_xyxy", "expected_message"),
    [
        ({"tree.txt": "0 .2 .35 .2 .3\n0 .9 .5 .22 .2"}, [BOXES[0], [158, 60, 200, 90]], "tree.txt:2: box was clipped"),
        ({"tree.txt": "0 .5 .5 1.002 .5 .7 .7"}, [[100, 75, 200, 105]], "tree.txt:1: box was clipped"),
        ({"tree.xml": encode_voc(width=0, height=0)}, BOXES, "the photo's size was used"),
        ({"tree.xml": encode_voc([["60.0", "75,0", 20, 30]])}, BOXES[:1], "object 1: corners were swapped"),
        ({"tree.xml": encode_voc([BOXES[0], [5, 5, 5, 9]])}, BOXES[:1], "object 2: box has no area"),
        ({"tree.xml": encode_voc([[40, 60, 120, 150]], 400, 300)}, BOXES[:1], "scaled to match"),
    ],
)
def test_read_dataset_repairs_and_reports_invalid_boxes(tmp_path, files, expected_xyxy, expected_message):
    dataset = save_and_read_dataset(tmp_path, files)
    np.testing.assert_allclose(dataset.images[0].boxes.xyxy, expected_xyxy, atol=1e-3)
    assert [expected_message in message for message in get_issue_messages(dataset, "mended")] == [True]


NESTED_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("files", "expected_error"),
    [
        ({"tree.txt": "0 .5 .5 .1 .1\n4 .5 .5 .1 .1", "classes.txt": "ripe"}, r"tree\.txt:2: class 4"),
        ({"tree.txt": "0 40 50 20 20"}, r"tree\.txt:1: .*fractions"),
        ({"tree.txt": "0 nan .5 .1 .1"}, r"tree\.txt:1: .*finite"),
        ({"tree.txt": "ripe .5 .5"}, r"tree\.txt:1: expected"),
        ({"tree.xml": encode_voc(width=150, height=200)}, "rotated or cropped"),
        ({"tree.xml": "<annotation><object>"}, r"tree\.xml: cannot be read"),
        ({"tree.xml": f'<!DOCTYPE a [<!ENTITY e0 "x">{NESTED_ENTITIES}]><annotation>&e9;</annotation>'}, "entities"),
        ({"tree.xml": '<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]><annotation>&e;</annotation>'}, "entities"),
        ({"all.json": "[" * 100_000}, r"all\.json: cannot be read"),
        ({"tree.txt": "", "data.yaml": "names: [a"}, "not valid YAML"),
        ({}, "has no labels"),
    ],
)
def test_read_dataset_reports_location_of_unrepairable_labels(tmp_path, files, expected_error):
    with pytest.raises(DrupeError, match=expected_error):
        save_and_read_dataset(tmp_path, files)


def test_read_dataset_rejects_references_outside_root(tmp_path):
    save_image(tmp_path / "outside.jpg")
    for reference in ("../outside.jpg", str(tmp_path / "outside.jpg")):
        with pytest.raises(DrupeError, match="no photo named 'outside'"):
            save_and_read_dataset(tmp_path / "set", {"instances.json": encode_coco(reference)})


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_read_dataset_applies_exif_orientation_to_boxes(tmp_path, orientation):
    stored_image = np.zeros((150, 200, 3), np.uint8)
    stored_image[30:75, 20:60] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    save_image(tmp_path / "tree.jpg", stored_image, exif=exif)
    save_text(tmp_path / "tree.xml", encode_voc(BOXES[:1]))
    (image,) = read_dataset(tmp_path).images
    y, x = np.nonzero(image.file.decode()[0][..., 0] > 127)
    assert image.boxes.xyxy.tolist() == [[x.min(), y.min(), x.max() + 1, y.max() + 1]]


def test_unlabeled_image_is_negative_only_on_request(tmp_path):
    save_image(tmp_path / "photos/bare.jpg")
    dataset = save_and_read_dataset(tmp_path, LABEL_FILES_BY_FORMAT["yolo"])
    assert len(dataset.images) == 1
    assert "bare.jpg: has no labels" in get_issue_messages(dataset, "skipped")[0]
    assert sorted(len(image.boxes) for image in read_dataset(tmp_path, unlabelled_is_empty=True).images) == [0, 2]


def test_corrupt_label_or_image_is_never_negative(tmp_path):
    save_image(tmp_path / "photos/bad.jpg")
    truncated_path = save_image(tmp_path / "photos/cut.jpg")
    truncated_path.write_bytes(truncated_path.read_bytes()[:3000])
    dataset = save_and_read_dataset(
        tmp_path, LABEL_FILES_BY_FORMAT["yolo"] | {"bad.txt": "oops", "cut.txt": ""}, unlabelled_is_empty=True
    )
    assert [image.file.path.name for image in dataset.images] == ["tree.jpg"]
    assert len(get_issue_messages(dataset, "skipped")) == 2


def test_read_dataset_merges_two_formats(tmp_path):
    save_image(tmp_path / "photos/other.jpg")
    dataset = save_and_read_dataset(
        tmp_path, LABEL_FILES_BY_FORMAT["yolo"] | {"other.xml": encode_voc(class_names=("Green", "ripe"))}
    )
    assert sorted(image.boxes.class_id.tolist() for image in dataset.images) == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    "files",
    [
        {"train/labels/1.txt": "", "valid/labels/1.txt": "0 .5 .5 .2 .2"},
        {
            "x/labels/1.txt": "",
            "y/labels/1.txt": "0 .5 .5 .2 .2",
            "data.yaml": "names: [a]\ntrain: ../x\nval: /home/y/images",
        },
        {
            "x/labels/1.txt": "",
            "y/labels/1.txt": "0 .5 .5 .2 .2",
            "train.txt": "./x/images/1.jpg",
            "val.txt": "y/images/1.jpg",
        },
        {
            "x/a.xml": encode_voc([]),
            "x/b.xml": encode_voc(BOXES[:1]),
            "ImageSets/Main/train.txt": "a",
            "ImageSets/Main/val.txt": "b\r\n",
            "ImageSets/Main/trainval.txt": "a\nb",
        },
    ],
)
def test_read_dataset_infers_splits_from_directories_yaml_or_lists(tmp_path, files):
    for name, text in files.items():
        path = save_text(tmp_path / name, text)
        if path.stem in ("1", "a", "b"):
            save_image(tmp_path / name.replace("labels", "images").replace(path.suffix, ".jpg"))
    assert {image.split: len(image.boxes) for image in read_dataset(tmp_path).images} == {"train": 0, "val": 1}


def test_remap_classes_matches_names_or_merges(tmp_path):
    dataset = save_and_read_dataset(tmp_path, LABEL_FILES_BY_FORMAT["voc"])
    assert dataset.remap_classes(["Green", "ripe"]).images[0].boxes.class_id.tolist() == [1, 0]
    assert dataset.remap_classes(["litchi"]).images[0].boxes.class_id.tolist() == [0, 0]
    assert len(dataset.remap_classes(["ripe"]).images[0].boxes) == 1
    assert dataset.find_unknown_classes(["ripe"]) == ["green"]
    with pytest.raises(DrupeError, match="none of its classes"):
        dataset.remap_classes(["apple", "pear"])


@requires_data
@pytest.mark.parametrize(
    ("name", "image_count"),
    {
        "litchi-web": 428,
        "litchi-orchard": 33,
        "litchi-canopy": 3,
        "mango-closeup": 135,
        "mango-canopy": 3,
        "cherry": 1298,
        "apple": 393,
        "apple-green": 69,
        "orange-drone": 3,
        "apple-rgbd": 2,
    }.items(),
)
def test_read_dataset_reads_public_sets_unmodified(name, image_count):
    dataset = read_dataset(DATA_DIRECTORY / name)
    assert len(dataset.images) == image_count
    assert get_issue_messages(dataset, "skipped") == []
    assert all(len(image.boxes) for image in dataset.images)

"""The variants of each label format that labelling tools export."""

import csv
import io
import json
import math

import cv2
import numpy as np
import pytest
from openpyxl import Workbook
from PIL import ExifTags, Image, ImageOps
from support import save_image, save_text

from drupe import DrupeError
from drupe.datasets.reader import read_dataset
from drupe.datasets.shapes import compute_ellipse_bounds

# One 200×150 image with two fruit.
BOXES = [[20, 30, 60, 70], [100, 60, 160, 120]]
YOLO_LINES = [f"0 .2 {50 / 150} .2 {40 / 150}", "0 .65 .6 .3 .4"]
YOLO_TEXT = "\n".join(YOLO_LINES)
BLANK_IMAGE = np.zeros((150, 200, 3), np.uint8)


def read_files(root, files, entry="", **options):
    save_image(root / "images/tree.jpg", BLANK_IMAGE)
    for name, content in files.items():
        path = save_text(root / name, "")
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(root / entry, **options)


def get_skips(dataset):
    return [issue.message for issue in dataset.issues if issue.kind == "skipped"]


def encode_csv(*rows):
    text = io.StringIO()
    csv.writer(text).writerows([cell if isinstance(cell, str) else json.dumps(cell) for cell in row] for row in rows)
    return text.getvalue()


def create_labelme(*shapes):
    keys = ("label", "shape_type", "points", "group_id")
    return {"tree.json": {"shapes": [dict(zip(keys, shape, strict=False)) for shape in shapes]}}


def create_cvat(shapes):
    return {"annotations.xml": f'<annotations><image name="tree.jpg">{shapes}</image></annotations>'}


def create_coco(*annotations):
    return {
        "images": [{"id": 1, "file_name": "tree.jpg"}],
        "categories": [{"id": 1, "name": "litchi"}],
        "annotations": [{"image_id": 1, "category_id": 1} | annotation for annotation in annotations],
    }


def create_label_studio(*values, url="/data/upload/1/0a1b2c3d-tree.jpg"):
    size = {"original_width": 200, "original_height": 150}
    return {"all.json": [{"data": {"image": url}, "annotations": [{"result": [size | {"value": v} for v in values]}]}]}


def encode_rle(xyxy):
    mask = np.zeros((150, 200), int)
    mask[xyxy[1] : xyxy[3], xyxy[0] : xyxy[2]] = 1
    offsets = [0, *(np.flatnonzero(np.diff(mask.T.ravel())) + 1), mask.size]
    return {"size": [150, 200], "counts": np.diff(offsets).tolist()}


LABELME_BOXES = [("litchi", "rectangle", [box[:2], box[2:]]) for box in BOXES]
CVAT_BOXES = "".join('<box label="litchi" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*box) for box in BOXES)
COCO_BOXES = [{"bbox": [20, 30, 40, 40]}, {"bbox": [100, 60, 60, 60]}]
RECTANGLES = [{"x": 10, "y": 20, "width": 20, "height": 80 / 3}, {"x": 50, "y": 40, "width": 30, "height": 40}]
SIZED_RECTANGLES = [rectangle | {"original_width": 200, "original_height": 150} for rectangle in RECTANGLES]
VIA_SHAPES = [
    {"name": "circle", "cx": 40, "cy": 50, "r": 20},
    {"name": "rect", "x": 100, "y": 60, "width": 60, "height": 60},
]
VIA_REGIONS = [{"shape_attributes": shape, "region_attributes": {"kind": "litchi"}} for shape in VIA_SHAPES]
VOC_OBJECTS = "".join(
    "<object><name>荔枝</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    "</object>".format(*box)
    for box in BOXES
)
VARIANTS = {
    "yolo pose": {
        "tree.txt": "\n".join(f"{line} .3 .2" for line in YOLO_LINES),
        "data.yaml": "names: [a]\nkpt_shape: [1, 2]",
    },
    "yolo pose with visibility": {"tree.txt": "\n".join(f"{line} .3 .2 2 0 0 0" for line in YOLO_LINES)},
    "yolo oriented boxes": {"tree.txt": f"0 .2 .2 .3 .3 .2 {70 / 150} .1 .3\n0 .6 .4 .8 .5 .7 .8 .5 .7"},
    "yolo with upload prefix": {"labels/3fa9c1d2-tree.txt": YOLO_TEXT},
    "yolo with storage prefix": {"labels/3fa9c1d2__day%201%5Ctree.txt": YOLO_TEXT},
    "yolo with image suffix": {"labels/tree.jpg.txt": YOLO_TEXT},
    "yolo beside other yaml": {
        "tree.txt": YOLO_TEXT,
        "args.yaml": "a: !!python/object:b [\n",
        "data.yaml": "names: [a]\ndate: 2024-13-45",
    },
    "labelme with points": create_labelme(
        *LABELME_BOXES, ("stalk", "point", [[5, 5]]), ("litchi", "line", [[40, 30], [40, 9]])
    ),
    "labelme with grouped polygons": create_labelme(
        ("litchi", "polygon", [[20, 30], [35, 30], [35, 70]], 0),
        ("litchi", "polygon", [[45, 30], [60, 30], [45, 70]], 0),
        LABELME_BOXES[1],
    ),
    "labelme with a grouped bunch": create_labelme(*((*shape, 1) for shape in LABELME_BOXES)),
    "cvat with points and skeleton": create_cvat(
        CVAT_BOXES + '<points label="stalk" points="4,4"/><skeleton label="axis"><points points="9,9"/></skeleton>'
    ),
    "cvat with grouped parts": create_cvat(
        '<mask label="a" left="20" top="30" width="10" height="40" group_id="1"/>'
        '<polygon label="a" points="40,30;60,30;60,70" group_id="1"/>'
        '<polygon label="a" points="100,60;160,60;160,120" group_id="0"/>'
    ),
    "cvat with rotated circle": create_cvat(
        '<ellipse label="a" cx="40" cy="50" rx="20" ry="20" rotation="45"/>'
        '<ellipse label="a" cx="130" cy="90" rx="30" ry="30"/>'
    ),
    "coco for each image": {"json/tree.json": create_coco(*COCO_BOXES)},
    "coco with text ids": {"all.json": create_coco(*(box | {"image_id": "1"} for box in COCO_BOXES))},
    "coco masks without boxes": {
        "all.json": create_coco(*({"iscrowd": 1, "segmentation": encode_rle(box)} for box in BOXES))
    },
    "coco mask from cvat": {"all.json": create_coco(COCO_BOXES[0], COCO_BOXES[1] | {"iscrowd": 1, "attributes": {}})},
    "label studio without classes": create_label_studio(*RECTANGLES, url="https://example.org/tree.jpg?expires=1"),
    "label studio with separate labels": create_label_studio(
        *RECTANGLES, *(box | {"labels": ["a"]} for box in RECTANGLES)
    ),
    "label studio with keypoint": create_label_studio(
        *RECTANGLES, {"x": 3, "y": 3, "width": 1, "keypointlabels": ["stalk"]}
    ),
    "label studio with rotated circle": create_label_studio(
        {"x": 20, "y": 100 / 3, "radiusX": 10, "radiusY": 40 / 3, "rotation": 45}, RECTANGLES[1]
    ),
    "label studio csv": {"all.csv": encode_csv(["id", "image", "label"], ["1", "/data/tree.jpg", SIZED_RECTANGLES])},
    "via 1": {"via_region_data.json": {"tree.jpg9": {"filename": "tree.jpg", "regions": dict(enumerate(VIA_REGIONS))}}},
    "via 2 project": {"project.json": {"_via_img_metadata": {"x": {"filename": "tree.jpg", "regions": VIA_REGIONS}}}},
    "via csv": {
        "via.csv": encode_csv(
            ["#filename", "region_shape_attributes", "region_attributes"],
            *(["tree.jpg", shape, {}] for shape in VIA_SHAPES),
        )
    },
    "csv from makesense": {
        "all.csv": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "a,40,60,80,80,tree.jpg,400,300\na,200,120,120,120,tree.jpg,400,300"
    },
    "csv from roboflow": {
        "_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\ntree.jpg,400,300,a,40,60,120,140\n"
        "tree.jpg,400,300,a,200,120,320,240"
    },
    "csv with box sizes": {"tree.csv": "xmin,ymin,xmax,ymax,width,height\n20,30,60,70,40,40\n100,60,160,120,60,60"},
    "csv for retinanet": {"_annotations.csv": "tree.jpg,20,30,60,70,a\r\ntree.jpg,100,60,160,120,a\r\n"},
    "csv with circles": {"tree.csv": "#item,c-x,c-y,radius,label\n0,40,50,20,1\n1,130,90,30,1"},
    "csv with normalized centers": {"tree.tsv": ("class x_center y_center w h\n" + YOLO_TEXT).replace(" ", "\t")},
    "voc with rotated boxes": {
        "tree.xml": "<annotation><object><robndbox><cx>40</cx><cy>50</cy><w>40</w><h>40</h><angle>0</angle>"
        "</robndbox></object>"
        f"<object><robndbox><cx>130</cx><cy>90</cy><w>{60 / 2**0.5}</w><h>{60 / 2**0.5}</h>"
        f"<angle>{math.pi / 4}</angle></robndbox></object></annotation>"
    },
    "voc with declared encoding": {
        "tree.xml": f'<?xml version="1.0" encoding="gb2312"?><annotation>{VOC_OBJECTS}</annotation>'.encode("gbk")
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_dataset_gives_equal_boxes_for_every_variant(tmp_path, variant):
    dataset = read_files(tmp_path, VARIANTS[variant])
    assert get_skips(dataset) == []
    np.testing.assert_allclose(dataset.images[0].boxes.xyxy, BOXES, atol=1e-3)


def test_coco_reads_compressed_rle(tmp_path):
    mask_api = pytest.importorskip("pycocotools.mask")
    rles = [
        mask_api.frPyObjects([[20, 30, 60, 45, 33, 70]], 150, 200)[0],
        mask_api.frPyObjects(encode_rle(BOXES[1]), 150, 200),
    ]
    document = create_coco(*({"segmentation": rle | {"counts": rle["counts"].decode()}} for rle in rles))
    boxes = read_files(tmp_path, {"all.json": document}).images[0].boxes
    np.testing.assert_array_equal(np.hstack([boxes.xyxy[:, :2], boxes.size_wh]), mask_api.toBbox(rles))


def test_box_table_reads_workbook_and_negative_rows(tmp_path):
    workbook = Workbook()
    for row in (["photo", "x1", "y1", "x2", "y2"], ["tree.jpg", *BOXES[0]], ["bare.jpg"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "boxes.xlsx")
    save_image(tmp_path / "images/bare.jpg", BLANK_IMAGE)
    assert [image.boxes.xyxy.tolist() for image in read_files(tmp_path, {}).images] == [BOXES[:1], []]


@pytest.mark.parametrize("degrees", [0, 30, 45, 90, 200])
def test_ellipse_bounds_match_opencv_outline(degrees):
    outline = cv2.ellipse2Poly((5000, 4000), (3000, 1000), degrees, 0, 360, 1)
    np.testing.assert_allclose(
        compute_ellipse_bounds(5000, 4000, 3000, 1000, degrees), [*outline.min(0), *outline.max(0)], atol=1
    )


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"tree.json": {"objects": [{"points": {"exterior": [[1, 2], [3, 4]]}}]}}, "tree.json: not in a known"),
        ({"tree.mat": b"\0"}, "tree.mat: not in a known"),
        ({"all.json": [{"image": "tree.jpg", "annotations": [{"coordinates": {"x": 1}}]}]}, "all.json: seems to hold"),
        ({"all.json": '{"images": [{"file_'}, "all.json: cannot be read"),
        ({"all.csv": "pic,a,b,c,d\ntree.jpg,1,2,30,40"}, "all.csv: seems to hold"),
        ({"points.csv": "photo,x,y\ntree.jpg,1,2\ntree.jpg,5,6"}, "points.csv: seems to hold"),
        ({"_annotations.txt": "tree.jpg 20,30,60,70,0"}, "_annotations.txt: seems to hold"),
        ({"labels/renamed.txt": YOLO_LINES[1]}, "no photo named 'renamed'"),
        ({"all.csv": "photo,x1,y1,x2,y2\ntree.jpg,1,2,3,4".encode("utf-16")}, "all.csv: not UTF-8"),
        ({"all.csv": 'photo,x1,y1,x2,y2\ntree.jpg,1,2,"1,200",40'}, "'1,200' is ambiguous"),
        ({"all.csv": "photo,cx,cy,w,h,angle\ntree.jpg,50,50,30,10,45"}, "'angle' is not supported"),
        ({"all.csv": "photo,x1,y1,x2,y2\ntree.jpg,1,2,30,40\n,50,50,60,60"}, "all.csv:3: names no photo"),
        ({"tree.csv": "x1,y1,x2,y2\n900,900,950,950"}, "has an area inside"),
        ({"tree.xml": f"<annotation>{VOC_OBJECTS}</annotation>".encode("gbk")}, "save it as UTF-8"),
        ({"tree.xml": "<annotation><item><bndbox/></item></annotation>"}, "outside an <object>"),
        ({"tree.txt": "0 .7 .6 .05 .05 .7 .57"}, "kpt_shape"),
        ({"all.json": create_coco(COCO_BOXES[0], COCO_BOXES[1] | {"iscrowd": 1})}, "crowd region"),
        ({"all.json": create_coco(COCO_BOXES[0] | {"image_id": 5})}, "not listed"),
        (create_labelme(("litchi", "point", [[5, 5]])), "does not show a fruit's extent"),
        (create_labelme(LABELME_BOXES[0], ("litchi", "point", [[190, 140]])), "does not show a fruit's extent"),
        (create_label_studio({"rle": [0], "brushlabels": ["a"]}), "brush masks"),
    ],
)
@pytest.mark.parametrize("unlabelled_is_empty", [False, True])
def test_unread_labels_are_named_and_never_negative(tmp_path, files, expected_message, unlabelled_is_empty):
    save_image(tmp_path / "images/other.jpg", BLANK_IMAGE)
    dataset = read_files(tmp_path, files | {"other.txt": YOLO_TEXT}, unlabelled_is_empty=unlabelled_is_empty)
    assert [image.file.path.name for image in dataset.images] == ["other.jpg"]
    assert expected_message in "\n".join(get_skips(dataset))
    assert "--unlabelled-is-empty" not in "\n".join(get_skips(dataset))


def test_files_without_labels_allow_negatives(tmp_path):
    files = {
        "README.txt": "Exported on 2024-01-02, with 1 photo at 200 x 150",
        "train.txt": "images/tree.jpg",
        "tags.csv": "photo,row,tree\ntree.jpg,3,14",
        "intrinsics.json": {"fx": 1, "fy": 1},
    }
    dataset = read_files(tmp_path, files, unlabelled_is_empty=True)
    assert (len(dataset.images), dataset.issues) == (1, [])


def test_yaml_scalars_stay_text(tmp_path):
    files = {"tree.txt": YOLO_TEXT, "data.yaml": "names: [1.10, no, 2024-13-45, 010]"}
    assert read_files(tmp_path, files).classes == ["1.10", "no", "2024-13-45", "010"]


def test_named_yaml_decides_classes(tmp_path):
    files = {"tree.txt": YOLO_TEXT, "a.yaml": "names: [person]", "b.yaml": "names: [ripe]"}
    assert read_files(tmp_path, files, "b.yaml").classes == ["ripe"]
    with pytest.raises(DrupeError, match=r"a\.yaml and .*b\.yaml give different class names"):
        read_dataset(tmp_path)
    assert read_files(tmp_path, {"data.yaml": "names: [green]"}).classes == ["green"]


@pytest.mark.parametrize(
    "paths", ["path: ../set\nval: images/a", "path: '{root}/set'\nval: images/a", "val: ../set/images/a"]
)
def test_named_yaml_decides_directory_and_splits(tmp_path, paths):
    for name in "ab":
        save_image(tmp_path / f"set/images/{name}/1.jpg", BLANK_IMAGE)
        save_text(tmp_path / f"set/labels/{name}/1.txt", YOLO_TEXT)
    dataset = read_dataset(save_text(tmp_path / "configs/fold.yaml", "names: [a]\n" + paths.format(root=tmp_path)))
    assert [(image.file.path.parent.name, image.split) for image in dataset.images] == [("a", "val")]
    assert get_skips(dataset) == []


def test_each_directory_uses_its_own_class_list(tmp_path):
    for name, classes, class_id in (("day1", "ripe\ngreen", 0), ("day2", "green\nripe", 1)):
        save_image(tmp_path / name / "1.jpg", BLANK_IMAGE)
        save_text(tmp_path / name / "1.txt", f"{class_id} .5 .5 .1 .1")
        save_text(tmp_path / name / "classes.txt", classes)
    dataset = read_dataset(tmp_path)
    assert [dataset.classes[image.boxes.class_id[0]] for image in dataset.images] == ["ripe", "ripe"]
    save_text(tmp_path / "data.yaml", "names: [ripe, green]")
    with pytest.raises(DrupeError, match="different class names"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "background", "values", "dtype"),
    [
        ("masks/tree.png", 0, (1, 2, 3), np.uint8),
        ("labels/tree.png", 0, (1, 2, 300), np.uint16),
        ("images/tree_mask.png", (255, 255, 255), ((0, 0, 0), (0, 0, 1), (9, 0, 0)), np.uint8),
        ("masks/tree.png", (255, 255, 255, 0), ((0, 0, 0, 255), (9, 0, 0, 255), (0, 9, 0, 128)), np.uint8),
    ],
)
def test_instance_mask_gives_a_box_for_each_value(tmp_path, name, background, values, dtype):
    boxes = [[20, 30, 60, 70], [60, 30, 100, 70], [120, 60, 160, 120]]  # the first two touch
    mask = np.full((150, 200, *np.shape(background)), background, dtype)
    for (x1, y1, x2, y2), value in zip(boxes, values, strict=True):
        mask[y1:y2, x1:x2] = value
    mask[80:90, 110:] = background  # a twig splits the third
    save_image(tmp_path / name, mask)
    assert sorted(read_files(tmp_path, {}).images[0].boxes.xyxy.tolist()) == boxes


@pytest.mark.parametrize("is_blurred", [False, True])
def test_semantic_mask_gives_a_box_for_each_component(tmp_path, is_blurred):
    mask = np.zeros((150, 200), np.uint8)
    for index in range(6):
        cv2.circle(mask, (20 + 32 * index, 70), 10, 255 if is_blurred else 1 + index // 3, -1)
    save_image(tmp_path / "masks/tree.png", cv2.GaussianBlur(mask, (5, 5), 0) if is_blurred else mask)
    assert len(read_files(tmp_path, {}).images[0].boxes) == 6


def save_rotated_image(root, orientation, stored_boxes):
    """Save an image with a disc in each box. Return the boxes and the size after Pillow applies the orientation."""
    stored_image = np.full((150, 200, 3), (40, 110, 40), np.uint8)
    index_image = np.zeros((150, 200), np.uint8)
    for index, (x1, y1, x2, y2) in enumerate(stored_boxes, 1):
        cv2.circle(stored_image, ((x1 + x2) // 2, (y1 + y2) // 2), (x2 - x1) // 2, (200, 40, 40), -1)
        index_image[y1:y2, x1:x2] = index
    indices = Image.fromarray(index_image)
    indices.getexif()[ExifTags.Base.Orientation] = orientation
    save_image(root / "tree.jpg", stored_image, exif=indices.getexif())
    oriented_indices = np.asarray(ImageOps.exif_transpose(indices))
    points = (np.argwhere(oriented_indices == index)[:, ::-1] for index in range(1, len(stored_boxes) + 1))
    return np.array([[*xy.min(0), *xy.max(0) + 1] for xy in points]), oriented_indices.shape[::-1]


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("is_stored_frame", [False, True])
@pytest.mark.parametrize("suffix", [".txt", ".csv"])
def test_label_frame_of_rotated_image_is_inferred(tmp_path, orientation, is_stored_frame, suffix):
    stored_boxes = np.array([[10, 10, 30, 30], [40, 40, 64, 64], [120, 14, 140, 34]])
    expected_boxes, size_wh = save_rotated_image(tmp_path, orientation, stored_boxes.tolist())
    boxes, size_wh = (stored_boxes, (200, 150)) if is_stored_frame else (expected_boxes, size_wh)
    if suffix == ".csv":
        lines = ["x1,y1,x2,y2", *(",".join(map(str, box)) for box in boxes)]
    else:
        rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / (size_wh * 2)
        lines = ["0 " + " ".join(map(str, row)) for row in rows]
    save_text(tmp_path / f"tree{suffix}", "\n".join(lines))
    dataset = read_dataset(tmp_path)
    np.testing.assert_allclose(dataset.images[0].boxes.xyxy, expected_boxes, atol=1e-3)
    assert len(dataset.issues) == 1 if is_stored_frame else dataset.issues == []


def test_boxes_that_a_quarter_turn_would_stretch_are_in_the_stored_frame(tmp_path):
    """Both readings of each box are centered on a fruit, so only their shapes differ."""
    stored_boxes = np.array([[40, 30, 60, 50], [140, 30, 160, 50], [140, 100, 160, 120], [40, 100, 60, 120]])
    expected_boxes, _ = save_rotated_image(tmp_path, 6, stored_boxes.tolist())
    rows = np.hstack([stored_boxes[:, :2] + 10, np.full((4, 2), 20)]) / (200, 150, 200, 150)
    save_text(tmp_path / "tree.txt", "\n".join("0 " + " ".join(map(str, row)) for row in rows))
    np.testing.assert_allclose(read_dataset(tmp_path).images[0].boxes.xyxy, expected_boxes, atol=1e-3)


def test_weak_evidence_for_stored_frame_is_refused(tmp_path):
    save_rotated_image(tmp_path, 3, [[10, 10, 30, 30]])
    lines = ["10,10,30,30", *(f"{x},70,{x + 8},78" for x in range(10, 170, 10))]  # only the first has a fruit
    save_text(tmp_path / "tree.csv", "\n".join(["x1,y1,x2,y2", *lines]))
    with pytest.raises(DrupeError, match="EXIF orientation 3, and the boxes may be"):
        read_dataset(tmp_path)


def test_class_names_ignore_unicode_form_and_spacing(tmp_path):
    names = ["gr\u00fcn", " GRU\u0308N ", "\uff47r\u00fcn", ""]
    dataset = read_files(tmp_path, create_labelme(*((name, *LABELME_BOXES[0][1:]) for name in names)))
    assert dataset.classes == ["gr\u00fcn", "fruit"]

"""`evaluate_model(predictions=...)` on files as other tools write them, with pycocotools as the reference."""

import json
import shutil
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from stub_runtime import StubRuntime
from support import create_random_boxes, jitter_boxes, save_image, save_synthetic_dataset, save_text

import drupe
from drupe.api.callbacks import JobCallbacks
from drupe.datasets.reader import read_dataset
from drupe.errors import DrupeError

CLASSES = ["unripe", "turning", "ripe"]
SIZE_WH = (200, 150)
# Numeric stems that are also the COCO IDs of other images. The model detects nothing in the last one.
STEM_BY_ID = {1: "002", 2: "3", 3: "1", 4: "tree.a", 5: "empty"}


class Scene(NamedTuple):
    """The same ground truth in two formats, COCO results for it, and their (AP50, AP50-95) from pycocotools."""

    root: object
    results: list
    expected_ap: tuple


class RecordingCallbacks(JobCallbacks):
    def __init__(self):
        self.warnings = []

    def on_warning(self, message):
        self.warnings.append(message)


def create_records(image_id, boxes):
    return [
        {"image_id": image_id, "category_id": class_id + 1, "bbox": [*xyxy[:2], *size_wh], "score": 0.02 + 0.9 * score}
        for xyxy, size_wh, class_id, score in zip(
            *(values.tolist() for values in (boxes.xyxy, boxes.size_wh, boxes.class_id, boxes.confidence)), strict=True
        )
    ]


def format_yolo_box(record):
    x, y, width, height = record["bbox"]
    return np.array([x + width / 2, y + height / 2, width, height]) / (SIZE_WH * 2)


def format_yolo_polygon(record):
    x, y, width, height = record["bbox"]
    return np.array([x, y, x + width, y, x + width, y + height, x, y + height]) / (SIZE_WH * 4)


def save_yolo_files(directory, records, get_values=lambda record: [*format_yolo_box(record), record["score"]]):
    for image_id in {record["image_id"] for record in records}:
        rows = [
            [record["category_id"] - 1, *get_values(record)] for record in records if record["image_id"] == image_id
        ]
        save_text(directory / f"{STEM_BY_ID[image_id]}.txt", "".join(" ".join(map(str, row)) + "\n" for row in rows))
    return directory


def save_json(path, document):
    return save_text(path, json.dumps(document))


def create_coco_document(records):
    return {
        "info": {},
        "images": [
            {"id": key, "file_name": f"{stem}.jpg", "width": 200, "height": 150} for key, stem in STEM_BY_ID.items()
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)],
        "annotations": [record | {"id": number, "area": 1, "iscrowd": 0} for number, record in enumerate(records, 1)],
    }


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("scene"), np.random.default_rng(0)
    labels, results = {"val": [], "train": []}, []
    for split, records in labels.items():
        for image_id, stem in STEM_BY_ID.items():
            boxes = create_random_boxes(rng, 8 + image_id, 90, (10, 28), 3).scale_and_translate(1, 20)
            records += create_records(image_id, boxes)
            save_image(root / "coco" / split / f"{stem}.jpg")
            save_image(root / "yolo/images" / split / f"{stem}.jpg")
            if split == "val" and stem != "empty":
                results += create_records(image_id, jitter_boxes(rng, boxes[2:]))
                results += create_records(image_id, create_random_boxes(rng, 3, 100, (10, 28), 3))
        save_json(root / f"coco/annotations/instances_{split}.json", create_coco_document(records))
        save_yolo_files(root / "yolo/labels" / split, records, format_yolo_box)
    save_text(root / "yolo/data.yaml", f"names: {CLASSES}")
    ground_truth = COCO(root / "coco/annotations/instances_val.json")
    reference = COCOeval(ground_truth, ground_truth.loadRes(json.loads(json.dumps(results))), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    assert 0.3 < reference.stats[1] < 0.9
    return Scene(root, results, (reference.stats[1], reference.stats[0]))


def evaluate(data, path, **options):
    callbacks = RecordingCallbacks()
    result = drupe.evaluate_model(data, predictions=path, callbacks=callbacks, **options)
    return result, "\n".join(callbacks.warnings)


def assert_matches_pycocotools(scene, label_format, path, **options):
    metrics = evaluate(scene.root / label_format, path, **options)[0].metrics
    assert (metrics.ap50, metrics.ap50_95) == pytest.approx(scene.expected_ap, abs=1e-6)
    assert metrics.image_count == len(STEM_BY_ID)


def get_ultralytics_id(record):
    stem = STEM_BY_ID[record["image_id"]]
    return int(stem) if stem.isdigit() else stem


def convert_to_sink_record(record):
    x, y, width, height = record["bbox"]
    corners = {"x_min": x, "y_min": y, "x_max": x + width, "y_max": y + height}
    fields = {"class_id": record["category_id"] - 1, "confidence": record["score"], "tracker_id": ""}
    return corners | fields | {"file_name": f"{STEM_BY_ID[record['image_id']]}.jpg"}


CONVERTER_BY_TOOL = {
    "pycocotools": lambda record: record,
    "string IDs": lambda record: record | {key: str(record[key]) for key in ("image_id", "category_id")},
    "float IDs": lambda record: record | {key: float(record[key]) for key in ("image_id", "category_id")},
    "categories from 0": lambda record: record | {"category_id": record["category_id"] - 1},
    "SAHI": lambda record: record | {"category_id": 0, "category_name": CLASSES[record["category_id"] - 1].title()},
    "Ultralytics": lambda record: (
        record | {"image_id": get_ultralytics_id(record), "file_name": f"{STEM_BY_ID[record['image_id']]}.jpg"}
    ),
    "YOLOv5": lambda record: (
        record | {"image_id": get_ultralytics_id(record), "category_id": record["category_id"] - 1}
    ),
    "paths": lambda record: record | {"image_id": f"C:\\data\\val\\{STEM_BY_ID[record['image_id']]}.JPG"},
    "supervision": convert_to_sink_record,
}


@pytest.mark.parametrize("tool", CONVERTER_BY_TOOL)
def test_results_match_pycocotools(scene, tmp_path, tool):
    path = save_json(tmp_path / "results.json", list(map(CONVERTER_BY_TOOL[tool], scene.results)))
    assert_matches_pycocotools(scene, "coco", path)
    if tool in ("Ultralytics", "YOLOv5", "paths", "supervision"):
        assert_matches_pycocotools(scene, "yolo", path)


@pytest.mark.parametrize("label_format", ["coco", "yolo"])
@pytest.mark.parametrize(
    "get_values",
    [
        lambda record: [*format_yolo_box(record), record["score"]],
        lambda record: [*format_yolo_box(record), record["score"], 7],
        lambda record: [*format_yolo_polygon(record), record["score"]],
    ],
    ids=["detect", "track", "segment"],
)
def test_yolo_files_match_pycocotools(scene, tmp_path, label_format, get_values):
    save_yolo_files(tmp_path / "labels", scene.results, get_values)
    save_text(tmp_path / "README.txt", "Made with save_conf=True")
    assert_matches_pycocotools(scene, label_format, tmp_path)


def test_coco_dataset_of_resized_images_matches_pycocotools(scene, tmp_path):
    document = create_coco_document([record | {"bbox": [2 * x for x in record["bbox"]]} for record in scene.results])
    document["images"] = [image | {"width": 400, "height": 300} for image in document["images"]]
    assert_matches_pycocotools(scene, "yolo", save_json(tmp_path / "results.json", document))


def test_csv_sink_matches_pycocotools(scene, tmp_path):
    records = list(map(convert_to_sink_record, scene.results))
    lines = [",".join(map(str, row)) for row in (records[0], *(record.values() for record in records))]
    assert_matches_pycocotools(scene, "yolo", save_text(tmp_path / "results.csv", "\n".join(lines)))


def test_image_ids_that_are_also_stems_are_resolved_by_overlap(scene, tmp_path):
    records = [record for record in scene.results if record["image_id"] <= 3]
    by_id = evaluate(scene.root / "coco", save_json(tmp_path / "ids.json", records))[0].metrics
    stem_path = save_json(tmp_path / "stems.json", list(map(CONVERTER_BY_TOOL["YOLOv5"], records)))
    assert evaluate(scene.root / "coco", stem_path)[0].metrics == by_id
    assert by_id.precision > 0.5
    with pytest.raises(DrupeError, match=r"1 could be .*002\.jpg or .*1\.jpg"):
        evaluate(scene.root / "coco", save_json(tmp_path / "one.json", records[:1]))


@pytest.mark.parametrize("label_format", ["coco", "yolo"])
def test_predictions_for_another_split_are_refused(scene, tmp_path, label_format):
    path = save_json(tmp_path / "a.json", scene.results) if label_format == "coco" else tmp_path
    save_yolo_files(tmp_path, scene.results)
    with pytest.raises(DrupeError, match="they are in val, so give --split"):
        evaluate(scene.root / label_format, path, split="train")


def test_image_without_file_counts_as_no_detections(scene, tmp_path):
    result, warnings = evaluate(scene.root / "yolo", save_yolo_files(tmp_path, scene.results))
    assert "1 of 5 photos have no predictions" in warnings
    (row,) = (row for row in result.to_dict()["per_image"] if row["path"].endswith("empty.jpg"))
    assert (row["counted"], row["false_negatives"]) == (0, 13)


def test_empty_results_score_zero(scene, tmp_path):
    metrics = evaluate(scene.root / "coco", save_json(tmp_path / "results.json", []))[0].metrics
    assert (metrics.ap50, metrics.predicted_count, metrics.ground_truth_count) == (0, 0, 55)


def test_predictions_without_scores_have_counts_but_no_ap(scene, tmp_path, run_command):
    save_yolo_files(tmp_path, scene.results, format_yolo_box)
    result = run_command("evaluate", scene.root / "yolo", "--predictions", tmp_path, "--json")
    assert "save_conf=True" in result.stderr
    assert result.json["counted"] == len(scene.results)
    assert result.json["ap50"] is result.json["precision_recall"] is result.json["by"]["class"]["ripe"]["ap50"] is None


def replace_bbox(convert):
    return lambda record: record | {"bbox": convert(*record["bbox"])}


@pytest.mark.parametrize(
    ("convert", "expected_message"),
    [
        (lambda record: record | {"image_id": record["image_id"] + 3}, "no photo for 6, 7"),
        (lambda record: record | {"file_name": "other.jpg"}, "no photo for other.jpg"),
        (lambda record: record | {"image_id": None}, "result 1: names no image"),
        (lambda record: record | {"category_id": record["category_id"] + 1}, "categories 2, 3, 4 cannot be matched"),
        (lambda record: record | {"category_id": 4 - record["category_id"]}, "another order"),
        (lambda record: record | {"category_id": 1}, "may be one class or all"),
        (lambda record: record | {"category_name": ["", "ripe", "leaf", "ripe"][record["category_id"]]}, "class leaf"),
        (lambda record: record | {"score": 100 * record["score"]}, "score must be from 0 to 1"),
        (lambda record: record | {"score": float("nan")}, "score must be from 0 to 1"),
        (lambda record: record | {"score": None if record["image_id"] == 2 else 0.5}, "others have none"),
        (lambda record: {key: record[key] for key in record if key != "bbox"}, "result 1: 'bbox' is missing"),
        (lambda record: [record], "expected a list of objects"),
        (replace_bbox(lambda x, y, w, h: [x, y, w]), "four finite numbers"),
        (replace_bbox(lambda x, y, w, h: [x, y, -w, h]), "negative width"),
        (replace_bbox(lambda x, y, w, h: [x, y, abs(x + w), abs(y + h)]), "as `x1 y1 x2 y2`"),
        (replace_bbox(lambda x, y, w, h: [x + w / 2, y + h / 2, w, h]), "as `center_x center_y width height`"),
        (replace_bbox(lambda *bbox: [value / 200 for value in bbox]), "needs pixels"),
        (replace_bbox(lambda *bbox: [value * 3.2 for value in bbox]), "outside their photo"),
    ],
)
def test_invalid_results_are_refused(scene, tmp_path, convert, expected_message):
    with pytest.raises(DrupeError, match=expected_message):
        evaluate(scene.root / "coco", save_json(tmp_path / "results.json", list(map(convert, scene.results))))


@pytest.mark.parametrize(
    ("get_values", "expected_message"),
    [
        (lambda record: [record["score"], *abs(format_yolo_box(record))], "as `score center_x"),
        (lambda record: [*format_yolo_box(record), 0.5, 0.5, 0.9, record["score"]], "keypoints"),
        (lambda record: [*record["bbox"], record["score"]], "fractions of the photo"),
        (lambda record: [0.5, 0.5], r"\.txt:1: expected"),
    ],
)
def test_invalid_yolo_lines_are_refused(scene, tmp_path, get_values, expected_message):
    with pytest.raises(DrupeError, match=expected_message):
        evaluate(scene.root / "yolo", save_yolo_files(tmp_path, scene.results, get_values))


def test_boxes_of_network_input_size_are_refused(scene, tmp_path):
    data = shutil.copytree(scene.root / "yolo", tmp_path / "data")
    for path in data.glob("images/val/*"):
        save_image(path, np.zeros((750, 1000, 3), np.uint8))
    resize = replace_bbox(lambda *bbox: [value * 3.2 for value in bbox])
    records = [resize(CONVERTER_BY_TOOL["Ultralytics"](record)) for record in scene.results]
    with pytest.raises(DrupeError, match="resized to 640 px"):
        evaluate(data, save_json(tmp_path / "results.json", records))


def test_foreign_image_ids_are_not_taken_for_stems(scene, tmp_path):
    records = [record for record in scene.results if record["image_id"] <= 3]
    with pytest.raises(DrupeError, match="add a file_name"):
        evaluate(scene.root / "yolo", save_json(tmp_path / "results.json", records))


def test_model_that_matches_nothing_scores_zero(scene, tmp_path):
    records = [record | {"bbox": [180, 130, 10, 10]} for record in scene.results]
    result, warnings = evaluate(scene.root / "yolo", save_yolo_files(tmp_path, records))
    assert result.metrics.ap50 == 0
    assert "overlap hardly any labels" in warnings


def test_invalid_directories_are_refused(scene, tmp_path):
    with pytest.raises(DrupeError, match="holds no YOLO"):
        evaluate(scene.root / "yolo", tmp_path)
    for run in ("predict", "predict2"):
        save_yolo_files(tmp_path / run, scene.results)
    with pytest.raises(DrupeError, match=r"both .*predict/.* and .*predict2/"):
        evaluate(scene.root / "yolo", tmp_path)
    save_json(tmp_path / "predict/predictions.json", scene.results)
    with pytest.raises(DrupeError, match="several outputs"):
        evaluate(scene.root / "yolo", tmp_path / "predict")
    data = shutil.copytree(scene.root / "yolo", tmp_path / "data")
    with pytest.raises(DrupeError, match="would be read as labels"):
        evaluate(data, save_yolo_files(data / "runs", scene.results))


def test_coco_dataset_that_lacks_an_image_is_refused(scene, tmp_path):
    document = create_coco_document(scene.results)
    document["images"].pop()
    with pytest.raises(DrupeError, match=r"lack empty\.jpg"):
        evaluate(scene.root / "yolo", save_json(tmp_path / "results.json", document))


def test_class_option_resolves_ambiguous_categories(scene, tmp_path, run_command):
    records = [CONVERTER_BY_TOOL["Ultralytics"](record) for record in scene.results if record["category_id"] < 3]
    command = "evaluate", scene.root / "yolo", "--predictions", save_json(tmp_path / "a.json", records), "--json"
    refusal = run_command(*command)
    assert (refusal.status, refusal.stdout) == (1, "")
    assert "categories 1, 2 could be numbered from 0 or from 1" in refusal.stderr
    by_class = run_command(*command, "--class", "1=Unripe", "--class", "2=ignore").json["by"]["class"]
    assert [by_class[name]["ap50"] > 0.3 for name in CLASSES] == [True, False, False]
    merged = run_command(*command, "--class", "1=fruit", "--class", "2=fruit", "--confidence", 0.01).json
    assert (merged["labelled"], merged["counted"]) == (55, len(records))


def test_class_mapping_restores_another_order(scene, tmp_path):
    records = [record | {"category_id": 4 - record["category_id"]} for record in scene.results]
    class_mapping = {3: "unripe", 2: "turning", 1: "ripe"}
    assert_matches_pycocotools(scene, "coco", save_json(tmp_path / "a.json", records), class_mapping=class_mapping)


@pytest.mark.parametrize("is_stored_frame", [False, True])
def test_predictions_follow_exif_orientation(tmp_path, is_stored_frame):
    exif = Image.Exif()
    exif[0x0112] = 6  # the stored 200×150 image is shown rotated clockwise
    save_image(tmp_path / "data/a.jpg", exif=exif)
    stored_bboxes = [[10 + 30 * index, 10, 20, 12] for index in range(5)]
    oriented_bboxes = [[150 - y - height, x, height, width] for x, y, width, height in stored_bboxes]
    document = create_coco_document([{"image_id": 1, "category_id": 1, "bbox": bbox} for bbox in oriented_bboxes])
    document["images"] = [{"id": 1, "file_name": "a.jpg", "width": 150, "height": 200}]
    save_json(tmp_path / "data/labels.json", document)
    bboxes = stored_bboxes if is_stored_frame else oriented_bboxes
    records = [{"image_id": 1, "category_id": 1, "bbox": bbox, "score": 0.9} for bbox in bboxes]
    result, warnings = evaluate(tmp_path / "data", save_json(tmp_path / "results.json", records))
    assert result.metrics.ap50_95 == 1
    assert ("EXIF" in warnings) == is_stored_frame


class NoisyRuntime(StubRuntime):
    """Adds displaced boxes and varied scores, so that AP depends on the ranking."""

    def __call__(self, image):
        xyxy, _ = super().__call__(image)
        confidence = np.random.default_rng(int(image.sum())).uniform(0.02, 1, (1, 2 * xyxy.shape[1]))
        return np.hstack([xyxy, xyxy + 20]), confidence.astype(np.float32)


@pytest.mark.parametrize(
    ("label_format", "label_path"), [("yolo", "labels"), ("voc", "Annotations"), ("coco", "annotations/instances.json")]
)
def test_count_labels_round_trip_and_remain_training_labels(tmp_path, monkeypatch, label_format, label_path):
    monkeypatch.setattr("drupe.detection.loading.open_runtime", lambda *arguments: NoisyRuntime())
    data, output_directory = save_synthetic_dataset(tmp_path / "data", {"val": 2}), tmp_path / "out"
    save_text(data / "data.yaml", "names: [apple, leaf]")
    with (data / "labels/val/photo1.txt").open("a") as file:
        file.write("1 0.5 0.5 0.1 0.1\n")
    counts = drupe.count_files(data / "images", "apple", output_directory, confidence=0.01, labels=label_format)
    result, warnings = evaluate(data, [output_directory, output_directory / label_path], model="apple")
    assert warnings.count("does not know leaf") == 3
    expected, *actual = (evaluation.metrics.to_dict() for evaluation in result.evaluations)
    assert 0 < expected["ap50"] < 1
    assert actual == [pytest.approx(expected)] * 2

    shutil.copytree(data / "images", output_directory / "images")
    dataset = read_dataset(output_directory)
    assert (sum(len(image.boxes) for image in dataset.images), dataset.issues) == (counts.total, [])
    if label_format == "yolo":
        label_file = output_directory / "labels/val/photo1.txt"
        assert {len(line.split()) for line in label_file.read_text().splitlines()} == {5}
        label_file.write_text("0 0.5 0.5 0.1 0.1\n")
        with pytest.raises(DrupeError, match=r"photo1\.txt: has 1 boxes"):
            drupe.evaluate_model(data, predictions=output_directory)

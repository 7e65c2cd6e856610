"""Helpers that several test modules share."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from drupe import Detections
from drupe.synthetic.canopy import draw_canopy
from drupe.synthetic.rgbd_scene import RgbdScene

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
requires_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="the public data sets are not beside this checkout"
)
# The mean visible count is 300, and the three manual counts make the factor exactly 2.
SURVEY_CSV = "tree,seen,counted\n1,100,210\n2,200,390\n3,700,1400\n4,0,\n5,300,\n6,500,\n"


def create_random_boxes(rng, count, extent=300.0, sides=(4, 60), classes=1):
    corner = rng.uniform(-20, extent, (count, 2))
    size = np.exp(rng.uniform(*np.log(sides), (count, 1))) * rng.uniform(0.8, 1.25, (count, 2))
    return Detections.from_arrays(
        np.hstack([corner, corner + size]), rng.random(count), rng.integers(classes, size=count)
    )


def jitter_boxes(rng, boxes, spread=0.08):
    shifts = rng.normal(0, spread, boxes.xyxy.shape) * boxes.side[:, None]
    return Detections.from_arrays(boxes.xyxy + shifts, rng.random(len(boxes)), boxes.class_id).scale_and_translate()


def compute_coco_precision(image_matches, classes, iou_threshold=None):
    def create_annotations(field_name):
        annotations = [
            {
                "image_id": image,
                "category_id": int(class_id),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": float(confidence),
            }
            for image, boxes in enumerate(getattr(matches, field_name) for matches in image_matches)
            for (x1, y1, x2, y2), confidence, class_id in zip(
                boxes.xyxy.tolist(), boxes.confidence, boxes.class_id, strict=True
            )
        ]
        return [row | {"id": number, "area": 100, "iscrowd": 0} for number, row in enumerate(annotations, 1)]

    ground_truth = COCO()
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(image_matches))],
        "categories": [{"id": class_id} for class_id in range(classes)],
        "annotations": create_annotations("ground_truth"),
    }
    ground_truth.createIndex()
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(create_annotations("predictions")), "bbox")
    evaluation.params.maxDets, evaluation.params.areaRng = [10**6], [[0, 1e10]]
    if iou_threshold:
        evaluation.params.iouThrs = np.array([iou_threshold])
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"]


def create_texture(seed, size_wh=(200, 150)):
    """An image with detail at several scales, uncorrelated between seeds."""
    rng = np.random.default_rng(seed)
    layers = [rng.uniform(0, 255, (size_wh[1] // cell, size_wh[0] // cell, 3)) for cell in (5, 12, 30)]
    return (
        np.mean([cv2.resize(layer, size_wh, interpolation=cv2.INTER_CUBIC) for layer in layers], 0)
        .clip(0, 255)
        .astype(np.uint8)
    )


def save_image(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(create_texture(0) if image is None else image).save(path, **({"quality": 95} | options))
    return path


def save_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def save_synthetic_dataset(root, counts, size_wh=(160, 128), fruit="litchi"):
    """Write synthetic canopies as a YOLO dataset. `counts` maps each split's directory to its number of images."""
    seed = 0
    for split, count in counts.items():
        for seed in range(seed + 1, seed + 1 + count):  # noqa: B020
            image, boxes = draw_canopy(fruit, 5, size_wh, 24, seed)
            save_image(root / "images" / split / f"photo{seed}.jpg", image)
            rows = np.hstack([boxes.center_xy / size_wh, boxes.size_wh / size_wh])
            save_text(
                root / "labels" / split / f"photo{seed}.txt", "".join("0 {} {} {} {}\n".format(*row) for row in rows)
            )
    save_text(root / "data.yaml", f"names: [{fruit}]\n")
    return root


def read_directory_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@cache
def create_rgbd_scene(fruit="apple", count=8, distance_m=1.0, seed=500, **options):
    """A synthetic scene and its view, which tests share and must not alter."""
    scene = RgbdScene(fruit, count, distance_m, seed, **options)
    return scene, scene.render()


def compute_center_errors_mm(positions_m, true_centers_m):
    """The distance from each position to the nearest true center."""
    return 1000 * np.linalg.norm(np.reshape(positions_m, (-1, 1, 3)) - true_centers_m, axis=2).min(1)

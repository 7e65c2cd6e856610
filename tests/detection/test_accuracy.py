"""Accuracy of the bundled weights, on synthetic and real images."""

from functools import cache

import cv2
import numpy as np
import pytest
from PIL import Image
from support import DATA_DIRECTORY, requires_data

import drupe
from drupe.datasets.reader import read_dataset
from drupe.detection.model_card import BUNDLED_FRUITS
from drupe.evaluation.inference import match_predictions, select_evaluation_images
from drupe.metrics.detection_metrics import ImageMatches, compute_metrics
from drupe.synthetic.canopy import draw_canopy

CANOPY_DIRECTORY = DATA_DIRECTORY / "litchi-canopy/img"

load_cached_detector = cache(drupe.load)


def compute_f1(predictions, ground_truth):
    return compute_metrics([ImageMatches(predictions, ground_truth)], 0).f1


def count_localized_fruit(predictions, ground_truth):
    """Count the ground-truth boxes that have a predicted center within a third of their size."""
    distance = np.linalg.norm(predictions.center_xy[:, None] - ground_truth.center_xy, axis=2)
    return (distance.min(0) < ground_truth.side / 3).sum()


@pytest.mark.parametrize(
    ("fruit_count", "size_wh", "fruit_px"),
    [
        (30, (320, 240), 8),
        (150, (1500, 900), 10),
        (1000, (1600, 1300), 22),
        (12, (1000, 800), 120),
        (6, (2400, 1600), 400),
        (1, (560, 560), 400),
    ],
)
def test_default_settings_detect_any_fruit_size_and_count(litchi_detector, fruit_count, size_wh, fruit_px):
    image, ground_truth = draw_canopy("litchi", fruit_count, size_wh, fruit_px)
    predictions = litchi_detector.detect(image)
    tolerance, min_f1 = (0.07, 0.8) if fruit_px < 12 else (0.03, 0.95)  # a 1 px error costs a tiny box much IoU
    assert len(predictions) == pytest.approx(fruit_count, rel=tolerance)
    assert count_localized_fruit(predictions, ground_truth) == pytest.approx(fruit_count, rel=tolerance)
    assert compute_f1(predictions, ground_truth) >= min_f1


def test_large_and_small_fruit_are_detected_in_one_image(litchi_detector):
    near_image, near_boxes = draw_canopy("litchi", 4, (900, 900), 250)
    far_image, far_boxes = draw_canopy("litchi", 60, (900, 900), 16)
    ground_truth = drupe.Detections.concatenate([near_boxes, far_boxes.scale_and_translate(offset_xy=(900, 0))])
    predictions = litchi_detector.detect(np.hstack([near_image, far_image]))
    assert compute_f1(predictions, ground_truth) >= 0.95
    assert len(predictions) == pytest.approx(64, rel=0.05)
    assert count_localized_fruit(predictions, ground_truth) >= 63
    assert count_localized_fruit(predictions[predictions.side > 200], near_boxes) == 4


@pytest.mark.parametrize("fruit", BUNDLED_FRUITS)
@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (480, 640)])
def test_gray_image_has_no_detections(fruit, shape):
    images = [np.full((*shape, 3), level, np.uint8) for level in (0, 128, 255)]
    assert list(map(len, load_cached_detector(fruit).detect(images))) == [0, 0, 0]


@pytest.mark.parametrize("fruit", BUNDLED_FRUITS)
def test_uniform_color_image_has_no_detections(fruit):
    images = [np.full((360, 640, 3), color, np.uint8) for color in ((40, 80, 40), (200, 40, 40), (150, 190, 240))]
    assert list(map(len, load_cached_detector(fruit).detect(images))) == [0, 0, 0]


@pytest.mark.parametrize(
    "options",
    [{"merge": "nms"}, {"merge": "wbf"}, {"flip": True}, {"zooms": [1.4], "merge": "nms"}, {"accurate": True}],
)
def test_merge_methods_and_tta_detect_the_same_fruit(options):
    image, ground_truth = draw_canopy("litchi", 40, (640, 480), 28)
    assert compute_f1(drupe.load("litchi", **options).detect(image), ground_truth) >= 0.97


@requires_data
@pytest.mark.parametrize(
    ("dataset_name", "fruit", "min_ap50", "max_count_bias"),
    [
        ("litchi-orchard", "litchi", 0.91, 0.05),
        ("litchi-canopy", "litchi", 0.8, 0.27),
        ("mango-closeup", "mango", 0.92, 0.06),
        ("apple", "apple", 0.87, 0.05),
        ("cherry", "cherry", 0.78, 0.15),
    ],
)
def test_ap50_and_count_bias_on_real_images(dataset_name, fruit, min_ap50, max_count_bias):
    detector = load_cached_detector(fruit)
    _, images = select_evaluation_images(read_dataset(DATA_DIRECTORY / dataset_name).merge_classes(fruit))
    metrics = compute_metrics(match_predictions(detector, images), detector.card.threshold)
    assert metrics.ap50 >= min_ap50
    assert abs(metrics.count_bias) <= max_count_bias


@requires_data
@pytest.mark.parametrize("file_name", ["matureperiod10.jpg", "fruitgrowthperiod18.jpg"])  # ripe and green fruit
def test_real_canopy_count_is_stable_under_resizing(litchi_detector, file_name):
    image = np.asarray(Image.open(CANOPY_DIRECTORY / file_name))
    expected = pytest.approx(len(litchi_detector.detect(image)), rel=0.15)
    assert len(litchi_detector.detect(cv2.resize(image, None, fx=4, fy=4))) == expected
    assert len(litchi_detector.detect(cv2.resize(image, None, fx=0.45, fy=0.45))) == expected


@requires_data
def test_real_canopy_count_is_proportional_under_repetition(litchi_detector):
    image = np.asarray(Image.open(CANOPY_DIRECTORY / "matureperiod10.jpg"))
    expected = 12 * len(litchi_detector.detect(image))
    assert len(litchi_detector.detect(np.tile(image, (3, 4, 1)))) == pytest.approx(expected, rel=0.1)

"""Score the ripeness stages on the validation sets, and measure their share of a count's CPU time.

python benchmarks/ripeness.py DATA

A set is scored on its labeled boxes, and on the detections that match one at IoU 0.5. A fruit without a stage is an
error. Intervals are 95 % percentile intervals of a bootstrap over photos.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sources import get_fruit_name, read_validation_images

import drupe
from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.boxes.matching import match_boxes_by_iou
from drupe.datasets.reader import read_dataset
from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.evaluation.inference import select_evaluation_images
from drupe.media.pyramid import ImagePyramid

STAGE_BY_LABEL = {"果实发育期": "unripe", "果实成熟期": "ripe"} | {stage: stage for stage in RIPENESS_STAGES}
PREDICTIONS = (*RIPENESS_STAGES, None)
MIN_MATCH_IOU = 0.5
BOOTSTRAP_COUNT = 1000
TIMED_SETS = ("coffee", "tomato", "cherry", "litchi-canopy", "mango-tree")
MAX_TIMED_IMAGE_COUNT = 50


def compute_confusion(labels: list[str], predictions: list[str | None]) -> IndexArray:
    """Return counts with a row for each labeled stage, and a column for each of `PREDICTIONS`."""
    confusion = np.zeros((len(RIPENESS_STAGES), len(PREDICTIONS)), np.intp)
    for label, prediction in zip(labels, predictions, strict=True):
        confusion[RIPENESS_STAGES.index(label), PREDICTIONS.index(prediction)] += 1
    return confusion


def compute_recalls(confusion: IndexArray) -> FloatArray:
    """Return the recall of each stage that has labels."""
    label_counts = confusion.sum(axis=1)
    return confusion.diagonal()[label_counts > 0] / label_counts[label_counts > 0]


def print_scores(title: str, confusions: IndexArray) -> None:
    total = confusions.sum(axis=0)
    resampled = np.random.default_rng(0).choice(confusions, (BOOTSTRAP_COUNT, len(confusions))).sum(axis=1)
    low, high = np.quantile([compute_recalls(confusion).mean() for confusion in resampled], [0.025, 0.975])
    print(
        f"{title}: {total.sum()} fruit, balanced accuracy {compute_recalls(total).mean():.3f} ({low:.2f} to {high:.2f})"
        f", agreement {total.trace() / total.sum():.3f}, confusion {total.tolist()}"
        f", labeled counts {total.sum(axis=1).tolist()}, predicted counts {total.sum(axis=0).tolist()}"
    )


def score_set(data_directory: Path, set_name: str) -> None:
    detector, dataset = drupe.load(get_fruit_name(set_name)), read_dataset(data_directory / set_name)
    labeled_confusions, detected_confusions = [], []
    for image in select_evaluation_images(dataset)[1]:
        pyramid = ImagePyramid(image.file)
        labels = [STAGE_BY_LABEL[dataset.classes[class_id]] for class_id in image.boxes.class_id]
        measured = detector.measure_ripeness(pyramid, Detections.from_arrays(image.boxes.xyxy))
        labeled_confusions.append(compute_confusion(labels, measured.serialize_colors()["ripeness"]))
        detections = detector.detect(pyramid, ripeness=True)
        matches = match_boxes_by_iou(image.boxes.xyxy, detections.xyxy, MIN_MATCH_IOU)
        stages = detections.serialize_colors()["ripeness"]
        detected_confusions.append(
            compute_confusion([labels[index] for index in matches], [stages[index] for index in matches.values()])
        )
    print_scores(f"{set_name}, labeled boxes", np.array(labeled_confusions))
    print_scores(f"{set_name}, matched detections", np.array(detected_confusions))


def measure_cpu_seconds[Result](function: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    start_time = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start_time


def time_set(data_directory: Path, set_name: str) -> None:
    """Compare with decoding and detection alone, which is less than the whole count."""
    detector = drupe.load(get_fruit_name(set_name), threads=1)
    images = read_validation_images(data_directory, set_name)[:MAX_TIMED_IMAGE_COUNT]
    detector.detect(images[0].file, ripeness=True)
    seconds = np.zeros(2)
    for image in images:
        pyramid = ImagePyramid(image.file)
        detections, detection_seconds = measure_cpu_seconds(detector.detect, pyramid)
        seconds += detection_seconds, measure_cpu_seconds(detector.measure_ripeness, pyramid, detections)[1]
    print(f"{set_name}: ripeness takes {seconds[1] / seconds.sum():.1%} of the CPU time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    data_directory = parser.parse_args().data_directory
    for set_name in ("coffee", "tomato", "litchi-canopy"):
        score_set(data_directory, set_name)
    for set_name in TIMED_SETS:
        time_set(data_directory, set_name)


if __name__ == "__main__":
    main()

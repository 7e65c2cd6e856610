"""How the way that a photo is taken changes its count: the figures of docs/photos.md.

    python benchmarks/photo_conditions.py DATA

DATA is the directory of public sets in docs/models.md. The first tables score altered copies of real validation images.
The last ones group the fruit of unaltered images by its own condition.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from sources import SEEN_SETS, UNSEEN_SETS, get_fruit_name, read_validation_images

import drupe
from drupe.augmentation.weather import simulate_backlight
from drupe.boxes.detections import Detections
from drupe.datasets.dataset import LabeledImage, sample_evenly
from drupe.datasets.reader import read_dataset
from drupe.evaluation.inference import select_evaluation_images
from drupe.media.image import ImageArray
from drupe.metrics.detection_metrics import AP_MIN_CONFIDENCE, ImageMatches, compute_metrics

ALTERED_IMAGE_COUNT, UNALTERED_IMAGE_COUNT = 16, 60  # from each set
FRUIT_SIZES_PX = (32, 24, 16, 12, 8)
STAGE_SETS = ("tomato", "coffee", "litchi-canopy")  # whose classes are stages
DISPLAY_GAMMA = 2.2
BORDER_PX = 2

Scene = tuple[ImageArray, Detections]
Alteration = Callable[[ImageArray, Detections], Scene]


def resize_to_fruit_size(image: ImageArray, boxes: Detections, fruit_px: float) -> Scene:
    """Reduce the image until its median box is `fruit_px`. An image is never enlarged."""
    scale = min(1, fruit_px / float(np.median(boxes.side)))
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), boxes.scale_and_translate(scale)


def change_exposure(image: ImageArray, boxes: Detections, stops: float) -> Scene:
    levels = np.arange(256) * 2 ** (stops / DISPLAY_GAMMA)
    return cv2.LUT(image, levels.clip(0, 255).round().astype(np.uint8)), boxes


def add_backlight(image: ImageArray, boxes: Detections) -> Scene:
    return simulate_backlight(image, np.median(boxes.side), np.random.default_rng(len(boxes))), boxes


def add_motion_blur(image: ImageArray, boxes: Detections, fruit_fraction: float) -> Scene:
    return cv2.blur(image, (round(fruit_fraction * np.median(boxes.side)) | 1, 1)), boxes


def compress_jpeg(image: ImageArray, boxes: Detections, quality: int) -> Scene:
    jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB), boxes


def rotate_90_degrees(image: ImageArray, boxes: Detections) -> Scene:
    x1, y1, x2, y2 = boxes.xyxy.T
    width = image.shape[1]
    return np.rot90(image).copy(), Detections.from_arrays(np.column_stack([y1, width - x2, y2, width - x1]))


SIZE_ALTERATIONS = {f"{size} px": partial(resize_to_fruit_size, fruit_px=size) for size in FRUIT_SIZES_PX}
OTHER_ALTERATIONS = {
    "2 stops underexposed": partial(change_exposure, stops=-2),
    "4 stops underexposed": partial(change_exposure, stops=-4),
    "2 stops overexposed": partial(change_exposure, stops=2),
    "Against the sun": add_backlight,
    "Blurred by a quarter of a fruit": partial(add_motion_blur, fruit_fraction=0.25),
    "Blurred by half of a fruit": partial(add_motion_blur, fruit_fraction=0.5),
    "JPEG quality 30": partial(compress_jpeg, quality=30),
    "Sideways": rotate_90_degrees,
}


def load_detector(set_name: str) -> drupe.Detector:
    return drupe.load(get_fruit_name(set_name), threads=1)


def tabulate_alterations(images_by_set: dict[str, list[LabeledImage]], alterations: dict[str, Alteration]) -> Iterator:
    """Each alteration's mean AP30 over the sets, and the median and range of the change in a set's count."""
    alterations = {"As taken": lambda *scene: scene} | alterations
    scores = defaultdict(list)
    for set_name, images in images_by_set.items():
        detector, matches = load_detector(set_name), defaultdict(list)
        for sample in sample_evenly(images, ALTERED_IMAGE_COUNT):
            original = sample.file.decode()[0]
            for name, alter in alterations.items():
                image, boxes = alter(original, sample.boxes)
                matches[name].append(ImageMatches(detector.detect(image, AP_MIN_CONFIDENCE), boxes))
        for name in alterations:
            metrics = compute_metrics(matches[name], detector.card.threshold)
            scores[name].append((metrics.ap30, metrics.predicted_count))
    yield [f"{len(images_by_set)} sets", "AP30", "Count", "Range"]
    for name in alterations:
        ap30, counts = np.transpose(scores[name])
        changes = counts / np.transpose(scores["As taken"])[1] - 1
        yield [
            name,
            f"{ap30.mean():.2f}",
            f"{np.median(changes):+.0%}",
            f"{changes.min():+.0%} to {changes.max():+.0%}",
        ]


def find_detected_boxes(detector: drupe.Detector, image: ImageArray, boxes: Detections) -> np.ndarray:
    """Return whether each ground-truth box is matched at IoU 0.3, whatever its class."""
    matches = ImageMatches(detector.detect(image), Detections.from_arrays(boxes.xyxy))
    return np.isin(np.arange(len(boxes)), matches.loosely_matched_gt_index)


def tabulate_fruit_conditions(images_by_set: dict[str, list[LabeledImage]]) -> Iterator:
    """Recall by a fruit's brightness within its set, and by whether the image's border cuts it."""
    recalls = defaultdict(list)
    for set_name, images in images_by_set.items():
        detector, rows = load_detector(set_name), []
        for sample in sample_evenly(images, UNALTERED_IMAGE_COUNT):
            image, xyxy = sample.file.decode()[0], sample.boxes.xyxy
            is_cut = (np.hstack([xyxy[:, :2], image.shape[1::-1] - xyxy[:, 2:]]) < BORDER_PX).any(1)
            levels = [image[y1 : y2 + 1, x1 : x2 + 1].mean() for x1, y1, x2, y2 in xyxy.clip(0).astype(int)]
            rows += zip(find_detected_boxes(detector, image, sample.boxes), is_cut, levels, strict=True)
        is_detected, is_cut, levels = map(np.array, zip(*rows, strict=True))
        low, high = np.quantile(levels, [0.1, 0.9])
        masks = {
            "All": np.ones_like(is_cut),
            "The darkest tenth": levels <= low,
            "The brightest tenth": levels >= high,
            "Cut by the border": is_cut,
        }
        for name, mask in masks.items():
            recalls[name].append((is_detected[mask].sum(), mask.sum(), is_detected.mean() * mask.sum()))
    yield ["Fruit", "Number", "Recall", "Expected from their sets"]
    for name, rows in recalls.items():
        detected_count, count, expected_count = np.sum(rows, 0)
        yield [name, f"{count:,.0f}", f"{detected_count / count:.0%}", f"{expected_count / count:.0%}"]


def tabulate_stages(data_directory: Path) -> Iterator:
    """Recall by the publisher's class."""
    yield ["Set", "Class", "Number", "Median px", "Recall"]
    for set_name in STAGE_SETS:
        detector, dataset, rows = load_detector(set_name), read_dataset(data_directory / set_name), []
        for sample in select_evaluation_images(dataset)[1]:
            is_detected = find_detected_boxes(detector, sample.file.decode()[0], sample.boxes)
            rows += zip(sample.boxes.class_id, sample.boxes.side, is_detected, strict=True)
        class_id, size_px, is_detected = map(np.array, zip(*rows, strict=True))
        for index in np.unique(class_id):
            mask = class_id == index
            median_px, recall = np.median(size_px[mask]), is_detected[mask].mean()
            yield [f"`{set_name}`", dataset.classes[index], mask.sum(), f"{median_px:.0f}", f"{recall:.0%}"]


def print_table(rows: Iterable[list[object]]) -> None:
    header, *body = rows
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *body]
    print("\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data_directory = parser.parse_args().data
    images_by_set = {
        name: [image for image in read_validation_images(data_directory, name) if len(image.boxes)]
        for name in (*UNSEEN_SETS, *SEEN_SETS)
    }
    reducible_images_by_set = {
        name: images
        for name, images in images_by_set.items()
        if np.median(np.concatenate([image.boxes.side for image in images])) >= FRUIT_SIZES_PX[0]
    }
    print(f"Sets with fruit of {FRUIT_SIZES_PX[0]} px or more: {', '.join(reducible_images_by_set)}")
    print_table(tabulate_alterations(reducible_images_by_set, SIZE_ALTERATIONS))
    print_table(tabulate_alterations(images_by_set, OTHER_ALTERATIONS))
    print_table(tabulate_fruit_conditions(images_by_set))
    print_table(tabulate_stages(data_directory))


if __name__ == "__main__":
    main()

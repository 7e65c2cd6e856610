"""The accuracy of cut points on the `val` split of litchi-stem.

    python benchmarks/cut_points.py DATA/litchi-stem

A point is correct if it lies in a labelled stem box. A labelled bunch is found if a bunch's box has an IoU of 0.5.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

import drupe
from drupe.boxes.iou import compute_iou
from drupe.datasets.near_duplicates import find_near_duplicates
from drupe.datasets.reader import read_dataset
from drupe.media.pyramid import create_pyramid
from drupe.picking.cut_points.finder import REAL_TIME_INPUT_PIXELS, Bunches, find_bunches

OPTIONS_BY_MODE = {"find_cut_points": {"flip": True}, "locate": {"max_input_pixels": REAL_TIME_INPUT_PIXELS}}


def count_matches(bunches: Bunches, fruit_xyxy: np.ndarray, stem_xyxy: np.ndarray, bunch_xyxy: np.ndarray) -> Counter:
    points_xy = np.reshape([cut_point.point_xy for cut_point in bunches.cut_points], (-1, 1, 2))
    is_inside = ((points_xy >= stem_xyxy[:, :2]) & (points_xy <= stem_xyxy[:, 2:])).all(2)
    groups = [fruit_xyxy[bunches.bunch_id == bunch_id] for bunch_id in np.unique(bunches.bunch_id)]
    predicted_xyxy = np.reshape([[*xyxy[:, :2].min(0), *xyxy[:, 2:].max(0)] for xyxy in groups], (-1, 4))
    return Counter(
        points=len(points_xy),
        correct_points=int(is_inside.any(1).sum()),
        stems=len(stem_xyxy),
        found_stems=int(is_inside.any(0).sum()),
        bunches=len(bunch_xyxy),
        found_bunches=int((compute_iou(bunch_xyxy[:, None], predicted_xyxy) >= 0.5).any(1).sum()),
    )


def format_fraction(count: int, total: int) -> str:
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return f"{count} of {total}, {count / total:.0%} ({low:.0%} to {high:.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    dataset = read_dataset(parser.parse_args().data_directory)
    detector, images = drupe.load("litchi"), dataset.get_split("val")
    pairs = find_near_duplicates([image.file for image in images + dataset.get_split("train")])
    duplicate_indices = {min(pair[:2]) for pair in pairs if min(pair[:2]) < len(images) <= max(pair[:2])}
    print(f"{len(duplicate_indices)} of {len(images)} images have a near-duplicate in train")

    totals: dict[str, Counter] = {}
    for index, image in enumerate(images):
        pyramid, boxes = create_pyramid(image.file), image.boxes
        fruit = detector.detect(pyramid)
        labels = [boxes.xyxy[boxes.class_id == dataset.classes.index(name)] for name in ("stem", "bunch")]
        for mode, options in OPTIONS_BY_MODE.items():
            counts = count_matches(find_bunches(pyramid, fruit, **options), fruit.xyxy, *labels)
            totals.setdefault(mode, Counter()).update(counts)
            if duplicate_indices and index not in duplicate_indices:
                totals.setdefault(f"{mode}, without near-duplicates", Counter()).update(counts)
    print("| | Points in a stem box | Stems with a point | Bunches found |\n|---|---|---|---|")
    for name, total in totals.items():
        keys = (("correct_points", "points"), ("found_stems", "stems"), ("found_bunches", "bunches"))
        print(f"| {name} | {' | '.join(format_fraction(total[part], total[whole]) for part, whole in keys)} |")


if __name__ == "__main__":
    main()

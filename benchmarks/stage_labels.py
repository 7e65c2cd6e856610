"""Measure how often `coffee` gives the same stage to one fruit in two training photos.

python benchmarks/stage_labels.py DATA

Photos that were taken within a minute are registered by SIFT features, and their labeled boxes are matched by IoU.
The photos of `YOUNG_FRUIT_DATE` are skipped, as 98 % of their fruit is unripe.
"""

import argparse
import re
from datetime import datetime, timedelta
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from drupe.boxes.detections import Detections, FloatArray
from drupe.boxes.matching import match_boxes_by_iou
from drupe.datasets.reader import read_dataset
from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.media.pyramid import ImagePyramid

YOUNG_FRUIT_DATE = "20230824"
MAX_INTERVAL = timedelta(minutes=1)
MAX_DISTANCE_RATIO = 0.8  # Lowe's ratio test
MIN_INLIER_COUNT, MAX_REPROJECTION_ERROR_PX = 8, 5
MIN_MATCH_IOU = 0.55


class LabeledPhoto(NamedTuple):
    capture_time: datetime
    boxes: Detections
    keypoints_xy: FloatArray
    descriptors: FloatArray


def read_photos(directory: Path) -> list[LabeledPhoto]:
    sift, photos = cv2.SIFT.create(contrastThreshold=0.01), []
    for image in read_dataset(directory).get_split("train"):
        timestamp = re.findall(r"\d{8}_\d{6}", image.file.path.name)[0]
        if not timestamp.startswith(YOUNG_FRUIT_DATE):
            gray = cv2.cvtColor(ImagePyramid(image.file).resize(1), cv2.COLOR_RGB2GRAY)
            keypoints, descriptors = sift.detectAndCompute(gray, None)
            keypoints_xy = np.array([keypoint.pt for keypoint in keypoints])
            photos.append(LabeledPhoto(datetime.fromisoformat(timestamp), image.boxes, keypoints_xy, descriptors))
    return sorted(photos, key=lambda photo: photo.capture_time)


def match_fruit(first: LabeledPhoto, second: LabeledPhoto) -> dict[int, int]:
    """Map box indices of `first` to those of `second`. The result is empty if the photos do not overlap."""
    query_by_train_index = {
        nearest.trainIdx: nearest.queryIdx
        for nearest, next_nearest in cv2.BFMatcher().knnMatch(first.descriptors, second.descriptors, 2)
        if nearest.distance < MAX_DISTANCE_RATIO * next_nearest.distance
    }
    if len(query_by_train_index) < MIN_INLIER_COUNT:
        return {}
    transform, is_inlier = cv2.estimateAffinePartial2D(
        first.keypoints_xy[list(query_by_train_index.values())],
        second.keypoints_xy[list(query_by_train_index)],
        ransacReprojThreshold=MAX_REPROJECTION_ERROR_PX,
    )
    if is_inlier.sum() < MIN_INLIER_COUNT:
        return {}
    center_xy = first.boxes.center_xy @ transform[:, :2].T + transform[:, 2]
    radius_xy = first.boxes.size_wh / 2 * np.hypot(*transform[0, :2])
    return match_boxes_by_iou(
        np.hstack([center_xy - radius_xy, center_xy + radius_xy]), second.boxes.xyxy, MIN_MATCH_IOU
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    confusion = np.zeros((len(RIPENESS_STAGES), len(RIPENESS_STAGES)), np.intp)
    for first, second in combinations(read_photos(parser.parse_args().data_directory / "coffee"), 2):
        if second.capture_time - first.capture_time <= MAX_INTERVAL:
            for first_index, second_index in match_fruit(first, second).items():
                confusion[first.boxes.class_id[first_index], second.boxes.class_id[second_index]] += 1
    symmetric = confusion + confusion.T  # either label can be the reference
    recalls = symmetric.diagonal() / symmetric.sum(axis=1)
    print(f"{confusion.sum()} pairs of labels, {confusion.trace()} equal, confusion {confusion.tolist()}")
    print(f"balanced accuracy of one label against the other {recalls.mean():.3f}, recalls {recalls.round(2).tolist()}")


if __name__ == "__main__":
    main()

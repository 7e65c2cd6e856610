"""Time AP50-95 on the boxes of 5,000 dense images, and compare with pycocotools.

python benchmarks/scoring.py [--images N]
"""

import argparse
import contextlib
import io
import sys
import time
from pathlib import Path

import numpy as np

from drupe import Detections
from drupe.metrics.detection_metrics import ImageMatches, compute_metrics

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import compute_coco_precision, create_random_boxes, jitter_boxes

GROUND_TRUTH_COUNT = 50  # per image
FALSE_POSITIVE_COUNT = 20  # per image
IMAGE_SIZE_PX = 640
BOX_SIZE_RANGE_PX = (12, 50)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", dest="image_count", type=int, default=5000)
    image_count = parser.parse_args().image_count
    rng = np.random.default_rng(0)

    def create_boxes(count: int) -> Detections:
        return create_random_boxes(rng, count, IMAGE_SIZE_PX, BOX_SIZE_RANGE_PX)

    ground_truth = [create_boxes(GROUND_TRUTH_COUNT) for _ in range(image_count)]
    predictions = [
        Detections.concatenate([jitter_boxes(rng, boxes), create_boxes(FALSE_POSITIVE_COUNT)]) for boxes in ground_truth
    ]

    start_time = time.perf_counter()
    drupe_ap = compute_metrics(list(map(ImageMatches, predictions, ground_truth)), 0.5).ap50_95
    drupe_seconds = time.perf_counter() - start_time

    start_time = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        coco_ap = compute_coco_precision(list(map(ImageMatches, predictions, ground_truth)), 1).mean()
    coco_seconds = time.perf_counter() - start_time
    print(
        f"Drupe: {drupe_ap:.6f} in {drupe_seconds:.1f} s. pycocotools: {coco_ap:.6f} in {coco_seconds:.1f} s. "
        f"Ratio: {coco_seconds / drupe_seconds:.0f}x"
    )


if __name__ == "__main__":
    main()

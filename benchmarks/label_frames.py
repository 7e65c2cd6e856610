"""How often the frame of the labels of an EXIF-rotated image is inferred correctly, from 1 or from 10 images.

Each image's labels are compared, in both roles, with the same normalized labels rotated by 90 or by 180 degrees.
"""

import argparse
from collections import Counter, defaultdict
from itertools import batched, product
from pathlib import Path

import numpy as np

from drupe import Detections
from drupe.datasets.dataset import LabeledImage, sample_evenly
from drupe.datasets.label_frames import FrameEvidence, measure_frame_evidence, select_label_frames
from drupe.datasets.reader import read_dataset

IMAGE_COUNT = 40


def rotate_labels(image: LabeledImage, degrees: int) -> Detections:
    scale = np.tile(image.file.size_wh, 2)
    x1, y1, x2, y2 = (image.boxes.xyxy / scale).T
    for _ in range(degrees // 90):
        x1, y1, x2, y2 = 1 - y2, x1, 1 - y1, x2
    return Detections.from_arrays(np.column_stack([x1, y1, x2, y2]) * scale)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    counts_by_case: dict[str, Counter[str]] = defaultdict(Counter)
    for directory in parser.parse_args().datasets:
        images = sample_evenly([image for image in read_dataset(directory).images if len(image.boxes)], IMAGE_COUNT)
        for degrees in (90, 180):
            evidence = [
                measure_frame_evidence(image.file, image.boxes, rotate_labels(image, degrees)) for image in images
            ]
            for (true_frame, sign), batch_size in product((("oriented", 1), ("stored", -1)), (1, 10)):
                signed_evidence = [FrameEvidence(sign * gain, box_count) for gain, box_count in evidence]
                counts_by_case[f"{degrees} degrees, {true_frame}, {batch_size} at a time"].update(
                    frame for batch in batched(signed_evidence, batch_size) for frame in select_label_frames(batch)
                )
    for case, counts in counts_by_case.items():
        print(f"{case}: {dict(counts)}")

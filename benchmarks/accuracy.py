"""The bundled model on each validation source, and the stability of its counts.

    python benchmarks/accuracy.py DATA [--tables sources warnings invariance paths conditions] [--accurate]

DATA is the directory of public sets in docs/models.md. `--model DIR` scores a trained model instead.
The `paths` table exports the model, which needs the `train` extra.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from sources import NEGATIVE_SET, SEEN_SETS, UNSEEN_SETS, get_fruit_name, read_validation_images

import drupe
from drupe.augmentation.weather import WEATHER_AUGMENTATIONS
from drupe.datasets.dataset import LabeledImage, sample_evenly
from drupe.evaluation.inference import match_predictions
from drupe.media.image import ImageArray
from drupe.metrics.detection_metrics import AP_MIN_CONFIDENCE, ImageMatches, compute_metrics

CANOPY_SETS = ("litchi-canopy", "orange-drone", "mango-tree")
CONDITION_SETS = ("litchi-orchard", "litchi-canopy", "mango-closeup", "apple", "cherry")
CONDITION_IMAGE_COUNT = 100
EXPORT_EXAMPLE = Path(__file__).parents[1] / "examples" / "run_exported.py"

Table = Iterator[list[object]]  # the header, then the rows


def pad_with_sky(image: ImageArray) -> ImageArray:
    height, width = image.shape[:2]
    return cv2.copyMakeBorder(image, height, 0, width // 2, width // 2, cv2.BORDER_CONSTANT, value=(205, 220, 240))


def resize_image(image: ImageArray, scale: float) -> ImageArray:
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


TRANSFORMS = {
    "Rotated 90°": np.rot90,
    "Flipped": np.fliplr,
    "Padded with sky": pad_with_sky,
    "×0.7": lambda image: resize_image(image, 0.7),
    "×1.4": lambda image: resize_image(image, 1.4),
    "×2": lambda image: resize_image(image, 2),
}


@dataclass(frozen=True)
class Benchmark:
    data_directory: Path
    model_directory: Path | None
    accurate: bool
    max_image_count: int

    def load_detector_and_images(self, name: str) -> tuple[drupe.Detector, list[LabeledImage]]:
        detector = drupe.load(self.model_directory or get_fruit_name(name), accurate=self.accurate)
        return detector, sample_evenly(read_validation_images(self.data_directory, name), self.max_image_count)

    def tabulate_sources(self) -> Table:
        """AP and count errors on each validation set."""
        yield ["Set", "Images", "AP30", "AP50", "Ground truth", "Predicted", "Count bias", "Count MAE"]
        for group, names in (("unseen", UNSEEN_SETS), ("seen", SEEN_SETS)):
            set_metrics = []
            for name in names:
                detector, images = self.load_detector_and_images(name)
                metrics = compute_metrics(match_predictions(detector, images), detector.card.threshold)
                set_metrics.append((metrics.ap30, metrics.ap50, abs(metrics.count_bias)))
                ap_cells = f"{metrics.ap30:.3f}", f"{metrics.ap50:.3f}"
                errors = f"{metrics.count_bias:+.0%}", f"{metrics.count_error:.1f}"
                yield [
                    f"`{name}`",
                    len(images),
                    *ap_cells,
                    f"{metrics.ground_truth_count:,}",
                    f"{metrics.predicted_count:,}",
                    *errors,
                ]
            ap30, ap50, bias = np.mean(set_metrics, 0)
            yield [f"**Mean, {group}**", "", f"**{ap30:.3f}**", f"{ap50:.3f}", "", "", f"**±{bias:.0%}**", ""]
        detector, images = self.load_detector_and_images(NEGATIVE_SET)
        metrics = compute_metrics(match_predictions(detector, images), detector.card.threshold)
        yield [
            f"`{NEGATIVE_SET}`",
            len(images),
            "–",
            "–",
            0,
            metrics.predicted_count,
            "–",
            f"{metrics.count_error:.1f}",
        ]

    def tabulate_warnings(self) -> Table:
        """Errors by warning. Few validation images are dark or distant, so degraded copies are scored as well."""
        yield ["Images", "Warning", "Number", "Count error", "False negatives and positives"]
        rng, groups = np.random.default_rng(0), defaultdict(list)
        for name in (*UNSEEN_SETS, *SEEN_SETS):
            detector, images = self.load_detector_and_images(name)
            for sample in images:
                image = sample.file.decode()[0]
                scale, gain = 2 ** rng.uniform(-2, -1), 2 ** rng.uniform(-4, -1)
                for variant, transformed, ground_truth in (
                    ("original", image, sample.boxes),
                    ("downscaled 2 to 4 times", resize_image(image, scale), sample.boxes.scale_and_translate(scale)),
                    ("darkened 2 to 16 times", cv2.convertScaleAbs(image, alpha=gain), sample.boxes),
                ):
                    detections, warnings = detector.detect_with_warnings(transformed)
                    match_count = (ImageMatches(detections, ground_truth).loosely_matched_gt_index >= 0).sum()
                    for cause in [warning.partition(":")[0] for warning in warnings] or ["(none)"]:
                        groups[variant, cause].append((len(detections), len(ground_truth), match_count))
        for (variant, cause), rows in sorted(groups.items()):
            predicted, actual, matched = np.transpose(rows)
            errors = np.abs(predicted - actual).sum(), (predicted + actual - 2 * matched).sum()
            yield [variant, cause, len(rows), *(f"{error / max(actual.sum(), 1):.0%}" for error in errors)]

    def tabulate_invariance(self) -> Table:
        """The change in each set's total and, in brackets, the largest change in one image."""
        yield ["Set", "Count", *TRANSFORMS]
        for name in CANOPY_SETS:
            detector, images = self.load_detector_and_images(name)
            decoded = (sample.file.decode()[0] for sample in images)
            transforms = np.copy, *TRANSFORMS.values()
            counts = [[len(detector.detect(transform(image))) for transform in transforms] for image in decoded]
            yield format_relative_changes(name, counts)

    def tabulate_paths(self) -> Table:
        """Counts of one image as the first and the third frame of a live stream, and through an exported file."""
        yield ["Set", "As a photo", "First live frame", "Later live frame", "Exported file"]
        for name in CANOPY_SETS:
            (detector, images), counts = self.load_detector_and_images(name), []
            with tempfile.TemporaryDirectory() as directory:
                graph, image_path = Path(directory, "model.onnx"), Path(directory, "image.png")
                model_options = (
                    ("--model", self.model_directory) if self.model_directory else ("--fruit", get_fruit_name(name))
                )
                subprocess.check_output([sys.executable, "-m", "drupe", "export", *model_options, "--out", graph])
                for sample in images:
                    detections = detector.detect(image := sample.file.decode()[0])
                    tracker = drupe.Follower(drupe.Locator(detector))
                    frames = [tracker(drupe.Frame(image, None, None)) for _ in range(3)]
                    cv2.imwrite(image_path, image[..., ::-1])
                    scale = str(detector.card.fruit_px / np.median(detections.side))
                    exported = subprocess.check_output([sys.executable, EXPORT_EXAMPLE, graph, image_path, scale])
                    live_counts = [len(frame.targets) + len(frame.skipped) for frame in frames[::2]]
                    counts.append([len(detections), *live_counts, json.loads(exported)["count"]])
            yield format_relative_changes(name, counts)

    def tabulate_conditions(self) -> Table:
        """AP50 and count bias under simulated weather."""
        yield ["Set", "Original", *map(str.capitalize, WEATHER_AUGMENTATIONS)]
        for name in CONDITION_SETS:
            detector, images = self.load_detector_and_images(name)
            rng, columns = np.random.default_rng(0), defaultdict(list)
            median_size = np.median(np.concatenate([sample.boxes.side for sample in images]))
            for sample in sample_evenly(images, CONDITION_IMAGE_COUNT):
                image = sample.file.decode()[0]
                fruit_px = np.median(sample.boxes.side) if len(sample.boxes) else median_size
                simulated = [simulate(image, fruit_px, rng) for simulate in WEATHER_AUGMENTATIONS.values()]
                for index, transformed in enumerate([image, *simulated]):
                    columns[index].append(ImageMatches(detector.detect(transformed, AP_MIN_CONFIDENCE), sample.boxes))
            results = (compute_metrics(column, detector.card.threshold) for column in columns.values())
            yield [f"`{name}`", *(f"{metrics.ap50:.2f} ({metrics.count_bias:+.0%})" for metrics in results)]


def format_relative_changes(set_name: str, counts_by_image: list[list[int]]) -> list[object]:
    """A row that compares each later column of counts with the first."""
    reference, *columns = np.transpose(counts_by_image)
    cells = (
        f"{counts.sum() / reference.sum() - 1:+.0%} ({max(counts / reference - 1, key=abs):+.0%})" for counts in columns
    )
    return [f"`{set_name}`", reference.sum(), *cells]


TABLES = {
    "sources": Benchmark.tabulate_sources,
    "warnings": Benchmark.tabulate_warnings,
    "invariance": Benchmark.tabulate_invariance,
    "paths": Benchmark.tabulate_paths,
    "conditions": Benchmark.tabulate_conditions,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=["sources"])
    parser.add_argument("--model", type=Path)
    parser.add_argument("--accurate", action="store_true")
    parser.add_argument("--images", type=int, default=sys.maxsize, help="score an even sample of each set")
    arguments = parser.parse_args()
    for name in arguments.tables:
        table = TABLES[name](Benchmark(arguments.data, arguments.model, arguments.accurate, arguments.images))
        header = next(table)
        print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
        for row in table:
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()

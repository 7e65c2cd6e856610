"""Train YOLO26n and Drupe on the same images. Drupe's evaluator scores both.

    pip install ".[train]" -r benchmarks/requirements.txt
    python benchmarks/training.py DATA [--jobs race every_fruit]

DATA is the directory of the public sets listed in docs/models.md.
"""

import argparse
import json
import shutil
from dataclasses import replace
from pathlib import Path

import peers
import torch
from commands import DRUPE_COMMAND, measure_command
from sources import read_validation_images

import drupe
from drupe.datasets.dataset import LabeledImage, sample_evenly
from drupe.datasets.reader import read_dataset
from drupe.datasets.writer import write_dataset
from drupe.detection.model_card import CARD_FILE
from drupe.evaluation.inference import match_predictions
from drupe.metrics.detection_metrics import ImageMatches, compute_metrics

BUDGETS_MINUTES = (1, 2, 4)
TRAINING_SETS = ("litchi-web", "mango-closeup", "apple", "apple-green", "cherry")
VALIDATION_SETS = ("litchi-orchard", "litchi-canopy", "mango-closeup", "apple", "cherry")
YOLO_INPUT_SIZES_PX = (256, 416, 640, 1024)
DRUPE_TIME_FRACTION = 0.25  # of YOLO26n's training time, in `compare_on_all_fruits`


def write_yolo_dataset(directory: Path, images: list[LabeledImage]) -> Path:
    """Write a one-class set, and return its `data.yaml`.

    YOLO26n validates after each epoch, so its validation split is four training images, which costs it no time.
    """
    images_by_split = {"train": images, "val": sample_evenly(images, 4)}
    labeled_images = (
        replace(image.merge_classes(), split=split) for split in images_by_split for image in images_by_split[split]
    )
    write_dataset("yolo", ["fruit"], labeled_images, directory)
    return directory / "data.yaml"


def evaluate_yolo(weights_path: Path, images: list[LabeledImage], input_sizes: tuple[int, ...]) -> tuple[float, int]:
    """Return the highest AP50 over `input_sizes`, and that input size."""
    detect = peers.create_detector(weights_path)

    def compute_ap50(input_size: int) -> float:
        matches = [ImageMatches(detect(image.file.path, input_size), image.merge_classes().boxes) for image in images]
        return compute_metrics(matches, 0.5).ap50

    return max((compute_ap50(input_size), input_size) for input_size in input_sizes)


def measure_time_to_accuracy(arguments: argparse.Namespace, workspace: Path) -> None:
    """Print how long Drupe trains to reach YOLO26n's AP50 on cherry."""
    cherry = read_dataset(arguments.data / "cherry")
    data_yaml = write_yolo_dataset(workspace / "cherry", cherry.get_split("train"))
    weights_path = peers.train_yolo(arguments.initial_weights, data_yaml, arguments.minutes, arguments.input_size)
    target_ap50, input_size = evaluate_yolo(weights_path, cherry.get_split("val"), (arguments.input_size, 640))
    print(f"YOLO26n, {arguments.minutes:g} minutes: AP50 {target_ap50:.3f} at {input_size} px", flush=True)
    model_directory = workspace / "drupe"
    for initial_weights in ("imagenet", "scratch"):
        for minutes in BUDGETS_MINUTES:
            shutil.rmtree(model_directory, ignore_errors=True)
            options = "--from", initial_weights, "--minutes", str(minutes)
            result = measure_command(*DRUPE_COMMAND, "train", cherry.root, *options, "--out", model_directory, "--json")
            ap50 = json.loads(result.output)["ap50"]
            print(f"Drupe {' '.join(options)}: AP50 {ap50:.3f}, {result.seconds:.0f} s in all", flush=True)
            if ap50 >= target_ap50:
                break


def compare_on_all_fruits(arguments: argparse.Namespace, workspace: Path) -> None:
    """Train both on all fruits as one class, and print their AP50 on each validation set. Models are cached."""
    datasets = (read_dataset(arguments.data / name) for name in TRAINING_SETS)
    images = [image for dataset in datasets for image in dataset.get_split("train") or dataset.get_split(None)]
    data_yaml = write_yolo_dataset(workspace / "fruit", images)
    weights_path = peers.train_yolo(arguments.initial_weights, data_yaml, arguments.minutes, arguments.input_size)
    minutes = DRUPE_TIME_FRACTION * arguments.minutes
    model_directory = workspace / f"drupe-{minutes:g}-minutes"
    if not (model_directory / CARD_FILE).exists():
        batch_size = 128 if torch.cuda.is_available() else 16
        options = "--from", "scratch", "--minutes", minutes, "--batch", batch_size, "--fp32"
        measure_command(*DRUPE_COMMAND, "train", data_yaml.parent, *options, "--out", model_directory)
    detector = drupe.load(model_directory)
    print(f"\n| Set | YOLO26n, {arguments.minutes:g} minutes | Drupe, {minutes:g} minutes |\n|---|--:|--:|")
    for name in VALIDATION_SETS:
        validation_images = read_validation_images(arguments.data, name)
        yolo_ap50, input_size = evaluate_yolo(weights_path, validation_images, YOLO_INPUT_SIZES_PX)
        drupe_ap50 = compute_metrics(match_predictions(detector, validation_images), 0.5).ap50
        print(f"| `{name}` | {yolo_ap50:.3f} at {input_size} px | {drupe_ap50:.3f} |", flush=True)


JOBS = {"race": measure_time_to_accuracy, "every_fruit": compare_on_all_fruits}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--start", dest="initial_weights", default="yolo26n.yaml", help="or YOLO26n's COCO weights")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--side", dest="input_size", type=int, default=416, help="YOLO26n's input size in training")
    parser.add_argument("--work", dest="workspace", type=Path, default=Path("runs/benchmark"))
    arguments = parser.parse_args()
    workspace = arguments.workspace.resolve()
    peers.disable_telemetry(workspace)
    for name in arguments.jobs:
        JOBS[name](arguments, workspace)


if __name__ == "__main__":
    main()

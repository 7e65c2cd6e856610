"""Export the trained networks in int8, fit their calibration and thresholds, and write them into the package.

    python recipes/install.py DATA runs/bundled
    python recipes/install.py DATA runs/paper-models --only yolov5-litchi yolov4-lightc-cbam --out models

Only the validation splits of training sets are read. docs/models.md names the constants that the held-out sets guided.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from bundled import (
    BUNDLED_STAGES,
    FRUIT_BY_STAGE,
    FRUIT_STAGES,
    MODEL_LABELED_SET,
    SAMPLING_WEIGHTS,
    STAGE_CONFIGS,
    read_sources,
)
from prepare import NEGATIVE_SET, read_split

import drupe
from drupe.datasets.dataset import LabeledImage
from drupe.detection.calibration import shift_logit
from drupe.detection.config import PostprocessConfig
from drupe.detection.detector import ModelDetector
from drupe.detection.model_card import BUNDLED_DIRECTORY, GENERAL_MODEL, WEIGHTS_FILE, ModelCard
from drupe.detection.runtime import Runtime, open_runtime
from drupe.evaluation.inference import match_predictions
from drupe.export.model_loading import read_tensors
from drupe.export.quantization.static import export_int8_graph
from drupe.media.video import write_video
from drupe.metrics.detection_metrics import ImageMatches, compute_metrics
from drupe.networks.registry import create_network
from drupe.synthetic.row_video import render_pan
from drupe.training.finalization import sample_calibration_images, write_model_files
from drupe.training.thresholds import fit_export_threshold

CALIBRATION_SETS = (
    "mango-tree",
    "mango-closeup",
    "apple",
    "cherry",
    "cherry-fruitlet",
    "pear",
    "coffee",
    "tomato",
    "litchi-web",
)
# Tuned on the validation splits: apple and cherry have loose boxes, and mango trees and cherry have tiny fruit.
FRUIT_PX = {"apple": 32.0, "cherry": 32.0}
BOX_LOOSENESS = {"apple": 1.13}  # removes the bias of the widths on apple-growth
POSTPROCESSING = {
    "general": PostprocessConfig(small_box_penalty=1.2),
    "mango": PostprocessConfig(min_final_scale=0.7),
    "cherry": PostprocessConfig(max_upscaled_pixels=830 * 830),
}
# In the negative set, which shows litchi trees.
MAX_FALSE_POSITIVES_PER_IMAGE = 2
MAX_LITCHI_FALSE_POSITIVES_PER_IMAGE = 0.5

PANS_PER_SET = 2
PAN_FRAME_COUNT = 45
# The video threshold is searched on a grid of logit shifts from the image threshold, and interpolated.
VIDEO_START_LOGIT_SHIFT = 0.3
VIDEO_LOGIT_STEP = 0.6
VIDEO_MAX_STEPS = 5

ImagesBySet = dict[str, list[LabeledImage]]
MatchesBySet = dict[str, list[ImageMatches]]


def minimize_count_bias(matches_of_sets: list[list[ImageMatches]]) -> float:
    """Return the threshold with the least mean absolute count bias over the sets."""
    thresholds = np.arange(50, 700) / 1000
    total_bias = np.zeros_like(thresholds)
    for set_matches in matches_of_sets:
        confidence = np.concatenate([matches.predictions.confidence for matches in set_matches])
        ground_truth_count = sum(len(matches.ground_truth) for matches in set_matches)
        total_bias += np.abs((confidence >= thresholds[:, None]).sum(1) / ground_truth_count - 1)
    return float(thresholds[np.argmin(total_bias)])


def fit_fruit_thresholds(matches_by_set: MatchesBySet) -> dict[str, float]:
    """Return a threshold for each fruit, fitted on the sets whose names begin with it."""
    sets_by_fruit = defaultdict(list)
    for name, set_matches in matches_by_set.items():
        sets_by_fruit[name.partition("-")[0]].append(set_matches)
    return {fruit: minimize_count_bias(fruit_sets) for fruit, fruit_sets in sets_by_fruit.items()}


def fit_negative_threshold(detector: ModelDetector, negative_images: list[LabeledImage], max_per_image: float) -> float:
    """Return the lowest threshold that gives at most `max_per_image` false positives on images without fruit."""
    set_matches = match_predictions(detector, negative_images)
    confidence = np.sort(np.concatenate([matches.predictions.confidence for matches in set_matches]))[::-1]
    return round(float(confidence[int(max_per_image * len(set_matches)) :].max(initial=0)) + 1e-3, 3)


def fit_general_thresholds(
    card: ModelCard, runtime: Runtime, matches_by_set: MatchesBySet, negative_images: list[LabeledImage]
) -> ModelCard:
    """Set `threshold` to the median of the fruits' thresholds, and keep those of fruits without their own model."""
    threshold_by_fruit = fit_fruit_thresholds(matches_by_set)
    threshold = round(float(np.median(list(threshold_by_fruit.values()))), 3)
    if negative_images:
        fit_threshold = partial(fit_negative_threshold, ModelDetector(card, runtime), negative_images)
        threshold = max(threshold, fit_threshold(MAX_FALSE_POSITIVES_PER_IMAGE))
        litchi_threshold = fit_threshold(MAX_LITCHI_FALSE_POSITIVES_PER_IMAGE)
        threshold_by_fruit["litchi"] = max(threshold_by_fruit["litchi"], litchi_threshold)
    threshold_by_fruit = {fruit: value for fruit, value in threshold_by_fruit.items() if fruit not in FRUIT_STAGES}
    return replace(card, threshold=threshold, fruit_thresholds=threshold_by_fruit)


def fit_video_threshold(detector: ModelDetector, images_by_set: ImagesBySet) -> float:
    """Return the threshold at which simulated pans over crowded images give the counts of the images themselves."""
    with tempfile.TemporaryDirectory() as directory:
        image_count_by_video: dict[Path, int] = {}
        for images in images_by_set.values():
            for labeled_image in sorted(images, key=lambda labeled_image: -len(labeled_image.boxes))[:PANS_PER_SET]:
                image, video_path = labeled_image.file.decode()[0], Path(directory, f"{len(image_count_by_video)}.mp4")
                write_video(video_path, render_pan(image, PAN_FRAME_COUNT), crf=20)
                image_count_by_video[video_path] = len(detector.detect(image))

        def compute_undercount(threshold: float) -> float:
            """The mean log ratio of the image count to the video count."""
            ratios = [
                (image_count + 1) / (len(drupe.count_video(detector, video_path, threshold)) + 1)
                for video_path, image_count in image_count_by_video.items()
            ]
            return float(np.mean(np.log(ratios)))

        return round(find_unbiased_threshold(compute_undercount, detector.card.threshold), 3)


def find_unbiased_threshold(compute_undercount: Callable[[float], float], image_threshold: float) -> float:
    """Step along the logit grid until the increasing `compute_undercount` changes sign, and interpolate its zero."""
    threshold = float(shift_logit(image_threshold, VIDEO_START_LOGIT_SHIFT))
    undercount = compute_undercount(threshold)
    logit_step = -VIDEO_LOGIT_STEP if undercount > 0 else VIDEO_LOGIT_STEP
    for _ in range(VIDEO_MAX_STEPS):
        if undercount == 0:
            return threshold
        next_threshold = float(shift_logit(threshold, logit_step))
        next_undercount = compute_undercount(next_threshold)
        if undercount * next_undercount <= 0:
            return threshold + (next_threshold - threshold) * undercount / (undercount - next_undercount)
        threshold, undercount = next_threshold, next_undercount
    raise drupe.DrupeError(
        f"no video threshold gives the images' counts: at {threshold:.3f}, the mean log ratio is still {undercount:.3f}"
    )


def calibrate_card(
    card: ModelCard, runtime: Runtime, fruit: str | None, trained_sets: set[str], data_directory: Path
) -> ModelCard:
    """Fit the thresholds and scores of a model for one `fruit`, or of the general model if `fruit` is None."""
    images_by_set = {
        name: read_split(data_directory / name, "val")
        for name in CALIBRATION_SETS
        if name in trained_sets and name.startswith(fruit or "")
    }
    detector = ModelDetector(card, runtime)
    matches_by_set = {name: match_predictions(detector, images) for name, images in images_by_set.items()}
    has_negative_set = NEGATIVE_SET in trained_sets and NEGATIVE_SET.startswith(fruit or "")
    negative_images = read_split(data_directory / NEGATIVE_SET, "val") if has_negative_set else []
    if fruit:
        threshold = fit_fruit_thresholds(matches_by_set)[fruit]
        if negative_images:
            threshold = max(threshold, fit_negative_threshold(detector, negative_images, MAX_FALSE_POSITIVES_PER_IMAGE))
        card = replace(card, threshold=threshold)
    else:
        card = fit_general_thresholds(card, runtime, matches_by_set, negative_images)
    all_matches = [matches for set_matches in matches_by_set.values() for matches in set_matches]
    export_thresholds = [fit_export_threshold(card, runtime, images) for images in images_by_set.values()]
    return replace(
        card,
        scores=compute_metrics(all_matches, card.threshold).to_dict(),
        export_threshold=round(float(np.median(export_thresholds)), 3),
        video_threshold=fit_video_threshold(ModelDetector(card, runtime), images_by_set),
    )


def install_stage(stage: str, data_directory: Path, runs_directory: Path, output_directory: Path) -> ModelCard:
    """Quantize and calibrate the weights of a training `stage`, and write them as a model directory."""
    config, fruit = STAGE_CONFIGS[stage], FRUIT_BY_STAGE.get(stage)
    tensors, metadata = read_tensors(runs_directory / stage / WEIGHTS_FILE)
    network = create_network(config.network, width_multiplier=config.width_multiplier).eval()
    network.load_state_dict(tensors)

    training_record = json.loads(metadata["training"])
    trained_sets = {source["name"] for source in training_record["data"]} - {MODEL_LABELED_SET}
    sources = read_sources(data_directory, runs_directory, SAMPLING_WEIGHTS.keys() - trained_sets)
    graph = export_int8_graph(network, sample_calibration_images(sources, config))

    card = ModelCard(
        config.network,
        [fruit or "fruit"],
        network.stride,
        FRUIT_PX.get(stage, config.fruit_px),
        threshold=0.5,  # replaced by `calibrate_card`
        width=config.width_multiplier,
        precision="int8",
        box_looseness=BOX_LOOSENESS.get(stage, 1.0),
        postprocessing=POSTPROCESSING.get(stage, PostprocessConfig()),
        training=training_record,
    )
    card = calibrate_card(card, open_runtime(graph), fruit, trained_sets, data_directory)
    write_model_files(output_directory, tensors, graph, card)
    return card


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--only", nargs="+", choices=sorted(STAGE_CONFIGS.keys() - {"teacher"}), default=BUNDLED_STAGES)
    parser.add_argument("--out", type=Path, default=BUNDLED_DIRECTORY, help="receives a directory for each model")
    arguments = parser.parse_args()
    for stage in arguments.only:
        output_directory = arguments.out / (GENERAL_MODEL if stage == "general" else stage)
        card = install_stage(stage, arguments.data, arguments.runs, output_directory)
        print(stage, replace(card, training={}), flush=True)


if __name__ == "__main__":
    main()

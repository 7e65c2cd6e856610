"""Fit the constants of ripeness on the train splits of `coffee` and `tomato`.

python recipes/ripeness.py DATA

It writes their color networks into the source tree, and prints the limits for `DEFAULT_LIMITS` in
detection/ripeness.py. A network's limits are fitted on held-out folds, as it is overconfident on its training data.
"""

import argparse
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray, IndexArray
from drupe.datasets.reader import read_dataset
from drupe.detection.color_network import (
    WEIGHTS_DIRECTORY,
    compute_image_features,
    compute_learned_index,
    compute_pixel_features,
    compute_stage_logits,
    estimate_white_balance,
)
from drupe.detection.ripeness import LEARNED_INDEX_FRUITS, RIPENESS_STAGES
from drupe.detection.skin_color import compute_hue_index, sample_boxes
from drupe.media.pyramid import ImagePyramid

SEED = 0
FOLD_COUNT = 4
REPEAT_COUNT = 4  # of the cross-validation, with other seeds; the limits of a single one vary by several points
# A file name's capture time to ten minutes, or else its serial number to ten photos.
SERIES_PATTERN = re.compile(r"\d{8}_\d{3}|\d{3}(?=\d\.)")
MAX_YELLOW_VARIETY_HUE_INDEX = 65  # the median of a photo's ripe coffee

JITTERED_COPY_COUNT = 7
BOX_JITTER_STD = 0.05  # of the box size
EXPOSURE_STD, WHITE_BALANCE_STD = 0.15, 0.02  # of the log gain
IMAGE_FEATURE_STD = 0.1

EMBEDDING_SIZE, HIDDEN_SIZE = 16, 32
STEP_COUNT, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 1500, 128, 0.02, 0.1


class LabeledSamples(NamedTuple):
    """Samples of shape (fruit, copies, rings, samples, 3). The first copy is of the labeled box, without jitter."""

    samples: FloatArray
    stage: IndexArray
    fold: IndexArray
    image_index: IndexArray
    image_features: FloatArray
    gains: FloatArray

    def select_fruit(self, mask: NDArray[np.bool_]) -> Self:
        return self._make(values[mask] for values in self)


def assign_folds(file_names: list[str]) -> IndexArray:
    """Keep each day's photos in one fold, as they share their light. A day that exceeds a fold is split by series."""
    series = np.array([SERIES_PATTERN.findall(name)[0] for name in file_names])
    days = np.array([name.partition("_")[0] for name in series])
    _, day_index, day_counts = np.unique(days, return_inverse=True, return_counts=True)
    groups = np.where(day_counts[day_index] > len(days) / FOLD_COUNT, series, days)
    return np.unique(groups, return_inverse=True)[1] % FOLD_COUNT


def read_training_samples(directory: Path) -> LabeledSamples:
    dataset, rng = read_dataset(directory), np.random.default_rng(SEED)
    assert tuple(dataset.classes) == RIPENESS_STAGES
    images = [image for image in dataset.get_split("train") if len(image.boxes)]
    samples, image_features, gains = [], [], []
    for image in images:
        pyramid, boxes = ImagePyramid(image.file), image.boxes
        shifts = rng.normal(0, BOX_JITTER_STD, (JITTERED_COPY_COUNT, len(boxes), 4)) * np.tile(boxes.size_wh, 2)
        copies = [boxes, *(replace(boxes, xyxy=boxes.xyxy + shift) for shift in shifts)]
        samples.append(np.stack([sample_boxes(pyramid, copy) for copy in copies], axis=1))
        image_features.append(compute_image_features(pyramid))
        gains.append(estimate_white_balance(samples[-1][:, 0]))
    image_index = np.repeat(np.arange(len(images)), list(map(len, samples)))
    return LabeledSamples(
        samples=np.concatenate(samples),
        stage=np.concatenate([image.boxes.class_id for image in images]),
        fold=assign_folds([image.file.path.name for image in images])[image_index],
        image_index=image_index,
        image_features=np.array(image_features)[image_index],
        gains=np.array(gains)[image_index, None, None],
    )


def train_network(labeled: LabeledSamples, seed: int = SEED) -> dict[str, FloatArray]:
    """Minimize the cross-entropy on batches that draw each stage equally often."""
    samples, stage, image_features = labeled.samples, labeled.stage, labeled.image_features
    rng = np.random.default_rng(seed)
    pooled_size = samples.shape[2] * EMBEDDING_SIZE
    fan_in_and_shape = {
        "pixel_weight": (3, (3, EMBEDDING_SIZE)),
        "pixel_bias": (3, (EMBEDDING_SIZE,)),
        "hidden_weight": (pooled_size, (pooled_size, HIDDEN_SIZE)),
        "image_weight": (pooled_size, (image_features.shape[1], HIDDEN_SIZE)),
        "hidden_bias": (pooled_size, (HIDDEN_SIZE,)),
        "output_weight": (HIDDEN_SIZE, (HIDDEN_SIZE, len(RIPENESS_STAGES))),
        "output_bias": (HIDDEN_SIZE, (len(RIPENESS_STAGES),)),
    }
    weights = {
        name: torch.tensor(rng.uniform(-1, 1, shape) / fan_in**0.5).float().requires_grad_()
        for name, (fan_in, shape) in fan_in_and_shape.items()
    }
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=WEIGHT_DECAY, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=STEP_COUNT)
    probability = 1 / np.bincount(stage)[stage]
    for indices in rng.choice(len(stage), (STEP_COUNT, BATCH_SIZE), p=probability / probability.sum()):
        batch = samples[indices, rng.integers(samples.shape[1], size=BATCH_SIZE)]
        log_gain = rng.normal(0, EXPOSURE_STD, (BATCH_SIZE, 1)) + rng.normal(0, WHITE_BALANCE_STD, (BATCH_SIZE, 3))
        batch *= labeled.gains[indices] * np.exp(log_gain, dtype=np.float32)[:, None, None]
        noise = rng.normal(0, IMAGE_FEATURE_STD, image_features[indices].shape)
        inputs = compute_pixel_features(batch.clip(0, 255)), image_features[indices] + noise
        pixel_inputs, image_inputs = (torch.from_numpy(values).float() for values in inputs)
        logits = compute_stage_logits(pixel_inputs, image_inputs, weights)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.from_numpy(stage[indices])).backward()
        optimizer.step()
        scheduler.step()
    return {name: weight.detach().numpy() for name, weight in weights.items()}


def compute_variety_weights(labeled: LabeledSamples) -> FloatArray:
    """Give the photos of yellow and of red varieties equal weight in each stage. Those with no ripe fruit keep 1."""
    hue_index = compute_hue_index(labeled.samples[:, 0])
    is_ripe = (labeled.stage == RIPENESS_STAGES.index("ripe")) & ~np.isnan(hue_index)
    variety, weights = np.full(len(is_ripe), -1), np.ones(len(is_ripe))
    for image_index in np.unique(labeled.image_index[is_ripe]):
        is_in_image = labeled.image_index == image_index
        variety[is_in_image] = np.median(hue_index[is_in_image & is_ripe]) < MAX_YELLOW_VARIETY_HUE_INDEX
    for stage_index in range(len(RIPENESS_STAGES)):
        is_selected = (labeled.stage == stage_index) & (variety >= 0)
        counts = np.bincount(variety[is_selected])
        weights[is_selected] = counts.mean() / counts[variety[is_selected]]
    return weights


def fit_limits(color_indices: FloatArray, stage: IndexArray, weights: FloatArray) -> list[int]:
    """Return the two whole numbers with the best weighted balanced accuracy on `color_indices` (repeats, fruit)."""
    fraction_below = (color_indices[..., None] < np.arange(101)).mean(axis=0)
    cumulative = [np.average(fraction_below, 0, weights * (stage == index)) for index in range(len(RIPENESS_STAGES))]
    return [int(np.argmax(cumulative[index] - cumulative[index + 1])) for index in range(2)]


def compute_held_out_index(labeled: LabeledSamples, seed: int) -> FloatArray:
    """Return each fruit's learned index, from a network that was trained without its fold."""
    color_index = np.zeros(len(labeled.stage))
    for fold in range(FOLD_COUNT):
        is_held_out = labeled.fold == fold
        weights = train_network(labeled.select_fruit(~is_held_out), seed)
        held_out = labeled.select_fruit(is_held_out)
        inputs = held_out.samples[:, 0], held_out.gains, held_out.image_features
        color_index[is_held_out] = compute_learned_index(*inputs, weights)
    return color_index


def print_limits(title: str, color_indices: FloatArray, stage: IndexArray, weights: FloatArray) -> None:
    limits = fit_limits(color_indices, stage, weights)
    is_correct = (np.digitize(color_indices, limits) == stage) & ~np.isnan(color_indices)
    accuracy = np.mean([is_correct[:, stage == index].mean() for index in range(len(RIPENESS_STAGES))])
    print(f"{title}: limits {limits}, balanced accuracy {accuracy:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    data_directory = parser.parse_args().data_directory
    torch.set_num_threads(1)
    for fruit in LEARNED_INDEX_FRUITS:
        labeled = read_training_samples(data_directory / fruit)
        fruit_weights = compute_variety_weights(labeled) if fruit == "coffee" else np.ones(len(labeled.stage))
        print_limits(
            f"{fruit}, hue index", compute_hue_index(labeled.samples[:, 0])[None], labeled.stage, fruit_weights
        )
        weights = {name: values.astype(float).round(4).tolist() for name, values in train_network(labeled).items()}
        (WEIGHTS_DIRECTORY / f"{fruit}.json").write_text(json.dumps(weights) + "\n")
        held_out_indices = np.array([compute_held_out_index(labeled, SEED + repeat) for repeat in range(REPEAT_COUNT)])
        print_limits(f"{fruit}, learned index of held-out folds", held_out_indices, labeled.stage, fruit_weights)


if __name__ == "__main__":
    main()

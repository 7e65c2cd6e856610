"""The configuration of a training run, its presets and its defaults. Imports no torch."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args

from drupe.boxes.iou import IouLossType
from drupe.detection.model_card import GENERAL_MODEL, MergeMethod, resolve_model
from drupe.errors import UsageError

DEFAULT_MINUTES = 10.0
FINE_TUNING_LEARNING_RATE = 1.2e-3

OptimizerName = Literal["adamw", "sgd"]
MosaicImageCount = Literal[1, 4, 9]

# The keys of the record in `card.json`, of checkpoints before format 3, and of studies before format 2.
_LEGACY_KEY_BY_FIELD = {
    "width_multiplier": "width",
    "initial_weights": "start",
    "batch_size": "batch",
    "crop_size": "crop",
    "fixed_input_size": "whole_photos",
    "mosaic_image_count": "mosaic",
    "mosaic_probability": "mosaic_share",
    "strong_augmentation_probability": "disguise_share",
    "optimizer": "optimiser",
    "iou_loss_type": "overlap",
    "merge_method": "merge",
    "quantize_int8": "int8",
    "split_ratios": "split",
}
_POSITIVE_INTEGER_FIELDS = ("epochs", "batch_size", "crop_size", "batch_repeats")
_POSITIVE_FIELDS = (*_POSITIVE_INTEGER_FIELDS, "width_multiplier", "minutes", "learning_rate", "fruit_px")
_CHOICES_BY_FIELD = {
    "mosaic_image_count": get_args(MosaicImageCount),
    "optimizer": get_args(OptimizerName),
    "iou_loss_type": get_args(IouLossType),
    "merge_method": get_args(MergeMethod),
}


@dataclass(frozen=True)
class TrainingConfig:
    """Everything that determines a training run, except its data. `resolve_training_config` applies the defaults.

    Attributes:
        network: A name from `drupe networks`.
        width_multiplier: Multiplies the network's channel counts.
        initial_weights: "scratch", "imagenet", a bundled fruit, a model directory or a safetensors file.
        teacher: A model whose predictions are distilled into the network, in addition to the labels.
        minutes: The time budget. With neither budget, it is `DEFAULT_MINUTES`.
        epochs: The budget in epochs. An epoch is one crop for each training image.
        seed: Seeds the initial weights, the batches and the validation split.
        batch_size: Crops per step and process.
        crop_size: The width and height of a crop, in pixels.
        fruit_px: Crops are scaled so that this is the most frequent box size, in pixels.
        fixed_input_size: Instead, resize each image to `crop_size`, in training and inference, as the papers do.
        mosaic_image_count: The number of images in a mosaic.
        mosaic_probability: The probability that a crop is a mosaic.
        strong_augmentation_probability: The probability of each strong augmentation, such as underexposure.
        batch_repeats: Steps per loaded batch (data echoing), for a GPU that is faster than the loader or the teacher.
        optimizer: AdamW, or SGD with Nesterov momentum.
        learning_rate: The peak of the schedule.
        weight_decay: Applies to the tensors with more than one dimension.
        iou_loss_type: The box regression loss.
        merge_method: How the trained model merges overlapping predictions.
        keep_best: Keep the weights with the best validation AP50, instead of the last.
        quantize_int8: Write an int8 graph if that loses less than 0.01 AP50.
        split_ratios: The train, val and test fractions, for data without a validation split.
    """

    network: str = "drupe"
    width_multiplier: float = 1.0
    initial_weights: str = "scratch"
    teacher: str | None = None
    minutes: float | None = None
    epochs: int | None = None
    seed: int = 0
    batch_size: int = 16
    crop_size: int = 192
    fruit_px: float = 28.0
    fixed_input_size: bool = False
    mosaic_image_count: MosaicImageCount = 4
    mosaic_probability: float = 0.35
    strong_augmentation_probability: float = 0.0
    batch_repeats: int = 1
    optimizer: OptimizerName = "adamw"
    learning_rate: float = 3e-3
    weight_decay: float = 0.03
    iou_loss_type: IouLossType = "ciou"
    merge_method: MergeMethod = "vote"
    keep_best: bool = False
    quantize_int8: bool = True
    split_ratios: tuple[float, float, float] = (0.85, 0.15, 0.0)

    def __post_init__(self) -> None:
        for name in (*_POSITIVE_INTEGER_FIELDS, "seed"):
            if not isinstance(value := getattr(self, name), int | None):
                raise UsageError(f"{name} must be an int, got {value!r}")
        for name in _POSITIVE_FIELDS:
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise UsageError(f"{name} must be above zero, got {value}")
        for name in ("mosaic_probability", "strong_augmentation_probability"):
            if not 0 <= (value := getattr(self, name)) <= 1:
                raise UsageError(f"{name} must be in [0, 1], got {value}")
        for name, choices in _CHOICES_BY_FIELD.items():
            if (value := getattr(self, name)) not in choices:
                raise UsageError(f"{name} must be one of {', '.join(map(str, choices))}, got {value!r}")
        if not 0 <= self.seed < 2**32:
            raise UsageError(f"seed must be from 0 to {2**32 - 1}, got {self.seed}")

    @property
    def is_fine_tuning(self) -> bool:
        """Whether `initial_weights` names a complete model, which has a card."""
        name = self.initial_weights
        return name not in ("scratch", "imagenet") and not name.lower().endswith(".safetensors")

    def compute_progress(self, step_count: int, elapsed_seconds: float, image_count: int) -> float:
        """Return the fraction of the budget that is spent. With both budgets, the larger fraction counts."""
        minutes = self.minutes or (math.inf if self.epochs else DEFAULT_MINUTES)
        epoch_fraction = step_count * self.batch_size / (self.epochs * image_count) if self.epochs else 0.0
        return min(1.0, max(epoch_fraction, elapsed_seconds / 60 / minutes))

    def to_card_record(self) -> dict[str, Any]:
        """Return the `training.settings` record of `card.json`. Cards are shared, so paths keep only their name."""
        record = {_LEGACY_KEY_BY_FIELD.get(name, name): value for name, value in asdict(self).items()}
        return record | {"start": Path(self.initial_weights).name, "teacher": self.teacher and Path(self.teacher).name}


# The papers give the input size, batch size, epochs and split. The litchi paper also gives its optimizer.
PRESETS = {
    "litchi-paper": TrainingConfig(
        "yolov5-litchi",
        epochs=150,
        batch_size=16,
        crop_size=640,
        fixed_input_size=True,
        mosaic_image_count=9,
        mosaic_probability=1.0,
        optimizer="sgd",
        learning_rate=0.01,
        weight_decay=5e-4,
        merge_method="wbf",
        keep_best=True,
        split_ratios=(0.8, 0.1, 0.1),
    ),
    "mango-paper": TrainingConfig(
        "yolov4-lightc-cbam",
        epochs=300,
        batch_size=8,
        crop_size=416,
        fixed_input_size=True,
        learning_rate=1e-3,
        merge_method="nms",
        keep_best=True,
        split_ratios=(0.81, 0.09, 0.1),
    ),
}


def resolve_training_config(preset: str | None = None, **overrides: Any) -> TrainingConfig:
    """Build a configuration from the preset, then from what the initial model implies, then from `overrides`.

    The default network is fine-tuned from the general model. Other networks start from scratch.

    Args:
        preset: A key of `PRESETS`.
        overrides: Fields of `TrainingConfig`. None means the default.

    Raises:
        UsageError: If the preset, a field or the initial model is unknown, or a value is out of range.
    """
    if preset and preset not in PRESETS:
        raise UsageError(f"no preset is named {preset!r}; choose from {', '.join(PRESETS)}")
    overrides = _normalize_overrides(overrides)
    config = PRESETS[preset] if preset else TrainingConfig()
    if "minutes" in overrides:
        config = replace(config, epochs=None)
    is_default_network = overrides.get("network", config.network) == TrainingConfig.network
    default_weights = GENERAL_MODEL if is_default_network else "scratch"
    config = replace(config, initial_weights=overrides.get("initial_weights", default_weights))
    if config.is_fine_tuning:
        card = resolve_model(config.initial_weights).card
        config = replace(
            config, network=card.network, width_multiplier=card.width, fruit_px=card.fruit_px, merge_method=card.merge
        )
        if card.input_side:
            config = replace(config, fixed_input_size=True, crop_size=card.input_side)
        if not preset:
            config = replace(config, learning_rate=FINE_TUNING_LEARNING_RATE)
    return replace(config, **overrides)


def apply_overrides(config: TrainingConfig, **overrides: Any) -> TrainingConfig:
    """Return `config` with the fields in `overrides` replaced, except those whose value is None."""
    return replace(config, **_normalize_overrides(overrides))


def migrate_config_keys(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Rename the keys of a configuration from a checkpoint before format 3, or from a study before format 2."""
    field_by_legacy_key = {key: name for name, key in _LEGACY_KEY_BY_FIELD.items()}
    return {field_by_legacy_key.get(key, key): value for key, value in stored.items()}


def find_changed_keys(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Return the keys of the JSON object `stored` whose value differs in `current`. Newer keys are ignored."""
    serialized = json.loads(json.dumps(current))  # tuples become lists
    return [key for key, value in stored.items() if serialized.get(key) != value]


def _normalize_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    names = [field.name for field in fields(TrainingConfig)]
    if unknown := [name for name in overrides if name not in names]:
        raise UsageError(f"no training option is named {unknown[0]!r}; choose from {', '.join(names)}")
    # A path object never names a bundled fruit, "scratch" or "imagenet", and an absolute path preserves that.
    return {
        name: str(Path(value).absolute()) if isinstance(value, os.PathLike) else value
        for name, value in overrides.items()
        if value is not None
    }

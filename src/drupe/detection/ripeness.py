"""Ripeness stages from skin color, for the fruit whose color shows them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.detection.color_network import (
    compute_image_features,
    compute_learned_index,
    estimate_white_balance,
    load_color_network,
)
from drupe.detection.skin_color import compute_hue_index, compute_mean_color, sample_boxes
from drupe.errors import UsageError
from drupe.media.pyramid import ImagePyramid

RIPENESS_STAGES = ("unripe", "turning", "ripe")
COLOR_ONLY_FRUITS = ("apple", "mango", "orange", "pear")  # their skin color does not show ripeness
LEARNED_INDEX_FRUITS = ("coffee", "tomato")  # their color index is a network's; that of any other class is its hue


class RipenessLimits(NamedTuple):
    """The color index from which a fruit is turning, and from which it is ripe."""

    turning: float
    ripe: float


# docs/ripeness.md says what each pair rests on.
DEFAULT_LIMITS = {
    "cherry": RipenessLimits(50, 78),
    "coffee": RipenessLimits(13, 72),
    "litchi": RipenessLimits(50, 66),
    "tomato": RipenessLimits(20, 74),
}


def parse_ripeness_limits(limits: str | Sequence[float]) -> RipenessLimits:
    """Convert two numbers, or a string of two that a comma or a space separates.

    Raises:
        UsageError: Unless there are two numbers with 0 <= turning <= ripe <= 100.
    """
    try:
        turning, ripe = map(float, re.split(r"[,;\s]+", limits.strip()) if isinstance(limits, str) else limits)
    except (TypeError, ValueError):
        turning = ripe = np.nan
    if not 0 <= turning <= ripe <= 100:
        raise UsageError(f"ripeness limits must be TURNING,RIPE with 0 <= TURNING <= RIPE <= 100, got {limits!r}")
    return RipenessLimits(turning, ripe)


@dataclass(frozen=True)
class RipenessClassifier:
    """Gives each fruit its skin color and, if its class has limits, its stage.

    Attributes:
        limits_by_class: The limits of each class, indexed by `class_id`. None means that it has no stages.
        class_names: The normalized name of each class, which chooses its color index.
    """

    limits_by_class: tuple[RipenessLimits | None, ...]
    class_names: tuple[str, ...]

    @classmethod
    def from_classes(cls, classes: Sequence[str], limits: str | Sequence[float] | None = None) -> Self:
        """Choose each class's limits by its name.

        A class that is named after a fruit in `DEFAULT_LIMITS` has that fruit's. If every class is named after a
        stage, the class is the stage, whatever the color.

        Args:
            classes: A model's class names.
            limits: The user's (turning, ripe), for every class but those in `COLOR_ONLY_FRUITS`.

        Raises:
            UsageError: If `limits` is invalid, or applies to no class.
        """
        names = tuple(name.strip().lower().replace("lychee", "litchi") for name in classes)
        if limits is not None:
            user_limits = parse_ripeness_limits(limits)
            if set(names) <= set(COLOR_ONLY_FRUITS):
                raise UsageError(f"ripeness limits do not apply to {', '.join(classes)}: color does not show ripeness")
            return cls(tuple(None if name in COLOR_ONLY_FRUITS else user_limits for name in names), names)
        if len(names) > 1 and set(names) <= set(RIPENESS_STAGES):
            constant_limits = {"unripe": (np.inf, np.inf), "turning": (-np.inf, np.inf), "ripe": (-np.inf, -np.inf)}
            return cls(tuple(RipenessLimits(*constant_limits[name]) for name in names), names)
        return cls(tuple(DEFAULT_LIMITS.get(name) for name in names), names)

    @property
    def has_stages(self) -> bool:
        """Whether any class has stages."""
        return any(self.limits_by_class)

    def classify_color_index(self, color_index: FloatArray, class_id: IndexArray) -> NDArray[np.object_]:
        """Return each fruit's stage. It is None if the class has no limits, or the color index is NaN."""
        table = np.array([limits or (np.nan, np.nan) for limits in self.limits_by_class], np.float32)
        limits = table[class_id]
        stages = np.array(RIPENESS_STAGES, object)[(color_index[:, None] >= limits).sum(axis=1)]
        stages[np.isnan(limits[:, 0]) | (np.isnan(color_index) & np.isfinite(limits[:, 0]))] = None
        return stages

    def measure_ripeness(self, image: ImagePyramid, detections: Detections) -> Detections:
        """Return a copy of `detections` with `color_rgb`, `color_index` and `ripeness`."""
        samples = sample_boxes(image, detections)
        color_index = np.empty(len(samples), np.float32)
        for class_id in set(detections.class_id.tolist()):
            is_in_class = detections.class_id == class_id
            color_index[is_in_class] = _compute_color_index(self.class_names[class_id], samples[is_in_class], image)
        color_rgb, color_index = compute_mean_color(samples), color_index.round(1)
        ripeness = self.classify_color_index(color_index, detections.class_id)
        return replace(detections, color_rgb=color_rgb, color_index=color_index, ripeness=ripeness)


def _compute_color_index(class_name: str, samples: FloatArray, image: ImagePyramid) -> FloatArray:
    if class_name in LEARNED_INDEX_FRUITS:
        gains, image_features = estimate_white_balance(samples), compute_image_features(image)
        return compute_learned_index(samples, gains, image_features, load_color_network(class_name))
    return compute_hue_index(samples)


def count_by_stage(ripeness: NDArray[np.object_] | None) -> dict[str, int]:
    """Return how often each of `RIPENESS_STAGES` occurs in `ripeness`."""
    stages = [] if ripeness is None else ripeness.tolist()
    return {stage: stages.count(stage) for stage in RIPENESS_STAGES}

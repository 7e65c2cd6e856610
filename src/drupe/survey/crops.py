"""The crop that each block grows, and the detector that counts it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from drupe.detection.detector import Detector
from drupe.detection.model_card import BUNDLED_FRUITS, GENERAL_MODEL
from drupe.errors import DrupeError, UsageError
from drupe.i18n import Message
from drupe.survey.records import SurveyRecord, normalize_label

ModelLoader = Callable[[str | Path], Detector]

# Each crop's name in a report, and its other spellings.
KNOWN_CROPS = {
    "apple": (Message("apple"), "apples 苹果"),
    "cherry": (Message("cherry"), "cherries 樱桃"),
    "coffee": (Message("coffee"), "咖啡"),
    "litchi": (Message("litchi"), "litchis lychee lychees lichi 荔枝"),
    "mango": (Message("mango"), "mangoes mangos 芒果"),
    "orange": (Message("orange"), "oranges 橙 橙子"),
    "pear": (Message("pear"), "pears 梨"),
    "tomato": (Message("tomato"), "tomatoes 番茄 西红柿"),
}


def normalize_crop(name: str) -> str:
    """Return one spelling for each crop. The general model's name is no crop, and gives the empty string."""
    key = normalize_label(name)
    for crop, (label, spellings) in KNOWN_CROPS.items():
        if key == crop or key in spellings.split():
            return label
    return "" if key in (GENERAL_MODEL, "fruit") else key


def parse_crop(cell: str) -> str:
    """Return the crop that a table's cell names. A column headed "fruit" may hold numbers, which name none."""
    return normalize_crop(cell) if any(map(str.isalpha, cell)) else ""


class DetectorSelector:
    """Chooses the detector of each block. A model is loaded only when it is first needed.

    Args:
        crops: Each block's crop, keyed by `normalize_label` of its name.
        models: Each block's own model, keyed likewise.
        default_detector: For the blocks with no model of their own, unless it is another crop's.
        load_model: Loads a bundled fruit or a model directory.
    """

    def __init__(
        self,
        crops: Mapping[str, str],
        models: Mapping[str, str | Path | None],
        default_detector: Detector | None,
        load_model: ModelLoader,
    ) -> None:
        self._crops, self._models, self._default_detector = crops, models, default_detector
        self._load_model = cache(load_model)
        self.select_detector = cache(self._select_detector)

    def assign_detectors(self, records: Sequence[SurveyRecord]) -> list[SurveyRecord]:
        """Give each view that needs counting the detector of its block, limited to the view's region."""
        return [
            replace(record, detector=self.select_detector(record.name.key[0], record.region))
            if record.is_pending
            else record
            for record in records
        ]

    def _select_detector(self, block_key: str, region: str = "") -> Detector:
        """Any key that is not a block's stands for the first block."""
        if region:
            return self.select_detector(block_key, "").copy_with_region(region)
        block_key = block_key if block_key in self._crops else next(iter(self._crops))
        if model := self._models[block_key]:
            return self._load_model(model)
        crop, detector = self._crops[block_key], self._default_detector
        # On a farm of several crops, a detector that names no crop is the fallback for those with no bundled model.
        if detector and len(set(self._crops.values())) > 1 and crop:
            detector_crops = set(map(normalize_crop, detector.classes))
            if crop not in detector_crops and (crop in BUNDLED_FRUITS or not detector_crops.isdisjoint(KNOWN_CROPS)):
                detector = None
        if detector:
            return detector
        if crop in BUNDLED_FRUITS:
            return self._load_model(crop)
        if crop:
            raise DrupeError(f"no bundled model counts {crop}; give its block a model, such as {GENERAL_MODEL}")
        raise UsageError("the survey has photos to count; give --fruit or --model")

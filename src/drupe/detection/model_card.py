"""Model directories: an ONNX graph for inference, weights for fine-tuning, and a card that describes both."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, get_args

from drupe.detection.calibration import shift_logit
from drupe.detection.config import PostprocessConfig
from drupe.errors import DrupeError, UsageError
from drupe.i18n import Message

FORMAT_VERSION = 3  # 2 added `postprocessing`, and 3 renamed the tensors of the weights file
CARD_FILE = "card.json"
GRAPH_FILE = "model.onnx"
WEIGHTS_FILE = "weights.safetensors"
EXPORTED_SUFFIX = ".onnx"
INPUT_CONVENTION = "RGB uint8, shaped (1, height, width, 3), with sides that are multiples of the stride"

# How overlapping boxes are merged: non-maximum suppression, NMS with box voting, or weighted boxes fusion.
MergeMethod = Literal["nms", "vote", "wbf"]

# A bundled fruit without a dedicated model uses the general model, with the fruit's class name and threshold.
GENERAL_MODEL = "mixed"
BUNDLED_FRUITS = ("apple", "cherry", "coffee", "litchi", "mango", GENERAL_MODEL, "orange", "pear", "tomato")
BUNDLED_DIRECTORY = Path(__file__).parents[1] / "weights"

_FORMAT_1_THRESHOLD_SHIFT = -0.1  # in logits; keeps the counts of format 1, whose post-processing differed
_HUB_SCHEME = re.compile(r"hf:[/\\]+")  # `Path` collapses the two slashes, and on Windows reverses them
_PICKLE_SUFFIXES = {".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".bin"}


@dataclass(frozen=True)
class ModelCard:
    """The content of `card.json`. The field names are its keys.

    Attributes:
        network: The architecture's name in the network registry.
        classes: Class names, by class index.
        stride: Input height and width must be multiples of this.
        fruit_px: The box size at which the network is most accurate, in pixels.
        threshold: Confidence threshold for images and live frames.
        precision: Numeric precision of the graph, "fp32" or "int8".
        width: The network's width multiplier.
        input_side: If set, images are resized to this long side in pixels, and there is no scale search.
        merge: How overlapping boxes are merged.
        video_threshold: Threshold of a track's mean confidence; `threshold` if None.
        export_threshold: Threshold for the single inference pass of an exported file; `threshold` if None.
        fruit_thresholds: Replacements of `threshold`, by bundled fruit name.
        box_looseness: The usual ratio of a predicted box's size to its fruit's, which `Locator` divides out.
        postprocessing: Parameters of the scale search, fusion and rescoring.
        training: The configuration, data and history of the training run.
        scores: Validation metrics.
    """

    network: str
    classes: list[str]
    stride: int
    fruit_px: float
    threshold: float
    precision: str = "fp32"
    width: float = 1.0
    input_side: int | None = None
    merge: MergeMethod = "vote"
    video_threshold: float | None = None
    export_threshold: float | None = None
    fruit_thresholds: dict[str, float] = field(default_factory=dict)
    box_looseness: float = 1.0
    postprocessing: PostprocessConfig = field(default_factory=PostprocessConfig)
    training: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.classes:
            raise ValueError("classes must not be empty")
        for name in ("stride", "fruit_px", "box_looseness"):
            if not getattr(self, name) >= 1:
                raise ValueError(f"{name} must be at least 1, got {getattr(self, name)}")
        for name in ("threshold", "video_threshold", "export_threshold"):
            value = getattr(self, name)
            if (value is not None or name == "threshold") and not 0 < value <= 1:
                raise ValueError(f"{name} must be in (0, 1], got {value}")
        if self.merge not in get_args(MergeMethod):
            raise UsageError(f"merge must be one of {', '.join(get_args(MergeMethod))}, got {self.merge!r}")

    @classmethod
    def from_directory(cls, model_directory: Path) -> Self:
        """Read the card of a model directory, and migrate it from an earlier format.

        Raises:
            DrupeError: The card is missing, invalid, or of a newer format.
        """
        return cls.from_json(*_read_card(model_directory))

    @classmethod
    def from_json(cls, content: str | bytes, path: Path) -> Self:
        """Like `from_directory`, for the content of a card. Error messages name `path`."""
        with _parse_card(content, path) as (format_version, fields):
            del fields["input"]
            fields = _migrate_format_1(fields) if format_version == 1 else fields
            fields["postprocessing"] = PostprocessConfig(**fields["postprocessing"])
            return cls(**fields)

    def shift_thresholds(self, threshold: float) -> Self:
        """Return a copy with a new `threshold`, and the video and export thresholds shifted equally in logits."""
        shift = math.log(threshold / self.threshold) + math.log((1 + 1e-9 - self.threshold) / (1 + 1e-9 - threshold))
        video_threshold, export_threshold = (
            value and round(float(shift_logit(value, shift)), 4)
            for value in (self.video_threshold, self.export_threshold)
        )
        return replace(self, threshold=threshold, video_threshold=video_threshold, export_threshold=export_threshold)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `card.json` in the current format."""
        return {"format": FORMAT_VERSION, "input": INPUT_CONVENTION, **asdict(self)}


def read_format_version(model_directory: Path) -> int:
    """Return the format version that a model directory was written in."""
    with _parse_card(*_read_card(model_directory)) as (format_version, _):
        return format_version


def _read_card(model_directory: Path) -> tuple[bytes, Path]:
    path = model_directory / CARD_FILE
    try:
        return path.read_bytes(), path
    except OSError as error:
        raise _create_card_error(path, error) from error


def _create_card_error(path: Path, error: Exception) -> DrupeError:
    return DrupeError(Message("{path}: not a valid model card ({error})", path=path, error=repr(error)))


@contextmanager
def _parse_card(content: str | bytes, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the card's format version and its other fields. Errors in reading or using them become `DrupeError`."""
    try:
        fields = json.loads(content)
        if (format_version := fields.pop("format")) > FORMAT_VERSION:
            raise DrupeError(Message("{path}: written by a newer Drupe; upgrade to use this model", path=path))
        yield format_version, fields
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _create_card_error(path, error) from error


def migrate_network_name(name: str) -> str:
    """Return the current name of the network that a format-1 card or checkpoint names."""
    return "drupe-v1" if name == "drupe" else name


def _migrate_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    migrated_fields = fields | {"network": migrate_network_name(fields["network"]), "postprocessing": {}}
    if not fields.get("input_side"):
        migrated_fields["threshold"] = round(float(shift_logit(fields["threshold"], _FORMAT_1_THRESHOLD_SHIFT)), 4)
    return migrated_fields


class StoredModel(NamedTuple):
    """A model directory, and the card to use it with."""

    directory: Path
    card: ModelCard


def get_bundled_fruit(model: str | os.PathLike[str]) -> str | None:
    """Return the canonical fruit name if `model` is a string that names a bundled fruit. A path object never does."""
    fruit = model.lower().replace("lychee", "litchi") if isinstance(model, str) else None
    return fruit if fruit in BUNDLED_FRUITS else None


def get_hub_uri(model: str | os.PathLike[str]) -> str | None:
    """Return `model` as `hf://...` if it refers to the Hugging Face Hub, even after a conversion to `Path`."""
    scheme = _HUB_SCHEME.match(text := os.fspath(model))
    return "hf://" + text[scheme.end() :].replace("\\", "/") if scheme else None


def is_exported_file(model: str | os.PathLike[str]) -> bool:
    """Return whether `model` is the path of an ONNX file."""
    return Path(model).suffix.lower() == EXPORTED_SUFFIX and Path(model).is_file()


def resolve_model(model: str | os.PathLike[str]) -> StoredModel:
    """Find the model that a bundled fruit name, a model directory or `hf://OWNER/NAME` refers to.

    Only the last uses the network, so never pass it text from an HTTP request.

    Raises:
        UsageError: `model` is none of these.
        DrupeError: The download failed, or the card is invalid.
    """
    if uri := get_hub_uri(model):
        from drupe.detection.hub import download_model_files

        directory = download_model_files(uri, (CARD_FILE, GRAPH_FILE), (WEIGHTS_FILE,))
        return StoredModel(directory, ModelCard.from_directory(directory))
    if fruit := get_bundled_fruit(model):
        if ((directory := BUNDLED_DIRECTORY / fruit) / CARD_FILE).is_file():
            return StoredModel(directory, ModelCard.from_directory(directory))
        card = ModelCard.from_directory(directory := BUNDLED_DIRECTORY / GENERAL_MODEL)
        card = card.shift_thresholds(card.fruit_thresholds.get(fruit, card.threshold))
        return StoredModel(directory, replace(card, classes=[fruit]))
    directory = Path(model)
    if (directory / CARD_FILE).is_file():
        return StoredModel(directory, ModelCard.from_directory(directory))
    if directory.suffix.lower() in _PICKLE_SUFFIXES:
        raise UsageError(
            f"{directory}: pickled checkpoints are refused, because opening one can run any code. "
            "Give a model folder written by `drupe train`"
        )
    if is_exported_file(directory):
        raise UsageError(f"{directory}: an exported file can only detect; give the model folder that it came from")
    if directory.is_dir():
        raise UsageError(f"{directory}: not a finished model, as it has no {CARD_FILE}")
    raise UsageError(
        f"{model}: neither a model folder nor a bundled fruit ({', '.join(BUNDLED_FRUITS)}). "
        f"For any other fruit, use the general model: {GENERAL_MODEL}"
    )

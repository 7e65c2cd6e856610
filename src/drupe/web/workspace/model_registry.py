"""The models that a server offers. A request selects a model by name, never by path."""

import json
import secrets
import shutil
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path, PurePath
from typing import IO

import numpy as np

from drupe.detection.detector import Detector
from drupe.detection.loading import load
from drupe.detection.model_card import (
    BUNDLED_FRUITS,
    CARD_FILE,
    GRAPH_FILE,
    get_bundled_fruit,
    get_hub_uri,
    resolve_model,
)
from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.io.atomic import create_directory_atomically, reserve_unique_name
from drupe.web.workspace.errors import replace_path_in_errors

NAME_FILE = "name.txt"  # holds the display name of an uploaded model, whose directory name is random
TRAINING_RECORD_FILE = "training_record.json"
MAX_CACHED_DETECTORS = 6


@dataclass(frozen=True)
class TrainingRecord:
    """The origin of a model that was trained in the app. The field names are stored.

    Attributes:
        reference_model: The bundled model that it was fine-tuned from, which has seen none of the images.
        digests: The images that its weights and its threshold were fitted on.
    """

    reference_model: str
    digests: list[str]


class ModelRegistry:
    """Lists, loads and stores models. It is thread-safe.

    Args:
        models_directory: The workspace's directory of uploaded and trained models.
        extra_models: Directories of other models to offer.
        threads: The maximum number of inference threads, or None for all cores.
    """

    def __init__(self, models_directory: Path, extra_models: Sequence[Path], threads: int | None) -> None:
        self._models_directory = models_directory
        self._extra_directories = [resolve_model(model).directory.resolve() for model in extra_models]
        self._hub_name_by_directory = {  # a downloaded model's directory is named after its commit
            directory: model.name
            for model, directory in zip(extra_models, self._extra_directories, strict=True)
            if get_hub_uri(model)
        }
        self._threads = threads
        self._lock = threading.Lock()
        # The card's modification time is part of the cache key, so that a retrained model is reloaded.
        self._load_cached = lru_cache(MAX_CACHED_DETECTORS)(lambda model, modified_ns: load(model, threads=threads))

    def list_model_names(self) -> list[str]:
        """Return the names of the bundled models, followed by those of the custom models."""
        return [*BUNDLED_FRUITS, *self.find_custom_models()]

    def find_custom_models(self) -> dict[str, Path]:
        """Return the directory of each model that is not bundled, by a unique name."""
        card_paths = sorted(self._models_directory.glob(f"[!.]*/{CARD_FILE}"), key=lambda path: path.stat().st_mtime_ns)
        directories = dict.fromkeys([*(path.parent for path in card_paths), *self._extra_directories])
        used_names = set(BUNDLED_FRUITS)
        names = {path: self._hub_name_by_directory.get(path) or _read_model_name(path) for path in directories}
        return {str(reserve_unique_name(PurePath(name), used_names)): path for path, name in names.items()}

    def list_removable_models(self) -> list[str]:
        """Return the names of the models that are stored in the workspace."""
        return [name for name, path in self.find_custom_models().items() if path.parent == self._models_directory]

    def delete_model(self, name: str) -> None:
        """Delete a model that is stored in the workspace. A symbolic link is deleted, but not its target."""
        if name not in self.list_removable_models():
            raise DrupeError(Message("{name}: is not a model in the work folder", name=name))
        directory = self.find_custom_models()[name]
        self._load_cached.cache_clear()
        if directory.is_symlink():
            directory.unlink()
        else:
            shutil.rmtree(directory)

    def load_detector(self, name: str) -> Detector:
        """Return the detector for a listed name, or for a synonym of a bundled fruit.

        Raises:
            DrupeError: If no model has that name, or the model cannot be loaded.
        """
        directory = None if name in BUNDLED_FRUITS else self.find_custom_models().get(name)
        if directory is not None:
            with self._lock, replace_path_in_errors(directory, name):
                return self._load_cached(directory, (directory / CARD_FILE).stat().st_mtime_ns)
        if fruit := get_bundled_fruit(name):
            with self._lock:
                return self._load_cached(fruit, 0)
        choices = ", ".join(self.list_model_names())
        raise DrupeError(Message("no model is named {name!r}; choose from {choices}", name=name, choices=choices))

    def try_load_detector(self, name: str | None) -> Detector | None:
        """Like `load_detector`, but return None if `name` is None or the model is unavailable."""
        try:
            return self.load_detector(name) if name else None
        except DrupeError:
            return None

    def read_training_record(self, name: str | None) -> TrainingRecord | None:
        """Return the record of the model `name`, or None if it was not trained in the app."""
        directory = self.find_custom_models().get(name or "")
        if directory is None or not (path := directory / TRAINING_RECORD_FILE).is_file():
            return None
        return TrainingRecord(**json.loads(path.read_bytes()))

    def add_trained_model(self, directory: Path, record: TrainingRecord) -> str:
        """Move the output of `drupe train` into the workspace, and return the name that it is listed under."""
        used_names = {model_name.casefold() for model_name in self.list_model_names()}
        name = str(reserve_unique_name(PurePath(f"my-{record.reference_model}"), used_names))
        (directory / NAME_FILE).write_text(name, "utf-8")
        (directory / TRAINING_RECORD_FILE).write_text(json.dumps(asdict(record)), "utf-8")
        directory.rename(self._models_directory / secrets.token_hex(8))
        return name

    def add_model(self, name: str, card_stream: IO[bytes], graph_stream: IO[bytes]) -> str:
        """Store an uploaded model card and ONNX graph, and return the unique name that the model is listed under.

        Raises:
            DrupeError: If the model does not load, or fails a test inference. Nothing is stored then.
        """
        used_names = {model_name.casefold() for model_name in self.list_model_names()}
        name = str(reserve_unique_name(PurePath(_sanitize_model_name(name)), used_names))
        with (
            create_directory_atomically(self._models_directory / secrets.token_hex(8)) as directory,
            replace_path_in_errors(directory, name),
        ):
            for filename, source in ((GRAPH_FILE, graph_stream), (CARD_FILE, card_stream)):
                with (directory / filename).open("wb") as destination:
                    shutil.copyfileobj(source, destination)
            (directory / NAME_FILE).write_text(name, "utf-8")
            detector = load(directory, threads=self._threads)
            try:
                detector.detect(np.zeros((64, 64, 3), np.uint8))
            except Exception as error:  # the runtimes have no common exception type
                raise DrupeError(Message("{name}: is not a model that `drupe train` wrote", name=name)) from error
        return name


def _read_model_name(directory: Path) -> str:
    name_path = directory / NAME_FILE
    return name_path.read_text("utf-8") if name_path.is_file() else directory.name


def _sanitize_model_name(name: str) -> str:
    characters = (character for character in name if character.isprintable() and character not in "/\\:")
    return "".join(characters).strip(" .") or "model"

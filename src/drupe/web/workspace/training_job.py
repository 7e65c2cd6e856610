"""Fine-tuning on the reviewed images, by `drupe train` in a child process."""

import logging
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from drupe.detection.detector import Detector
from drupe.detection.loading import load
from drupe.detection.model_card import CARD_FILE, GENERAL_MODEL, get_bundled_fruit
from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.web.workspace.downloads import encode_labeled_dataset
from drupe.web.workspace.errors import ConflictError, describe_error
from drupe.web.workspace.file_repository import FileRepository, StoredFile
from drupe.web.workspace.model_registry import ModelRegistry, TrainingRecord
from drupe.web.workspace.survey_repository import get_tree_name

TRAIN_COMMAND = (sys.executable, "-m", "drupe", "train")
MIN_GROUP_COUNT = 8  # of trees, or of images that have no tree
TEST_FRACTION = 0.25
VALIDATION_FRACTION = 0.15
POLL_INTERVAL_SECONDS = 0.2
_OVERHEAD_SECONDS = 30  # a typical time for start-up, export and evaluation, which only the progress bar uses

logger = logging.getLogger(__name__)


class _TrainingCancelledError(Exception):
    """The user has cancelled the run, or the server is stopping."""


@dataclass(frozen=True)
class TrainingStatus:
    """The state of the latest run. The field names are the page's JSON keys.

    Attributes:
        phase: Where the run is.
        progress: An estimate of the fraction that is done.
        test_image_count: The number of images that were held out of the run.
        error_before: The selected model's mean absolute count error on those images.
        error_after: The new model's.
        model_name: The name of the new model, which is kept only if its error is lower.
        error: Why the run failed.
    """

    phase: Literal["idle", "running", "finished", "failed"] = "idle"
    progress: float = 0
    test_image_count: int = 0
    error_before: float | None = None
    error_after: float | None = None
    model_name: str | None = None
    error: str | None = None


def is_training_available() -> bool:
    """Return whether the `train` extra is installed, without importing it."""
    return all(map(find_spec, ("torch", "timm", "accelerate")))


def split_images(images: list[StoredFile], fitted_digests: Collection[str]) -> dict[str, list[StoredFile]]:
    """Assign `images` to "train", "val" and "test". All images of a tree get the same split.

    Args:
        images: The reviewed images.
        fitted_digests: The images that the selected model was fitted on, which would favor it as test images.

    Raises:
        DrupeError: If there are fewer than `MIN_GROUP_COUNT` trees, or too few that the model was not fitted on.
    """
    images_by_group: dict[Hashable, list[StoredFile]] = defaultdict(list)
    for image in sorted(images, key=lambda image: image.digest):  # a pseudorandom order that is stable across runs
        images_by_group[get_tree_name(image).key if image.tree else image.id].append(image)
    groups = list(images_by_group.values())
    unseen_groups = [group for group in groups if not any(image.digest in fitted_digests for image in group)]
    test_groups = unseen_groups[: round(TEST_FRACTION * len(groups))]
    if len(groups) < MIN_GROUP_COUNT or len(test_groups) < TEST_FRACTION * MIN_GROUP_COUNT:
        raise DrupeError(Message("check the photos of more trees first; training needs {count}", count=MIN_GROUP_COUNT))
    # The validation images set the threshold, so they must show fruit.
    other_groups = sorted(
        (group for group in groups if group not in test_groups),
        key=lambda group: not any(image.corrected_count for image in group),
    )
    validation_count = round(VALIDATION_FRACTION * len(groups))
    splits = {"train": other_groups[validation_count:], "val": other_groups[:validation_count], "test": test_groups}
    return {name: [image for group in split for image in group] for name, split in splits.items()}


class TrainingJob:
    """Runs one training at a time, and stores a model that counts the held-out images better than the selected one."""

    def __init__(self, files: FileRepository, models: ModelRegistry, threads: int | None) -> None:
        self.status = TrainingStatus()
        self._files = files
        self._models = models
        self._threads = threads
        self._cancel_event = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, minutes: float) -> None:
        """Start a run in the background. The caller must hold the workspace's transaction.

        Raises:
            DrupeError: If a run is in progress, no model is selected, or too few images are reviewed.
        """
        if self.status.phase == "running":
            raise ConflictError(Message("a model is being trained already"))
        model_name = self._files.workspace.read_settings().model_name or ""
        detector, record = self._models.load_detector(model_name), self._models.read_training_record(model_name)
        images = [image for image in self._files.list_labeled_images() if image.is_reviewed]
        splits = split_images(images, record.digests if record else ())
        # Each run starts from a bundled model, so that the record lists every image that it was fitted on.
        names = [record.reference_model] if record else [model_name, *detector.classes]
        initial_model = next(filter(None, map(get_bundled_fruit, names)), GENERAL_MODEL)
        self._cancel_event.clear()
        self.status = TrainingStatus("running", test_image_count=len(splits["test"]))
        self._thread = threading.Thread(target=self._run_job, args=(detector, initial_model, splits, minutes))
        self._thread.start()

    def cancel(self) -> None:
        """Signal the run to end and to delete its files."""
        self._cancel_event.set()

    def stop(self) -> None:
        """Cancel the run, and wait for it to end."""
        self.cancel()
        if self._thread:
            self._thread.join()

    def _run_job(
        self, detector: Detector, initial_model: str, splits: dict[str, list[StoredFile]], minutes: float
    ) -> None:
        try:
            with TemporaryDirectory(dir=self._files.workspace.temporary_directory, ignore_cleanup_errors=True) as name:
                dataset_directory, model_directory = Path(name, "dataset"), Path(name, "model")
                split_by_file_id = {image.id: split for split in ("train", "val") for image in splits[split]}
                for path, content in encode_labeled_dataset(self._files, detector.classes, split_by_file_id):
                    self._raise_if_cancelled()
                    (dataset_directory / path).parent.mkdir(parents=True, exist_ok=True)
                    (dataset_directory / path).write_bytes(content)
                self._run_process(dataset_directory, model_directory, initial_model, minutes)
                error_before = self._compute_count_error(detector, splits["test"])
                error_after = self._compute_count_error(load(model_directory, threads=self._threads), splits["test"])
                model_name = None
                if error_after < error_before:
                    digests = [image.digest for image in splits["train"] + splits["val"]]
                    model_name = self._models.add_trained_model(model_directory, TrainingRecord(initial_model, digests))
            self.status = replace(
                self.status, phase="finished", error_before=error_before, error_after=error_after, model_name=model_name
            )
        except _TrainingCancelledError:
            self.status = TrainingStatus()
        except Exception as error:  # the page must not show a run that has ended as in progress
            logger.error("training has failed: %s", error)
            self.status = TrainingStatus("failed", error=describe_error(error))

    def _run_process(self, dataset_directory: Path, model_directory: Path, initial_model: str, minutes: float) -> None:
        options = ["--from", initial_model, "--minutes", str(minutes), "--out", str(model_directory)]
        log_path, start_time = dataset_directory.with_name("train.log"), time.monotonic()
        with (
            log_path.open("wb") as log,
            subprocess.Popen(
                [*TRAIN_COMMAND, str(dataset_directory), *options], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            ) as process,
        ):
            while process.poll() is None and not self._cancel_event.wait(POLL_INTERVAL_SECONDS):
                progress = (time.monotonic() - start_time) / (60 * minutes + _OVERHEAD_SECONDS)
                self.status = replace(self.status, progress=min(progress, 0.99))
            process.kill()
        self._raise_if_cancelled()
        if not (model_directory / CARD_FILE).is_file():
            logger.error("`drupe train` printed:\n%s", log_path.read_text("utf-8", "replace"))
            raise DrupeError(Message("no model was made; the window of `drupe serve` shows why"))

    def _compute_count_error(self, detector: Detector, images: list[StoredFile]) -> float:
        errors = []
        for image in images:
            self._raise_if_cancelled()
            errors.append(abs(len(detector.detect(self._files.get_path(image))) - (image.corrected_count or 0)))
        return statistics.fmean(errors)

    def _raise_if_cancelled(self) -> None:
        if self._cancel_event.is_set():
            raise _TrainingCancelledError

"""A background thread that counts the workspace's pending files. The queue is in the database, and so persists."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from drupe.counting.batch import count_inputs
from drupe.counting.inputs import FailedInput, InputFile
from drupe.counting.results import CountOutcome, FileCount, ResultFiles
from drupe.detection.detector import Detector
from drupe.detection.region import Region
from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.i18n import Message, replace_text
from drupe.io.output_directory import OutputDirectory
from drupe.media.pyramid import ImagePyramid
from drupe.media.video import VideoReader
from drupe.report.video_results import write_video_results
from drupe.tracking.results import FrameTracks, VideoCount
from drupe.web.workspace.annotations import convert_to_annotations
from drupe.web.workspace.errors import describe_error
from drupe.web.workspace.file_repository import FileRepository, StoredFile
from drupe.web.workspace.model_registry import ModelRegistry
from drupe.web.workspace.previews import VIDEO_OVERLAY_FILE

BATCH_SIZE = 24  # images that are taken from the queue at once
RETRY_INTERVAL_SECONDS = 5
TRACKING_TIME_FRACTION = 0.65  # of a video's processing time; the remainder renders its overlay

logger = logging.getLogger(__name__)


class _CountCancelledError(Exception):
    """Another model was selected, the video was deleted, or the server is stopping."""


class CountWorker:
    """Counts pending files with the selected model, and stores the results.

    Attributes:
        video_progress: The ID of the video that is being counted and the fraction that is done, or None.
        error: Why counting is paused, or None. The worker retries every `RETRY_INTERVAL_SECONDS`.
    """

    def __init__(self, files: FileRepository, models: ModelRegistry, threads: int | None) -> None:
        self.video_progress: tuple[int, float] | None = None
        self.error: str | None = None
        self._files = files
        self._models = models
        self._threads = threads
        self._wake_event = threading.Event()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._process_queue, daemon=True)

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def notify(self) -> None:
        """Signal that files have been queued."""
        self._wake_event.set()

    def stop(self) -> None:
        """Cancel the current batch, and wait for the thread to end."""
        self._is_stopping = True
        self.notify()
        self._thread.join()

    def _process_queue(self) -> None:
        while not self._is_stopping:
            self._wake_event.clear()
            try:
                with suppress(_CountCancelledError):
                    while self._count_next_batch():
                        self.error = None
                self._files.unlink_deleted_files()
                self.error = None
            except Exception as error:  # such as a full disk or a deleted model, which the user can fix
                if (message := describe_error(error)) != self.error:
                    logger.error("counting has paused: %s", error)
                self.error = message
            self._wake_event.wait(RETRY_INTERVAL_SECONDS)

    def _count_next_batch(self) -> bool:
        """Count up to `BATCH_SIZE` images or else one video. Return False if there is nothing to count."""
        settings = self._files.workspace.read_settings()
        pending_files = self._files.list_pending_files(BATCH_SIZE)
        if not pending_files or not settings.model_name:
            return False
        batch = [file for file in pending_files if not file.is_video] or pending_files[:1]
        detector, generation = self._models.load_detector(settings.model_name), settings.generation

        def report_video_progress(progress: float) -> None:
            self._raise_if_cancelled(generation)
            if self._files.find_file(batch[0].id) is None:
                raise _CountCancelledError
            self.video_progress = batch[0].id, progress

        overlay_path = self._files.get_preview_directory(batch[0]) / VIDEO_OVERLAY_FILE
        temporary_directory = self._files.workspace.temporary_directory
        inputs = [InputFile(self._files.get_path(file), PurePath(file.digest)) for file in batch]
        regions = {self._files.get_path(file): Region(file.region) for file in batch if file.region}
        reference_counts = self._count_with_reference_model(settings.model_name, inputs, regions, report_video_progress)
        outcomes = count_inputs(
            detector,
            inputs,
            regions=regions,
            threads=self._threads,
            writer=_VideoOverlayWriter(detector, overlay_path, temporary_directory, report_video_progress),
            on_video_progress=lambda progress: report_video_progress(progress * TRACKING_TIME_FRACTION),
        )
        try:
            for file in batch:
                try:
                    reference_count, outcome = next(reference_counts), next(outcomes)
                except (_CountCancelledError, OSError):
                    raise
                except Exception as error:  # an unexpected error in one file must not block the queue
                    message = Message("{path}: cannot be read: {reason}", path=file.name, reason=repr(error))
                    self._files.save_count(file.id, generation, error=message, region=file.region)
                    break
                self._save_outcome(file, generation, outcome, detector.classes, reference_count)
                self._raise_if_cancelled(generation)
        finally:
            self.video_progress = None
        return True

    def _count_with_reference_model(
        self,
        model_name: str,
        inputs: list[InputFile],
        regions: dict[Path, Region],
        report_video_progress: Callable[[float], None],
    ) -> Iterator[int | None]:
        """Return a count for each input, which is None unless the model was trained in the app."""
        record = self._models.read_training_record(model_name)
        if record is None:
            return repeat(None)
        detector = self._models.load_detector(record.reference_model)
        outcomes = count_inputs(
            detector,
            inputs,
            regions=regions,
            threads=self._threads,
            on_video_progress=lambda _: report_video_progress(0),
        )
        return (None if isinstance(outcome, FailedInput) else outcome.count for outcome in outcomes)

    def _raise_if_cancelled(self, generation: int) -> None:
        if self._is_stopping or self._files.workspace.read_settings().generation != generation:
            raise _CountCancelledError

    def _save_outcome(
        self,
        file: StoredFile,
        generation: int,
        outcome: CountOutcome,
        class_names: list[str],
        reference_count: int | None,
    ) -> None:
        def format_error(error: str | None) -> str | None:
            return error and replace_text(error, str(self._files.get_path(file)), file.name)

        if isinstance(outcome, FailedInput):
            self._files.save_count(file.id, generation, error=format_error(outcome.message), region=file.region)
            return
        detections = outcome.detections
        self._files.save_count(
            file.id,
            generation,
            count=outcome.count,
            predictions=None if detections is None else convert_to_annotations(detections, class_names),
            error=format_error(outcome.damage_warning),
            warnings=outcome.warnings,
            uncertainty=0 if detections is None else float((1 - detections.confidence).sum()),
            reference_count=reference_count,
            stage_counts=[outcome.ripeness[stage] for stage in RIPENESS_STAGES] if outcome.ripeness else None,
            region=file.region,
        )


@dataclass(frozen=True)
class _VideoOverlayWriter:
    """A `ResultWriter` that keeps only a video's overlay. The page draws the boxes of images itself."""

    detector: Detector
    overlay_path: Path
    temporary_directory: Path
    report_progress: Callable[[float], None]

    def write_image_result(self, file_count: FileCount, pyramid: ImagePyramid) -> ResultFiles:
        return {}

    def write_video_result(
        self, file_count: FileCount, video_count: VideoCount, video: VideoReader, frame_tracks: Iterator[FrameTracks]
    ) -> ResultFiles:
        def iterate_with_progress() -> Iterator[FrameTracks]:
            for frame_index, tracks in enumerate(frame_tracks):
                rendered_fraction = frame_index / video_count.frame_count
                self.report_progress(TRACKING_TIME_FRACTION + (1 - TRACKING_TIME_FRACTION) * rendered_fraction)
                yield tracks

        with TemporaryDirectory(dir=self.temporary_directory) as directory:
            output_directory, name = OutputDirectory(Path(directory)), file_count.input_file.name
            paths = write_video_results(
                output_directory, name, video_count, video, iterate_with_progress(), self.detector
            )
            self.overlay_path.parent.mkdir(parents=True, exist_ok=True)
            paths["overlay"].replace(self.overlay_path)
        return {}

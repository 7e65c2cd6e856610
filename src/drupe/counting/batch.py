"""Counting images and videos in parallel threads, in constant memory."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from drupe.counting.inputs import FailedInput, InputFile
from drupe.counting.results import CountOutcome, FileCount, ResultFiles, VideoSummary, count_by_class
from drupe.detection.detector import Detector
from drupe.detection.region import Region
from drupe.detection.ripeness import count_by_stage
from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.io.prefetch import map_with_prefetch
from drupe.media.exif import CaptureMetadata
from drupe.media.file_discovery import has_video_suffix
from drupe.media.image import ImageFile
from drupe.media.large_image_lock import LargeImageLock
from drupe.media.pyramid import ImagePyramid

if TYPE_CHECKING:
    from drupe.media.video import VideoFrame, VideoReader
    from drupe.tracking.results import FrameTracks, VideoCount

_MAX_WORKERS = 3  # also on two cores, because one worker is often waiting for inference
_PENDING_INPUTS_PER_WORKER = 2
_MMAP_THRESHOLD_BYTES = 2**23

_count_image_lock = LargeImageLock()


class ResultWriter(Protocol):
    """Writes the files of each result, in a worker thread, while its decoded input is still available.

    Both methods return the files that they wrote, which become `FileCount.result_files`.
    """

    def write_image_result(self, file_count: FileCount, pyramid: ImagePyramid) -> ResultFiles: ...

    def write_video_result(
        self,
        file_count: FileCount,
        video_count: "VideoCount",
        video: "VideoReader",
        frame_tracks: Iterator["FrameTracks"],
    ) -> ResultFiles: ...


def count_image(detector: Detector, image_file: ImageFile, confidence: float | None = None) -> FileCount:
    """Count one image. Concurrent calls process only one large image at a time.

    Args:
        detector: The detector to run.
        image_file: The image. Overlays are counted like any other image.
        confidence: A confidence threshold to use instead of the model's.

    Raises:
        DrupeError: If the image cannot be decoded.
    """
    counter = _InputCounter(detector, confidence, large_image_lock=_count_image_lock)
    return counter.count_image(InputFile(image_file.path, image_file.path), image_file)


def count_inputs(
    detector: Detector,
    inputs: Iterable[InputFile],
    *,
    confidence: float | None = None,
    threads: int | None = None,
    writer: ResultWriter | None = None,
    on_video_progress: Callable[[float], None] | None = None,
    regions: Mapping[Path, Region] | None = None,
) -> Iterator[CountOutcome]:
    """Count `inputs`, decoding one image while inference runs on another. Large images and videos run one at a time.

    Args:
        detector: The detector to run.
        inputs: Images and videos. They are read lazily, a few ahead of the results.
        confidence: A confidence threshold to use instead of the model's.
        threads: Maximum number of worker threads, and of threads that decode a video.
        writer: Receives each result, to write its files.
        on_video_progress: Called after each frame with the fraction of the current video that is done.
        regions: For the inputs whose `path` is a key, a region to use instead of the detector's.

    Yields:
        A `FileCount` or a `FailedInput` for each input, in order.
    """
    # Freeing a block of this size raises glibc's mmap threshold, so that smaller blocks are reused, not unmapped.
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)
    counter = _InputCounter(detector, confidence, threads, writer, on_video_progress)

    def count_input(input_file: InputFile) -> CountOutcome:
        if regions and (region := regions.get(input_file.path)):
            return replace(counter, detector=detector.copy_with_region(region)).count_input(input_file)
        return counter.count_input(input_file)

    worker_count = min(_MAX_WORKERS, threads or _MAX_WORKERS)
    executor = ThreadPoolExecutor(worker_count)
    try:
        yield from map_with_prefetch(executor, count_input, inputs, _PENDING_INPUTS_PER_WORKER * worker_count)
    finally:
        counter.stop_event.set()
        executor.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class _InputCounter:
    """The options that the worker threads of one `count_inputs` call share."""

    detector: Detector
    confidence: float | None
    threads: int | None = None
    writer: ResultWriter | None = None
    on_video_progress: Callable[[float], None] | None = None
    large_image_lock: LargeImageLock = field(default_factory=LargeImageLock)
    stop_event: threading.Event = field(default_factory=threading.Event)

    def count_input(self, input_file: InputFile) -> CountOutcome:
        path = input_file.path
        try:
            if input_file.image is not None:
                return self._count_pyramid(input_file, ImagePyramid(input_file.image), CaptureMetadata())
            if has_video_suffix(path):
                from drupe.media.video import VideoReader

                video = VideoReader([path, *input_file.continuation_paths], self.threads, self.stop_event)
                return _reject_overlay(input_file) if video.is_overlay else self._count_video(input_file, video)
            image_file = ImageFile.open(path)
            return _reject_overlay(input_file) if image_file.is_overlay else self.count_image(input_file, image_file)
        except DrupeError as error:
            return FailedInput(path, str(error))
        except MemoryError:
            return FailedInput(path, Message("{path}: not enough memory to read it", path=path))

    def count_image(self, input_file: InputFile, image_file: ImageFile) -> FileCount:
        # The pyramid is freed before the lock is released.
        with self.large_image_lock.acquire(image_file.size_wh):
            return self._count_pyramid(input_file, ImagePyramid(image_file), image_file.metadata)

    def _count_pyramid(self, input_file: InputFile, pyramid: ImagePyramid, metadata: CaptureMetadata) -> FileCount:
        detections, warnings = self.detector.detect_with_warnings(pyramid, self.confidence)
        counts_by_class = count_by_class(detections.class_id, self.detector.classes)
        detections = self.detector.measure_ripeness(pyramid, detections)
        ripeness = count_by_stage(detections.ripeness) if self.detector.ripeness_classifier.has_stages else None
        file_count = FileCount(
            input_file, pyramid.size_wh, counts_by_class, metadata, warnings, detections, ripeness=ripeness
        )
        if self.writer is None:
            return file_count
        return replace(file_count, result_files=self.writer.write_image_result(file_count, pyramid))

    def _count_video(self, input_file: InputFile, video: "VideoReader") -> FileCount:
        from drupe.counting.video_ripeness import TrackColorSampler
        from drupe.tracking.track_buffer import TrackBuffer
        from drupe.tracking.video_counter import count_video

        classifier = self.detector.ripeness_classifier
        color_sampler = TrackColorSampler(classifier) if classifier.has_stages else None
        with self.large_image_lock.acquire(), TrackBuffer() as track_buffer:

            def handle_frame(frame: "VideoFrame", frame_tracks: "FrameTracks") -> None:
                if self.on_video_progress:
                    self.on_video_progress(min(frame.seconds / (video.declared_duration_seconds or math.inf), 1))
                if color_sampler:
                    color_sampler.add_frame(frame, frame_tracks)
                if self.writer:
                    track_buffer.append(frame_tracks)

            video_count = count_video(self.detector, video, self.confidence, handle_frame)
            counts_by_class = count_by_class(video_count.class_id[video_count.is_near], self.detector.classes)
            summary = VideoSummary(
                video_count.frame_count,
                video_count.duration_seconds,
                video_count.far_row_count,
                video_count.damage_warning,
            )
            ripeness = color_sampler.count_by_stage(video_count) if color_sampler else None
            file_count = FileCount(input_file, video_count.size_wh, counts_by_class, video=summary, ripeness=ripeness)
            if self.writer is None:
                return file_count
            result_files = self.writer.write_video_result(file_count, video_count, video, track_buffer.read_frames())
            return replace(file_count, result_files=result_files)


def _reject_overlay(input_file: InputFile) -> FailedInput:
    message = Message("{path}: is an overlay made by Drupe; count the original", path=input_file.path)
    return FailedInput(input_file.path, message, is_overlay=True)

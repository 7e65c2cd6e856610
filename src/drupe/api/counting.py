"""Counting files from Python, as `drupe count` does."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from drupe.counting.inputs import InputSource
from drupe.counting.pipeline import RemoteBackend, count_into_cache
from drupe.counting.result_cache import open_result_cache
from drupe.counting.results import CountResults, ModelInfo
from drupe.datasets.writer import LabelFormat
from drupe.detection.detector import Detector
from drupe.detection.loading import load
from drupe.detection.model_card import get_bundled_fruit, get_hub_uri
from drupe.errors import UsageError
from drupe.io.output_directory import OutputDirectory
from drupe.media.pyramid import ChannelOrder, ImageSource, create_pyramid
from drupe.report.count_results import CountResultWriter, write_label_files, write_summary_files

# A loaded detector, a model for `load`, or a function that takes `threads` and returns a detector.
DetectorSource = Detector | str | os.PathLike[str] | Callable[..., Detector]


def count_files(
    paths: ImageSource | Iterable[ImageSource],
    detector: DetectorSource,
    output_directory: str | os.PathLike[str] | None = None,
    *,
    confidence: float | None = None,
    channel_order: ChannelOrder = "rgb",
    labels: LabelFormat | None = None,
    summary_only: bool = False,
    threads: int | None = None,
    ray_address: str | None = None,
    model_name: str | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> CountResults:
    """Count the fruit in images, videos and directories of them.

    Args:
        paths: A file, a directory, a PIL image or a uint8 array of shape (height, width, 3), or a list of those.
        detector: A detector from `drupe.load`, the name of a bundled model, or a model directory. It can also be a
            function that takes `threads`, such as `functools.partial(drupe.load, "litchi", flip=True)`.
        output_directory: Where to write `counts.csv`, `counts.json`, `counts.geojson` and each input's boxes and
            overlay. Unchanged files that were counted into it before are not counted again. By default, nothing is
            written.
        confidence: A confidence threshold to use instead of the model's.
        channel_order: The channel order of arrays: "bgr" for OpenCV's.
        labels: Also write the boxes as labels in this format: "yolo", "voc" or "coco".
        summary_only: Write no boxes and overlays.
        threads: Maximum number of worker threads. It also limits inference, unless `detector` is already loaded.
        ray_address: Count on this Ray cluster, and write `counts.parquet` instead of boxes and overlays. Each worker
            loads its own detector, so `detector` must not be a loaded one.
        model_name: The model's name in `counts.json`. By default, `detector` if that is a name or a directory, and
            otherwise its class names.
        on_progress: Called with the fraction of the inputs that is done.

    Returns:
        The counts, with the boxes of every image in memory. An input that cannot be read raises no error: it is
        listed in `failures`.

    Raises:
        UsageError: If an option or an array is invalid.
        DrupeError: If the model cannot be loaded, or another process is using `output_directory`.
    """
    with open_count_results(
        paths,
        detector,
        output_directory,
        confidence=confidence,
        channel_order=channel_order,
        labels=labels,
        summary_only=summary_only,
        threads=threads,
        ray_address=ray_address,
        model_name=model_name,
        on_progress=on_progress,
    ) as results:
        return replace(results, files=list(results.files))


@contextmanager
def open_count_results(
    paths: ImageSource | Iterable[ImageSource],
    detector: DetectorSource,
    output_directory: str | os.PathLike[str] | None = None,
    *,
    confidence: float | None = None,
    channel_order: ChannelOrder = "rgb",
    labels: LabelFormat | None = None,
    summary_only: bool = False,
    threads: int | None = None,
    ray_address: str | None = None,
    model_name: str | None = None,
    on_progress: Callable[[float], None] | None = None,
    on_resume: Callable[[int, int], None] | None = None,
) -> Iterator[CountResults]:
    """Run `count_files` in constant memory: the results are read from disk, and are valid only within the context.

    `on_resume` is called before counting with the numbers of cached inputs and of all inputs, if any are cached.
    """
    if output_directory is None and (labels or ray_address):
        raise UsageError(f"{'labels' if labels else 'ray_address'} requires output_directory")
    if labels and labels not in get_args(LabelFormat):
        raise UsageError(f"labels must be one of {', '.join(get_args(LabelFormat))}, got {labels!r}")
    if threads is not None and threads < 1:
        raise UsageError(f"threads must be at least 1, got {threads}")
    sources = _convert_sources(paths, channel_order)

    if isinstance(detector, str | os.PathLike):
        model_name = model_name or str(detector)
        # Ray's workers have another working directory.
        is_directory = not (get_bundled_fruit(detector) or get_hub_uri(detector))
        detector = partial(load, Path(detector).resolve() if ray_address and is_directory else detector)
    remote_backend = _create_ray_backend(ray_address, detector, confidence) if ray_address else None
    if not isinstance(detector, Detector):
        detector = detector(threads=threads)
    threshold = detector.resolve_threshold(confidence)
    model = ModelInfo(model_name or ", ".join(detector.classes), detector.card.precision, detector.runtime, threshold)

    directory = None if output_directory is None else OutputDirectory(Path(output_directory))
    writer = CountResultWriter(detector, directory) if directory and not (summary_only or ray_address) else None
    # Without a fingerprint, nothing shows that a cached count came from the same detector.
    cache_key = detector.get_cache_key(confidence) if detector.fingerprint else secrets.token_hex()
    with open_result_cache(directory.root if directory else None, cache_key) as cache:
        count_into_cache(
            cache,
            sources,
            detector,
            confidence=confidence,
            threads=threads,
            writer=writer,
            remote_backend=remote_backend,
            on_progress=on_progress,
            on_resume=on_resume,
        )
        results = CountResults(cache, cache.list_failures(), detector.classes, model, directory)
        if directory:
            if labels:
                # A lower `confidence` adds boxes for AP, but an evaluation still counts at the model's threshold.
                write_label_files(directory, results, labels, max(threshold, detector.card.threshold))
            write_summary_files(directory, results)
            if ray_address:
                from drupe.report.count_parquet import write_parquet

                write_parquet(directory, results)
        yield results


def _convert_sources(paths: ImageSource | Iterable[ImageSource], channel_order: ChannelOrder) -> list[InputSource]:
    """Return a list of paths and RGB arrays. An array of four dimensions is a batch of images."""
    is_single = isinstance(paths, str) or (isinstance(paths, np.ndarray) and paths.ndim != 4)
    sources: Iterable[Any] = paths if isinstance(paths, Iterable) and not is_single else [paths]
    return [
        source if isinstance(source, str | os.PathLike) else create_pyramid(source, channel_order).resize(1)
        for source in sources
    ]


def _create_ray_backend(
    address: str, load_detector: Detector | Callable[..., Detector], confidence: float | None
) -> RemoteBackend:
    if isinstance(load_detector, Detector):
        raise UsageError("with ray_address, detector must be a model name, a directory or a function that loads one")
    from drupe.counting.ray_backend import count_on_cluster

    return partial(count_on_cluster, address, partial(load_detector, threads=1), confidence=confidence)

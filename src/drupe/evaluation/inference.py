"""Inference over labeled images, for metrics and for latency."""

import statistics
import time
from collections.abc import Callable, Sequence

from drupe.datasets.dataset import Dataset, LabeledImage, sample_evenly
from drupe.detection.detector import Detector
from drupe.errors import UsageError
from drupe.media.pyramid import ImagePyramid
from drupe.metrics.detection_metrics import AP_MIN_CONFIDENCE, ImageMatches

_LATENCY_IMAGE_COUNT = 12


def match_predictions(
    detector: Detector, images: Sequence[LabeledImage], on_progress: Callable[[float], None] = lambda progress: None
) -> list[ImageMatches]:
    """Detect down to `AP_MIN_CONFIDENCE` in each image, and pair the predictions with its ground truth.

    `on_progress` receives the fraction of the images that is done.
    """
    image_matches = []
    for image in images:
        image_matches.append(ImageMatches(detector.detect(ImagePyramid(image.file), AP_MIN_CONFIDENCE), image.boxes))
        on_progress(len(image_matches) / len(images))
    return image_matches


def measure_latency_ms(detector: Detector, images: Sequence[LabeledImage]) -> float:
    """Return the median time of decoding and detection at the model's threshold, over up to 12 of `images`."""
    durations_seconds = []
    for image in sample_evenly(images, _LATENCY_IMAGE_COUNT):
        start_time = time.perf_counter()
        detector.detect(ImagePyramid(image.file))
        durations_seconds.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations_seconds)


def select_evaluation_images(dataset: Dataset, split: str | None = None) -> tuple[str, list[LabeledImage]]:
    """Return the name and the images of `split`. The default is "val" if present, else "test", else "all".

    Raises:
        UsageError: If the split has no images.
    """
    split = split or next((name for name in ("val", "test") if dataset.get_split(name)), "all")
    images = dataset.images if split == "all" else dataset.get_split(split)
    if not images:
        raise UsageError(f"{dataset.root}: has no {split!r} split")
    return split, images

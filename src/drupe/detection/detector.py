"""The detector: multi-scale inference, test-time augmentation (TTA) and model ensembles."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Self, cast, overload

import cv2

from drupe.boxes.detections import Detections
from drupe.boxes.nms import apply_nms
from drupe.boxes.wbf import apply_wbf
from drupe.detection.calibration import calibrate_confidence
from drupe.detection.config import PostprocessConfig
from drupe.detection.model_card import MergeMethod, ModelCard
from drupe.detection.prefetch import PassPrefetcher
from drupe.detection.region import Region
from drupe.detection.reliability import find_count_warnings
from drupe.detection.ripeness import RipenessClassifier
from drupe.detection.runtime import OnnxCpuRuntime, Runtime
from drupe.detection.scale_search import search_coarse_to_fine
from drupe.detection.tiling import run_tiled_inference
from drupe.detection.up_direction import estimate_quarter_turns, rotate_boxes_clockwise, rotate_counterclockwise
from drupe.errors import UsageError
from drupe.media.image import ImageArray
from drupe.media.pyramid import ChannelOrder, ImagePyramid, ImageSource, create_pyramid


class Detector(ABC):
    """Detects fruit in images of any size. Create one with `load`. Threads may share an instance.

    Attributes:
        card: The model's classes, thresholds and post-processing parameters.
        runtime: The name of the inference runtime.
        size_bytes: The total size of the model graphs.
        region: Only boxes centered in it are returned. None means the whole image.
        ripeness_classifier: The stage limits of each class.
        fingerprint: A hash of the models and options that determine the results; empty unless created by `load`.
    """

    def __init__(self, card: ModelCard, runtime: str, size_bytes: int, fingerprint: str) -> None:
        self.card = card
        self.runtime = runtime
        self.size_bytes = size_bytes
        self.region: Region | None = None
        self.ripeness_classifier = RipenessClassifier.from_classes(card.classes)
        self.fingerprint = fingerprint

    def __repr__(self) -> str:
        return f"Detector(classes={self.classes}, threshold={self.card.threshold:g}, runtime={self.runtime!r})"

    @property
    def classes(self) -> list[str]:
        """The class names, indexed by `Detections.class_id`."""
        return self.card.classes

    @overload
    def detect(
        self,
        image: ImageSource,
        confidence: float | None = None,
        channel_order: ChannelOrder = "rgb",
        *,
        ripeness: bool = False,
    ) -> Detections: ...

    @overload
    def detect[Source: ImageSource](
        self,
        image: list[Source] | tuple[Source, ...],
        confidence: float | None = None,
        channel_order: ChannelOrder = "rgb",
        *,
        ripeness: bool = False,
    ) -> list[Detections]: ...

    def detect[Source: ImageSource](
        self,
        image: ImageSource | list[Source] | tuple[Source, ...],
        confidence: float | None = None,
        channel_order: ChannelOrder = "rgb",
        *,
        ripeness: bool = False,
    ) -> Detections | list[Detections]:
        """Detect the fruit in an image, or in each image of a list.

        Args:
            image: A path, a PIL image, a uint8 array of shape (height, width, 3), or a list or tuple of those.
            confidence: The confidence threshold, in (0, 1]. The default is the model's, which minimizes the count
                bias on its validation data.
            channel_order: The channel order of arrays: "bgr" for OpenCV's. It does not apply to files or PIL images.
            ripeness: Also measure each fruit's `color_rgb`, `color_index` and `ripeness`.

        Returns:
            Boxes in pixels of the EXIF-oriented image, sorted by descending confidence; for a list, a list of them.

        Raises:
            DrupeError: If an image cannot be read, or an argument is invalid.

        Example:
            >>> detections = drupe.load("litchi").detect(cv2.imread("tree.jpg"), channel_order="bgr")
        """
        threshold = self.resolve_threshold(confidence)
        if isinstance(image, list | tuple):
            return [self._detect_image(create_pyramid(source, channel_order), threshold, ripeness) for source in image]
        return self._detect_image(create_pyramid(image, channel_order), threshold, ripeness)

    def measure_ripeness(
        self, image: ImageSource, detections: Detections, channel_order: ChannelOrder = "rgb"
    ) -> Detections:
        """Return a copy of `detections` with each fruit's `color_rgb`, `color_index` and `ripeness`.

        Args:
            image: The image, in any form that `detect` accepts.
            detections: Boxes in its pixels, from any source. Their `class_id` indexes this detector's classes.
            channel_order: The channel order of `image`, if it is an array.

        Raises:
            DrupeError: If the image cannot be read, or a `class_id` is out of range.
        """
        if not ((detections.class_id >= 0) & (detections.class_id < len(self.classes))).all():
            raise UsageError(f"each class_id must be from 0 to {len(self.classes) - 1}, for the classes {self.classes}")
        return self.ripeness_classifier.measure_ripeness(create_pyramid(image, channel_order), detections)

    def detect_with_warnings(
        self, image: ImageSource, confidence: float | None = None, channel_order: ChannelOrder = "rgb"
    ) -> tuple[Detections, list[str]]:
        """Return the result of `detect` for one image, and a warning for each sign that its count is unreliable."""
        threshold, pyramid = self.resolve_threshold(confidence), create_pyramid(image, channel_order)
        candidates = self._find_candidates_in_region(pyramid, threshold)
        return candidates[candidates.confidence >= threshold], find_count_warnings(pyramid, candidates, threshold)

    def hurried(self) -> Self:
        """Return a copy that skips the extra inference pass. This suits video, which shows each fruit many times."""
        detector = copy.copy(self)
        detector.card = replace(self.card, postprocessing=replace(self.card.postprocessing, max_extra_pass_pixels=0))
        detector.fingerprint = self._derive_fingerprint("no extra pass")
        return detector

    def copy_with_region(self, region: str | Sequence[float] | Region) -> Self:
        """Return a copy with another `region`, as `load` takes it. The copy shares the loaded model."""
        detector = copy.copy(self)
        detector.region = region if isinstance(region, Region) else Region(region)
        detector.fingerprint = self._derive_fingerprint(detector.region)
        return detector

    def copy_with_ripeness_limits(self, limits: str | Sequence[float]) -> Self:
        """Return a copy with other `ripeness_limits`, as `load` takes them. The copy shares the loaded model."""
        detector = copy.copy(self)
        detector.ripeness_classifier = RipenessClassifier.from_classes(self.classes, limits)
        detector.fingerprint = self._derive_fingerprint(detector.ripeness_classifier)
        return detector

    def copy_with_prefetch(self) -> Self:
        """Return a detector with the same results, which is faster on the frames of one camera where it can be."""
        return self

    def resolve_threshold(self, confidence: float | None) -> float:
        """Return `confidence`, or the model's threshold if it is None. Raises `UsageError` outside (0, 1]."""
        if confidence is not None and not 0 < confidence <= 1:
            raise UsageError(f"confidence must be above 0 and at most 1, got {confidence}")
        return self.card.threshold if confidence is None else confidence

    def get_cache_key(self, confidence: float | None = None) -> str:
        """Return a key that is equal only for the same Drupe version, models, options and threshold."""
        return f"{self.fingerprint}@{self.resolve_threshold(confidence)}"

    @abstractmethod
    def find_candidates(self, image: ImagePyramid, min_confidence: float) -> Detections:
        """Merge the network's boxes of at least `min_confidence`, without applying the threshold or the region."""

    def _derive_fingerprint(self, option: object) -> str:
        return self.fingerprint and hashlib.sha256(f"{self.fingerprint} {option!r}".encode()).hexdigest()[:24]

    def _detect_image(self, image: ImagePyramid, threshold: float, ripeness: bool) -> Detections:
        candidates = self._find_candidates_in_region(image, threshold)
        detections = candidates[candidates.confidence >= threshold]
        return self.measure_ripeness(image, detections) if ripeness else detections

    def _find_candidates_in_region(self, image: ImagePyramid, threshold: float) -> Detections:
        """Return the named boxes in the region, sorted by confidence, including some below `threshold`."""
        candidates = self.find_candidates(image, min(threshold, self.card.postprocessing.min_fusion_confidence))
        candidates = replace(candidates, class_names=tuple(self.classes)).sort_by_confidence()
        return candidates[self.region.contains(candidates.center_xy, image.size_wh)] if self.region else candidates


class ModelDetector(Detector):
    """One model with one TTA variant.

    Args:
        card: The model's card.
        runtime: Runs the model's network.
        mirrored: Flip the image horizontally in every pass.
        zoom: Multiplies the scale of every pass.
        fingerprint: See `Detector`.
    """

    def __init__(
        self,
        card: ModelCard,
        runtime: Runtime,
        *,
        mirrored: bool = False,
        zoom: float = 1.0,
        fingerprint: str = "",
    ) -> None:
        super().__init__(card, runtime.name, runtime.size_bytes, fingerprint)
        self.run_network = runtime
        self._mirrored = mirrored
        self._zoom = zoom
        self._prefetcher = PassPrefetcher()  # shared with copies, so it outlives each of them
        self._uses_prefetch = False

    def copy_with_prefetch(self) -> Self:
        detector, runtime = copy.copy(self), self.run_network
        detector._uses_prefetch = isinstance(runtime, OnnxCpuRuntime) and runtime.halves_threads_on_overlap
        return detector

    def find_candidates(self, image: ImagePyramid, min_confidence: float) -> Detections:
        if self.card.input_side:  # a fixed input size replaces the scale search
            return self.run_inference_at_scale(image, min_confidence, self.card.input_side / max(image.size_wh), False)
        candidates = self._search_scales(image, min_confidence)
        fruit = candidates[candidates.confidence >= self.card.threshold]
        if quarter_turns := estimate_quarter_turns(image, fruit):
            upright_image = rotate_counterclockwise(image, quarter_turns)
            upright_candidates = self._search_scales(upright_image, min_confidence)
            confidence = upright_candidates.confidence
            # The estimate can be wrong, and a model may have been trained on a camera that is mounted on its side.
            if confidence[confidence >= self.card.threshold].sum() > fruit.confidence.sum():
                return rotate_boxes_clockwise(upright_candidates, upright_image.size_wh, quarter_turns)
        return candidates

    def _search_scales(self, image: ImagePyramid, min_confidence: float) -> Detections:
        run_pass, config = partial(self.run_inference_at_scale, image, min_confidence), self.card.postprocessing
        search = partial(search_coarse_to_fine, size_wh=image.size_wh, fruit_px=self.card.fruit_px, config=config)
        if self._uses_prefetch:
            return calibrate_confidence(self._prefetcher.run_search(search, run_pass, image.size_wh), config)
        return calibrate_confidence(search(run_pass), config)

    def run_inference_at_scale(
        self, image: ImagePyramid, min_confidence: float, scale: float, mirrored: bool
    ) -> Detections:
        """Run one inference pass and merge its overlapping boxes.

        Args:
            image: The input image.
            min_confidence: Boxes below this are discarded before merging.
            scale: The resize factor, which is multiplied by this detector's `zoom`.
            mirrored: Flip the image horizontally, relative to this detector's TTA variant.

        Returns:
            Boxes in pixels of the original image, clipped to it.
        """
        scale, mirrored = scale * self._zoom, mirrored != self._mirrored
        resized = image.resize(scale)
        network_input = cast(ImageArray, cv2.flip(resized, 1)) if mirrored else resized
        detections = run_tiled_inference(self.run_network, network_input, self.card.stride, min_confidence)
        detections = merge_boxes([detections], self.card.merge, self.card.postprocessing)
        scale_x, offset_x = (-1 / scale, resized.shape[1] / scale) if mirrored else (1 / scale, 0)
        detections = detections.scale_and_translate((scale_x, 1 / scale), (offset_x, 0)).clip_to_image(image.size_wh)
        return detections[detections.side > 0]


class EnsembleDetector(Detector):
    """Merges the boxes of several models or TTA variants. Its thresholds are the means of its members'.

    Raises:
        UsageError: If the members' classes differ.
    """

    def __init__(self, members: Sequence[ModelDetector], merge: MergeMethod, *, fingerprint: str = "") -> None:
        if len({tuple(member.classes) for member in members}) != 1:
            raise UsageError("models that are merged must have the same classes")
        cards = [member.card for member in members]
        merged_card = replace(
            cards[0],
            merge=merge,
            threshold=fmean(card.threshold for card in cards),
            video_threshold=fmean(card.video_threshold or card.threshold for card in cards),
        )
        size_bytes = sum(runtime.size_bytes for runtime in {member.run_network for member in members})
        super().__init__(merged_card, members[0].runtime, size_bytes, fingerprint)
        self._members = members

    def hurried(self) -> Self:
        detector = super().hurried()
        detector._members = [member.hurried() for member in self._members]
        return detector

    def find_candidates(self, image: ImagePyramid, min_confidence: float) -> Detections:
        member_candidates = [member.find_candidates(image, min_confidence) for member in self._members]
        return merge_boxes(member_candidates, self.card.merge, self.card.postprocessing)


def merge_boxes(sources: Sequence[Detections], method: MergeMethod, config: PostprocessConfig) -> Detections:
    """Merge the overlapping boxes of `sources` by NMS ("nms"), NMS with box voting ("vote") or WBF ("wbf")."""
    if method == "wbf":
        return apply_wbf(sources, config.nms_iou)
    min_vote_confidence = config.min_fusion_confidence if method == "vote" else float("inf")
    return apply_nms(Detections.concatenate(sources), config.nms_iou, min_vote_confidence)

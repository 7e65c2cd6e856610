"""Choosing the frames of a video on which to run the detector, and their scale."""

import copy
import math
from dataclasses import replace

import numpy as np

from drupe.boxes.detections import Detections, FloatArray
from drupe.detection.detector import Detector
from drupe.detection.scale_search import quantize_scale
from drupe.media.video import VideoFrame
from drupe.tracking.config import DEFAULT_TRACKER_CONFIG, TrackerConfig

# Fruit at either end of a video is in view only briefly, so the budget does not widen the spacing there.
_BUDGET_CREDIT_SECONDS = 5
_FINAL_INTERVAL_SECONDS = 1
_MIN_BOXES_FOR_SCALE = 5
_BOX_SIZE_QUANTILE = 0.6  # of the confident boxes: the size that is scaled to the target size
_SCALE_HYSTERESIS = (0.75, 1.33)  # the scale is kept while the ratio of the target scale to it is in this range


class KeyframeScheduler:
    """Spaces keyframes by camera translation, and downscales them as far as the fruit's size allows.

    Args:
        detector: The detector to run on keyframes.
        confidence_threshold: The mean confidence that a track needs. Weaker detections are returned too, from
            `config.detection_threshold_ratio` of it.
        config: The keyframe parameters.
        duration_seconds: The video's duration, or 0 if it is unknown.

    Attributes:
        keyframe_count: Number of calls to `detect_keyframe` so far.
    """

    def __init__(
        self,
        detector: Detector,
        confidence_threshold: float,
        config: TrackerConfig = DEFAULT_TRACKER_CONFIG,
        duration_seconds: float = 0,
    ) -> None:
        self.keyframe_count = 0
        self._detector = detector
        self._confidence_threshold = confidence_threshold
        self._config = config
        self._duration_seconds = duration_seconds or math.inf
        self._scale = 1.0
        self._has_small_fruit = False  # at that scale, so that the scale search would go on to it
        self._inferred_pixel_count = 0
        self._last_keyframe_seconds = -math.inf
        self._translation_xy = np.zeros(2)  # since the last keyframe
        self._zoom_and_roll = np.zeros(2)  # since the last keyframe

    def add_translation(self, translation_xy: FloatArray) -> None:
        """Accumulate one frame's `CameraMotion.translation_xy`."""
        self._translation_xy += translation_xy

    def add_zoom_and_roll(self, zoom: float, roll: float) -> None:
        """Accumulate one frame's `CameraMotion.zoom` and `roll`, which move the frame's edges by half as much."""
        self._zoom_and_roll += (zoom, roll)

    def is_keyframe_due(self, frame: VideoFrame) -> bool:
        """Return whether the camera has moved far enough, or enough time has passed, since the last keyframe."""
        config = self._config
        elapsed_seconds = frame.seconds - self._last_keyframe_seconds
        budget_seconds = frame.seconds + _BUDGET_CREDIT_SECONDS
        is_within_budget = self._inferred_pixel_count <= budget_seconds * config.max_pixels_per_second
        size_wh: tuple[int, int] | int = max(frame.size_wh)
        if self.keyframe_count < config.min_hits:
            spacing = config.initial_keyframe_spacing
        elif is_within_budget or abs(self._duration_seconds - frame.seconds) <= _FINAL_INTERVAL_SECONDS:
            spacing = config.keyframe_spacing
        else:
            spacing, size_wh = config.max_keyframe_spacing, frame.size_wh
        distance = max(math.hypot(*self._translation_xy / size_wh), math.hypot(*self._zoom_and_roll) / 2)
        return bool(distance >= spacing or elapsed_seconds >= config.max_keyframe_interval_seconds)

    def detect_keyframe(self, frame: VideoFrame) -> Detections:
        """Run the detector on `frame`, at the scale that earlier keyframes suggest. Boxes are in pixels of `frame`."""
        is_full_search = self.keyframe_count % self._config.full_resolution_interval == 0
        scale = 1.0 if is_full_search else self._scale
        width, height = (max(1, round(size * scale)) for size in frame.size_wh)
        min_confidence = self._config.detection_threshold_ratio * self._confidence_threshold
        detector = self._detector
        if self._has_small_fruit and not is_full_search:
            detector = _skip_coarse_passes(detector, max(width, height))
        detections = detector.detect(frame.to_array((width, height)), min_confidence)
        detections = detections.scale_and_translate(np.divide(frame.size_wh, (width, height)))
        self._update_scale(detections, max(frame.size_wh))
        self.keyframe_count += 1
        self._inferred_pixel_count += width * height
        self._last_keyframe_seconds = frame.seconds
        self._translation_xy, self._zoom_and_roll = np.zeros(2), np.zeros(2)
        return detections

    def _update_scale(self, detections: Detections, frame_length_px: int) -> None:
        card, config = self._detector.card, self._config
        if card.input_side:  # the detector resizes every frame to it
            self._scale = min(1.0, card.input_side / frame_length_px)
            return
        box_sizes = detections.side[detections.confidence >= self._confidence_threshold]
        if len(box_sizes) < _MIN_BOXES_FOR_SCALE:
            return
        box_size_px = float(np.quantile(box_sizes, _BOX_SIZE_QUANTILE))
        target_scale = max(
            config.target_box_size_ratio * card.fruit_px / box_size_px,
            config.min_keyframe_long_side_px / frame_length_px,
        )
        if not _SCALE_HYSTERESIS[0] < target_scale / self._scale < _SCALE_HYSTERESIS[1]:
            self._scale = min(1.0, quantize_scale(target_scale))
        self._has_small_fruit = box_size_px * self._scale <= card.fruit_px


def _skip_coarse_passes(detector: Detector, long_side_px: int) -> Detector:
    """Return a copy whose scale search starts at half of `long_side_px`. An ensemble's members are not affected."""
    detector, card = copy.copy(detector), detector.card
    detector.card = replace(card, postprocessing=replace(card.postprocessing, min_final_size_px=long_side_px))
    return detector

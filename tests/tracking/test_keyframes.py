from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from drupe import Detections
from drupe.detection.model_card import resolve_model
from drupe.tracking.config import TrackerConfig
from drupe.tracking.keyframes import KeyframeScheduler

CARD = resolve_model("litchi")[1]


class FakeDetector:
    """Returns boxes of `box_fraction` of the image's width, and records the width and threshold of each call."""

    def __init__(self, box_fraction=0.02, box_count=0, confidence=0.9, fruit_px=28, input_side=None):
        self.card = replace(CARD, fruit_px=fruit_px, input_side=input_side)
        self.box_fraction, self.box_count, self.confidence = box_fraction, box_count, confidence
        self.widths, self.thresholds, self.min_final_sizes_px = [], [], []

    def detect(self, size_wh, threshold):
        self.widths.append(size_wh[0])
        self.min_final_sizes_px.append(self.card.postprocessing.min_final_size_px)
        self.thresholds.append(threshold)
        box_size = self.box_fraction * size_wh[0]
        return Detections.from_arrays([[0, 0, box_size, box_size]] * self.box_count, self.confidence)


def create_frame(seconds=0.0, size_wh=(2560, 1440)):
    """A frame that yields the requested size instead of an image."""
    return SimpleNamespace(seconds=seconds, size_wh=size_wh, to_array=lambda size_wh: size_wh)


def get_keyframe_indices(translations_px, size_wh=(1000, 100), duration_seconds=0):
    scheduler, indices = KeyframeScheduler(FakeDetector(), 0.5, duration_seconds=duration_seconds), []
    for index, translation_px in enumerate(translations_px):
        frame = create_frame(index / 32, size_wh)
        scheduler.add_translation(np.array([translation_px, 0]))
        if scheduler.is_keyframe_due(frame):
            scheduler.detect_keyframe(frame)
            indices.append(index)
    return indices


def test_scheduler_uses_the_time_limit_for_a_static_camera():
    assert get_keyframe_indices([0] * 40) == [0, 16, 32]


def test_scheduler_ignores_oscillation():
    assert get_keyframe_indices([6, -6] * 20) == [0, 16, 32]


def test_scheduler_spaces_the_first_keyframes_closer():
    assert get_keyframe_indices([12] * 12) == [0, 1, 2, 5, 8, 11]


def test_scheduler_widens_the_spacing_beyond_the_pixel_budget():
    assert get_keyframe_indices([48] * 13, size_wh=(4000, 250)) == [0, 1, 2, 5, 8, 11]
    assert get_keyframe_indices([48] * 13, size_wh=(4000, 2000)) == [0, 1, 2, 9]
    assert get_keyframe_indices([48] * 13, size_wh=(2000, 4000)) == [0, 1, 2, 6, 10]


def test_scheduler_ignores_the_pixel_budget_in_the_last_second():
    assert get_keyframe_indices([48] * 23, (4000, 2000), duration_seconds=1.5) == [0, 1, 2, 9, 16, 19, 22]


@pytest.mark.parametrize(
    ("detector_options", "expected_width"),
    [
        ({"box_fraction": 42 / 2560, "box_count": 5}, 1280),
        ({"box_fraction": 0.2, "box_count": 5}, 640),
        ({"box_fraction": 10 / 2560, "box_count": 5}, 2560),
        ({"box_fraction": 0.2, "box_count": 4}, 2560),
        ({"box_fraction": 0.2, "box_count": 5, "confidence": 0.4}, 2560),
        ({"box_fraction": 42 / 2560, "box_count": 5, "fruit_px": 14}, 640),
        ({"box_fraction": 0.2, "box_count": 5, "input_side": 1024}, 1024),
    ],
    ids=["target size", "minimum size", "no upscaling", "too few boxes", "low confidence", "fruit_px", "input_side"],
)
def test_scheduler_scales_by_box_size(detector_options, expected_width):
    detector = FakeDetector(**detector_options)
    scheduler = KeyframeScheduler(detector, 0.5)
    first, second = (scheduler.detect_keyframe(create_frame()) for _ in range(2))
    assert detector.widths == [2560, expected_width]
    assert second.xyxy == pytest.approx(first.xyxy)


def test_scheduler_returns_to_full_resolution_periodically():
    detector = FakeDetector(box_fraction=0.2, box_count=5)
    scheduler = KeyframeScheduler(detector, 0.5, TrackerConfig(full_resolution_interval=3))
    for _ in range(5):
        scheduler.detect_keyframe(create_frame())
    assert detector.widths == [2560, 640, 640, 2560, 640]
    assert detector.thresholds == pytest.approx([0.3] * 5)


@pytest.mark.parametrize(("box_fraction", "expected_size_px"), [(42 / 2560, 1280), (0.2, None)])
def test_scheduler_skips_coarse_passes_only_for_small_fruit(box_fraction, expected_size_px):
    detector, default_size_px = FakeDetector(box_fraction, box_count=5), CARD.postprocessing.min_final_size_px
    scheduler = KeyframeScheduler(detector, 0.5, TrackerConfig(full_resolution_interval=2))
    for _ in range(3):
        scheduler.detect_keyframe(create_frame())
    assert detector.min_final_sizes_px == [default_size_px, expected_size_px or default_size_px, default_size_px]

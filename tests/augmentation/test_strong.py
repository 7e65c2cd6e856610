from collections import Counter

import numpy as np
import pytest
from support import create_texture

from drupe import Detections
from drupe.augmentation import strong
from drupe.augmentation.occlusion import draw_occluders
from drupe.augmentation.strong import apply_strong_augmentation

IMAGE = create_texture(0, (128, 96))
BOXES = Detections.from_arrays([40, 30, 72, 62])


def augment_image(probability, seed):
    return apply_strong_augmentation(IMAGE.copy(), BOXES, 32, probability, np.random.default_rng(seed))


def test_strong_augmentation_is_identity_at_probability_zero():
    assert np.array_equal(augment_image(0, seed=0), IMAGE)


def test_strong_augmentation_is_seeded_and_keeps_shape_and_dtype():
    for seed in range(10):
        augmented = augment_image(1, seed)
        assert augmented.shape == IMAGE.shape
        assert augmented.dtype == np.uint8
        assert not np.array_equal(augmented, IMAGE)
        assert np.array_equal(augmented, augment_image(1, seed))


def test_strong_augmentation_applies_each_step_at_its_probability(monkeypatch):
    call_counts = Counter()
    monkeypatch.setattr(strong, "draw_occluders", lambda *_: call_counts.update(["occlusion"]))
    monkeypatch.setattr(strong, "add_jpeg_artifacts", lambda *_: call_counts.update(["jpeg"]))
    monkeypatch.setattr(strong, "WEATHER_AUGMENTATIONS", {"rain": lambda *_: call_counts.update(["weather"])})
    rng = np.random.default_rng(0)
    for _ in range(2000):
        apply_strong_augmentation(IMAGE, BOXES, 32, 0.6, rng)
    assert dict(call_counts) == pytest.approx({"occlusion": 1200, "jpeg": 1200, "weather": 400}, abs=80)


def test_draw_occluders_covers_part_of_a_box():
    for seed in range(10):
        image = IMAGE.copy()
        draw_occluders(image, BOXES, np.random.default_rng(seed))
        assert 0.02 < (image != IMAGE).any(2)[30:62, 40:72].mean() < 0.8


def test_draw_occluders_skips_small_boxes():
    image = IMAGE.copy()
    draw_occluders(image, Detections.from_arrays([40, 30, 53, 43]), np.random.default_rng(0))
    assert np.array_equal(image, IMAGE)

import numpy as np
import pytest
from stub_runtime import StubRuntime

import drupe
from drupe.detection.detector import ModelDetector
from drupe.detection.model_card import resolve_model
from drupe.detection.up_direction import estimate_quarter_turns, rotate_boxes_clockwise
from drupe.media.pyramid import ImagePyramid
from drupe.synthetic.canopy import draw_canopy

IMAGE, GROUND_TRUTH = draw_canopy("litchi", 40, (481, 361), 24)


class UpsideDownRuntime(StubRuntime):
    """Detects only fruit that is brighter at the bottom, like a model that was trained on an inverted camera."""

    def __call__(self, image):
        xyxy, confidence = super().__call__(image)
        crops = [image[y1:y2, x1:x2, 0] for x1, y1, x2, y2 in xyxy.T.clip(0).astype(int)]
        is_kept = [crop[: len(crop) // 2].mean() < crop[len(crop) // 2 :].mean() for crop in crops]
        return xyxy[:, is_kept], confidence[:, is_kept]


def rotate_boxes_by_mask(xyxy, quarter_turns):
    """Turn each box of `IMAGE` clockwise by rasterizing it."""
    corners = []
    for x1, y1, x2, y2 in xyxy:
        mask = np.zeros(IMAGE.shape[:2], bool)
        mask[y1:y2, x1:x2] = True
        y, x = np.rot90(mask, -quarter_turns).nonzero()
        corners.append([x.min(), y.min(), x.max() + 1, y.max() + 1])
    return drupe.Detections.from_arrays(corners)


@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotate_boxes_clockwise_matches_rotated_masks(quarter_turns):
    xyxy = [[3, 10, 40, 25], [400, 300, 481, 361]]
    rotated = rotate_boxes_clockwise(drupe.Detections.from_arrays(xyxy), IMAGE.shape[1::-1], quarter_turns)
    np.testing.assert_array_equal(rotated.xyxy, rotate_boxes_by_mask(xyxy, quarter_turns).xyxy)


@pytest.mark.parametrize("quarter_turns", range(4))
def test_estimate_quarter_turns_undoes_a_rotation(quarter_turns):
    fruit = rotate_boxes_by_mask(GROUND_TRUTH.xyxy.clip(0).astype(int), quarter_turns)
    assert estimate_quarter_turns(ImagePyramid(np.rot90(IMAGE, -quarter_turns)), fruit) == quarter_turns


def test_estimate_quarter_turns_keeps_an_image_without_cues():
    image = np.random.default_rng(0).integers(100, 140, IMAGE.shape, np.uint8)
    assert estimate_quarter_turns(ImagePyramid(image), GROUND_TRUTH) == 0


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_detect_gives_a_rotated_image_the_boxes_of_the_upright_one(quarter_turns):
    detector = drupe.load("litchi")
    expected = rotate_boxes_clockwise(detector.detect(IMAGE), IMAGE.shape[1::-1], quarter_turns)
    assert len(expected) >= 0.9 * len(GROUND_TRUTH)
    np.testing.assert_allclose(detector.detect(np.rot90(IMAGE, -quarter_turns)).xyxy, expected.xyxy, atol=1e-3)


def test_detect_keeps_the_orientation_in_which_the_model_finds_more():
    detector = ModelDetector(resolve_model("litchi").card, UpsideDownRuntime())
    assert len(detector.detect(IMAGE)) < 0.5 * len(GROUND_TRUTH) < len(detector.detect(np.rot90(IMAGE, 2)))

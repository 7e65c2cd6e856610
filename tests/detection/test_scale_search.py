from dataclasses import replace

import numpy as np
import pytest
from support import create_random_boxes

from drupe import Detections
from drupe.detection.calibration import calibrate_confidence
from drupe.detection.config import PostprocessConfig
from drupe.detection.scale_search import search_coarse_to_fine

FRUIT_PX = 28
CONFIG = PostprocessConfig(max_extra_pass_pixels=0)


def create_box_row(box_size, count=10, confidence=0.9, y=0):
    return Detections.from_arrays(
        [[index * box_size, y, (index + 1) * box_size, y + box_size] for index in range(count)], confidence
    )


def run_search(size_wh, get_detections, config=CONFIG):
    """Returns the fused detections, and each pass's (scale, mirrored)."""
    passes = []

    def run_pass(scale, mirrored):
        passes.append((scale, mirrored))
        return get_detections(scale, mirrored)

    return search_coarse_to_fine(run_pass, size_wh, FRUIT_PX, config), passes


def test_extra_pass_has_larger_scale_and_opposite_flip():
    _, base_passes = run_search((640, 480), lambda *_: create_box_row(50))
    _, passes = run_search((640, 480), lambda *_: create_box_row(50), PostprocessConfig())
    (last_scale, last_mirrored), (extra_scale, extra_mirrored) = passes[-2:]
    assert passes[:-1] == base_passes
    assert extra_scale > last_scale
    assert extra_mirrored != last_mirrored


def test_extra_pass_is_skipped_above_its_pixel_limit():
    _, base_passes = run_search((640, 640), lambda *_: create_box_row(15))
    _, passes = run_search((640, 640), lambda *_: create_box_row(15), PostprocessConfig())
    assert passes == base_passes


def test_extra_pass_is_skipped_for_fruit_above_the_nominal_size():
    _, base_passes = run_search((640, 480), lambda *_: create_box_row(3 * FRUIT_PX, count=5))
    _, passes = run_search((640, 480), lambda *_: create_box_row(3 * FRUIT_PX, count=5), PostprocessConfig())
    assert passes == base_passes == [(0.25, True), (0.5, False)]


def test_fusion_averages_passes_that_disagree():
    detections, _ = run_search(
        (640, 480), lambda scale, mirrored: create_box_row(50, confidence=0.6 if mirrored else 0.3)
    )
    assert detections.confidence == pytest.approx([0.45] * 10, abs=0.1)


@pytest.mark.parametrize("seed", range(40))
def test_search_upscales_only_within_the_pixel_limit(seed):
    rng = np.random.default_rng(seed)
    size_wh = tuple(round(2 ** rng.uniform(0, 13)) for _ in "wh")
    _, passes = run_search(size_wh, lambda *_: Detections.from_arrays())
    final_scale = passes[-1][0]
    assert 1 <= final_scale <= 2
    assert final_scale == 1 or final_scale**2 * size_wh[0] * size_wh[1] <= 1.001 * CONFIG.max_upscaled_pixels


@pytest.mark.parametrize("box_size", [20, 26, 30, 40, 60])
def test_search_pass_sizes_are_invariant_to_upscaling(box_size):
    def get_pass_sizes(zoom):
        _, passes = run_search((640 * zoom, 640 * zoom), lambda *_: create_box_row(box_size * zoom))
        return [640 * zoom * scale for scale, _ in passes]

    assert get_pass_sizes(2) == pytest.approx(get_pass_sizes(1))


def test_large_false_positive_neither_ends_search_nor_suppresses_inner_boxes():
    crown, fruit = create_box_row(1500, count=1), create_box_row(30, count=40, y=700)
    detections, _ = run_search((4000, 3000), lambda scale, mirrored: fruit if 30 * scale >= 7 else crown)
    assert np.count_nonzero((calibrate_confidence(detections, CONFIG).confidence > 0.5) & (detections.side < 40)) == 40


@pytest.mark.parametrize("seed", range(5))
def test_calibration_ignores_position_and_resolution(seed):
    boxes = create_random_boxes(np.random.default_rng(seed), 50)
    expected = calibrate_confidence(boxes, CONFIG).confidence
    assert (expected < boxes.confidence - 0.01).any()
    np.testing.assert_allclose(
        calibrate_confidence(boxes.scale_and_translate(3, 900), CONFIG).confidence, expected, atol=1e-4
    )


def test_calibration_lowers_only_boxes_below_the_mean_size():
    boxes = Detections.concatenate([create_box_row(40, count=1000), create_box_row(20, count=1, confidence=0.5)])
    confidence = calibrate_confidence(boxes, replace(CONFIG, small_box_penalty=np.log(3))).confidence
    assert confidence == pytest.approx([0.9] * 1000 + [0.25], abs=1e-3)

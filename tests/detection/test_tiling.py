import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drupe.boxes.matching import match_boxes_by_iou
from drupe.boxes.nms import apply_nms
from drupe.detection.model_card import GRAPH_FILE, resolve_model
from drupe.detection.runtime import open_runtime
from drupe.detection.tiling import run_tiled_inference
from drupe.synthetic.canopy import draw_canopy

STRIDE = 16


@pytest.fixture(scope="module")
def litchi_runtime():
    return open_runtime(resolve_model("litchi").directory / GRAPH_FILE)


def detect_blobs(image):
    """A stub runtime that boxes each white blob, even a truncated one, with up to 2 px of localization noise."""
    x, y, width, height, _ = cv2.connectedComponentsWithStats(image[..., 0])[2][1:].T
    noise = np.random.default_rng(len(x)).uniform(-2, 2, len(x))
    return np.array([x, y, x + width, y + height]) + noise, np.ones((1, len(x)))


@pytest.mark.parametrize("offset", range(0, 30, 3))
def test_tiled_inference_detects_each_object_once_at_any_offset(offset):
    image = np.zeros((900, 1100, 3), np.uint8)
    positions_xy = [(x, y) for x in range(offset, 1070, 30) for y in range(offset, 870, 30)]
    for x, y in positions_xy:
        image[y : y + 28, x : x + 28] = 255
    detections = apply_nms(run_tiled_inference(detect_blobs, image, STRIDE, 0.5, 400), 0.5)
    assert len(detections) == len(positions_xy)
    np.testing.assert_allclose(detections.size_wh, 28, atol=0.01)


@given(st.integers(1, 1200), st.integers(1, 1200), st.sampled_from([8, 16, 32]), st.integers(320, 700))
def test_tiles_are_stride_aligned_and_report_every_anchor_point(width, height, stride, tile_size):
    def predict_anchor_points(tile):
        assert tile.shape[0] % stride == tile.shape[1] % stride == 0
        y, x = np.mgrid[: tile.shape[0] : stride, : tile.shape[1] : stride].reshape(2, -1)
        return np.array([x - 1, y - 1, x + 1, y + 1], np.float32), np.ones((1, len(x)))

    image = np.zeros((height, width, 3), np.uint8)
    centers_xy = run_tiled_inference(predict_anchor_points, image, stride, 0.5, tile_size).center_xy
    expected = {(x, y) for x in range(0, width, stride) for y in range(0, height, stride)}
    assert set(map(tuple, centers_xy.tolist())) == expected


def test_tiled_inference_keeps_the_best_class_above_min_confidence():
    xyxy, class_scores = np.tile([[0], [0], [8], [8]], 3), np.array([[0.9, 0.2, 0.3], [0.6, 0.7, 0.4]])
    detections = run_tiled_inference(lambda _: (xyxy, class_scores), np.zeros((16, 16, 3), np.uint8), STRIDE, 0.5)
    assert detections.class_id.tolist() == [0, 1]
    assert detections.confidence.tolist() == [0.9, 0.7]


def test_tiled_inference_matches_untiled_with_real_network(litchi_runtime):
    image, _ = draw_canopy("litchi", 350, (900, 700), 22)
    untiled, tiled = (
        apply_nms(run_tiled_inference(litchi_runtime, image, STRIDE, 0.4, tile_size), 0.5) for tile_size in (2000, 448)
    )
    assert len(tiled) == len(untiled) > 300
    assert len(match_boxes_by_iou(tiled.xyxy, untiled.xyxy, 0.75)) == len(tiled)


def test_repeated_inference_is_stable_across_input_shapes(litchi_runtime):
    image, _ = draw_canopy("litchi", 20, (320, 160), 22)
    for width in range(128, 321, 24):
        results = [run_tiled_inference(litchi_runtime, image[:, :width], STRIDE, 0.5) for _ in range(11)]
        assert len(apply_nms(results[0], 0.5)) == len(apply_nms(results[-1], 0.5)) > 0

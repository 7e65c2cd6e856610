import json

import numpy as np
import pytest

import drupe
from drupe import Detections
from drupe.detection.model_card import ModelCard
from drupe.errors import UsageError
from drupe.picking.cut_points.finder import find_bunches, find_cut_points
from drupe.picking.cut_points.stalk_model import StalkModel
from drupe.synthetic.stalks import draw_bunch

# Two adjacent fruit and an isolated one, at twice the stub's `fruit_px`.
FRUIT = Detections.from_arrays([[500, 300, 564, 364], [100, 200, 164, 264], [164, 210, 228, 274]])


class BrightnessRuntime:
    """Predicts each cell's mean green value as its confidence, and records the input shape."""

    name, size_bytes, input_shape = "stub", 0, None

    def __call__(self, image):
        self.input_shape = image.shape
        height, width = image.shape[0] // 4, image.shape[1] // 4
        y, x = 4 * np.indices((height, width), np.float32).reshape(2, -1)
        confidence = image[..., 1].reshape(height, 4, width, 4).mean((1, 3)) / 255
        return np.stack([x, y, x + 4, y + 4]), confidence.reshape(1, -1)


@pytest.fixture
def stalk_runtime(monkeypatch):
    model = StalkModel(ModelCard("stalk", ["stalk"], 32, 32, 0.4), BrightnessRuntime())
    monkeypatch.setattr("drupe.picking.cut_points.finder.load_stalk_model", lambda threads: model)
    return model.runtime


@pytest.fixture
def image():
    image = np.zeros((480, 640, 3), np.uint8)
    image[96:184, 160:168] = 130
    image[136:144, 160:168] = 204
    return image


@pytest.mark.parametrize("flip", [False, True])
def test_find_bunches_returns_one_point_per_stalk_in_image_pixels(stalk_runtime, image, flip):
    original = image.copy()
    bunch_id, (cut_point,) = find_bunches(image, FRUIT, flip=flip)
    assert bunch_id.tolist() == [1, 0, 0]
    assert json.loads(json.dumps(cut_point.to_dict())) == {
        "point_xy": pytest.approx([164, 140]),
        "confidence": pytest.approx(0.8),
        "direction_xy": pytest.approx([0, -1], abs=0.05),
        "bunch_xyxy": [100, 200, 228, 274],
        "fruit_indices": [1, 2],
        "bunch_id": 0,
    }
    assert np.array_equal(image, original)


def test_find_bunches_groups_fruit_when_no_stalk_reaches_threshold(stalk_runtime, image):
    bunch_id, cut_points = find_bunches(image, FRUIT, 0.9)
    assert cut_points == []
    assert bunch_id[0] != bunch_id[1] == bunch_id[2]


def test_find_bunches_limits_input_area(stalk_runtime, image):
    find_bunches(image, FRUIT, max_input_pixels=256 * 192)
    assert stalk_runtime.input_shape == (192, 256, 3)


@pytest.mark.parametrize(
    ("fruit", "max_input_pixels"), [(FRUIT[:2], 640 * 480), (FRUIT, 128 * 96), (FRUIT[:0], 640 * 480)]
)
def test_find_bunches_skips_the_network_if_no_fruit_can_have_a_stalk(stalk_runtime, image, fruit, max_input_pixels):
    bunch_id, cut_points = find_bunches(image, fruit, max_input_pixels=max_input_pixels)
    assert (len(bunch_id), cut_points, stalk_runtime.input_shape) == (len(fruit), [], None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"confidence": 0}, "confidence"),
        ({"max_input_pixels": 0}, "max_input_pixels"),
        ({"fruit": Detections.from_arrays([5, 5, 5, 9])}, "x1 < x2"),
        ({"fruit": Detections.from_arrays([5, 5, np.inf, 9])}, "finite"),
    ],
)
def test_find_bunches_rejects_invalid_arguments(image, arguments, message):
    with pytest.raises(UsageError, match=message):
        find_bunches(image, **{"fruit": FRUIT} | arguments)


@pytest.mark.parametrize("gray_level", [0, 60, 128, 255])
def test_bundled_model_finds_no_stalk_on_uniform_background(gray_level):
    assert find_bunches(np.full((480, 640, 3), gray_level, np.uint8), FRUIT).cut_points == []


def test_find_cut_points_returns_nothing_without_fruit(litchi_detector, image):
    assert find_cut_points(litchi_detector, image) == []


def test_find_cut_points_rejects_detector_of_other_fruit(stub_runtime, image):
    with pytest.raises(UsageError, match="for litchi"):
        find_cut_points(drupe.load("apple"), image)


def test_find_cut_points_finds_the_stalk_of_a_synthetic_bunch(litchi_detector):
    image, ((stalk_x, fork_y), (_, top_y)) = draw_bunch()
    (cut_point,) = find_cut_points(litchi_detector, image)
    assert cut_point.point_xy[0] == pytest.approx(stalk_x, abs=4)
    assert top_y < cut_point.point_xy[1] < fork_y
    assert cut_point.direction_xy == pytest.approx((0, -1), abs=0.2)
    assert len(cut_point.fruit_indices) == 5

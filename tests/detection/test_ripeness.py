import colorsys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import save_image

import drupe
from drupe import Detections
from drupe.detection.color_network import estimate_white_balance
from drupe.detection.ripeness import RipenessClassifier
from drupe.detection.skin_color import sample_boxes
from drupe.errors import UsageError
from drupe.media.image import ImageFile
from drupe.media.pyramid import ImagePyramid

pytestmark = pytest.mark.usefixtures("stub_runtime")

FOLIAGE, GREEN, ORANGE, RED = (25, 55, 15), (110, 160, 50), (215, 150, 70), (170, 25, 40)


def draw_disks(colors, background=FOLIAGE):
    """Return an image with a disk of each color, and their boxes."""
    image = np.full((120, 120 * len(colors), 3), background, np.uint8)
    for index, color in enumerate(colors):
        cv2.circle(image, (60 + 120 * index, 60), 16, color, -1)
    return image, Detections.from_arrays([[44 + 120 * index, 44, 77 + 120 * index, 77] for index in range(len(colors))])


def measure(classes, image, boxes, limits=None):
    return RipenessClassifier.from_classes(classes, limits).measure_ripeness(ImagePyramid(image), boxes)


@given(st.floats(-30, 120), st.floats(0.6, 1), st.floats(0.4, 1))
def test_hue_index_matches_colorsys(hue_degrees, saturation, value):
    color = [round(255 * channel) for channel in colorsys.hsv_to_rgb(hue_degrees / 360 % 1, saturation, value)]
    detections = measure(["fruit"], *draw_disks([color], background=(0, 0, 0)))
    assert detections.color_rgb.tolist() == [color]
    assert detections.color_index[0] == pytest.approx((120 - hue_degrees) / 1.5, abs=1.5)


@pytest.mark.parametrize("fruit", ["litchi", "cherry", "tomato"])
def test_measure_ripeness_orders_the_stages(fruit):
    detections = drupe.load(fruit).measure_ripeness(*draw_disks([GREEN, ORANGE, RED]))
    assert detections.ripeness.tolist() == ["unripe", "turning", "ripe"]


def test_coffee_is_ripe_when_red_or_dark_purple():
    detections = drupe.load("coffee").measure_ripeness(*draw_disks([GREEN, RED, (60, 25, 45)]))
    assert detections.ripeness.tolist() == ["unripe", "ripe", "ripe"]


def test_estimate_white_balance_removes_half_of_a_color_cast():
    image, boxes = draw_disks([GREEN, RED], background=(100, 120, 60))
    samples, cast = sample_boxes(ImagePyramid(image), boxes), np.array([1.21, 1, 0.81], np.float32)
    assert estimate_white_balance(samples) / estimate_white_balance(samples * cast) == pytest.approx(
        [1.1, 1, 0.9], abs=0.01
    )


@pytest.mark.parametrize("background", [(0, 0, 0), (255, 255, 255)])
def test_tomato_stages_survive_a_background_that_is_not_foliage(background):
    assert measure(["tomato"], *draw_disks([GREEN, RED], background)).ripeness.tolist() == ["unripe", "ripe"]


def test_measure_ripeness_uses_the_color_index_of_each_class():
    image, boxes = draw_disks([ORANGE] * 3)
    classes, class_ids = ["tomato", "mango", "litchi", "coffee"], [3, 0, 2]
    expected = [measure([classes[class_id]], image, boxes).color_index[0] for class_id in class_ids]
    assert len(set(expected)) == 3
    detections = measure(classes, image, Detections.from_arrays(boxes.xyxy, 1, class_ids))
    assert detections.color_index == pytest.approx(expected, abs=0.11)


@pytest.mark.parametrize("fruit", ["mango", "apple", "pear", "orange", "mixed"])
def test_measure_ripeness_gives_other_fruit_only_color(fruit):
    detections = drupe.load(fruit).measure_ripeness(*draw_disks([RED]))
    assert detections.serialize_colors() == {
        "color": ["#aa1928"],
        "color_index": [pytest.approx(84, abs=1)],
        "ripeness": [None],
    }


def test_ripeness_is_unchanged_by_a_leaf_a_highlight_or_blue_haze():
    image, boxes = draw_disks([RED, RED, RED, GREEN])
    image[:, :58] = (60, 130, 40)
    cv2.circle(image, (180, 60), 9, (255, 255, 255), -1)
    image[:, 240:] = 0.3 * image[:, 240:] + 0.7 * np.array([150, 180, 230])
    assert measure(["litchi"], image, boxes).ripeness.tolist() == ["ripe", "ripe", "ripe", "unripe"]


@pytest.mark.parametrize("fruit", ["litchi", "coffee", "tomato"])
def test_grayscale_image_has_no_stages(fruit):
    colors = measure([fruit], *draw_disks([(140, 140, 140)], background=(30, 30, 30))).serialize_colors()
    assert colors == {"color": ["#8c8c8c"], "color_index": [None], "ripeness": [None]}


@pytest.mark.parametrize("fruit", ["litchi", "coffee", "tomato"])
@pytest.mark.parametrize("xyxy", [[], [[0, 0, 0, 0]], [[-50, -50, 900, 900], [500, 500, 600, 600]]])
def test_measure_ripeness_accepts_empty_and_outside_boxes(fruit, xyxy):
    assert len(measure([fruit], draw_disks([RED])[0], Detections.from_arrays(xyxy)).ripeness) == len(xyxy)


@pytest.mark.parametrize(
    ("classes", "limits", "expected"),
    [
        (["Lychee", "leaf"], None, ["ripe", None]),
        (["unripe", "Turning"], None, ["unripe", "turning"]),
        (["ripe", "damaged"], None, [None, None]),
        (["strawberry", "apple"], "50,90", ["turning", None]),
    ],
)
def test_trained_model_gets_stages_from_class_names_or_limits(classes, limits, expected):
    image, boxes = draw_disks([RED, RED])
    assert measure(classes, image, Detections.from_arrays(boxes.xyxy, 1, [0, 1]), limits).ripeness.tolist() == expected


@pytest.mark.parametrize("limits", ["", "50", "80,50", "a,b", "nan,50", (10, 101), (1, 2, 3), 50])
def test_load_rejects_invalid_ripeness_limits(limits):
    with pytest.raises(UsageError, match="TURNING,RIPE"):
        drupe.load("litchi", ripeness_limits=limits)


def test_load_rejects_ripeness_limits_for_mango():
    with pytest.raises(UsageError, match="do not apply to mango"):
        drupe.load("mango", ripeness_limits=(40, 60))


def test_measure_ripeness_rejects_unknown_class_id():
    image, boxes = draw_disks([RED])
    with pytest.raises(UsageError, match="class_id"):
        drupe.load("litchi").measure_ripeness(image, Detections.from_arrays(boxes.xyxy, class_id=1))


def test_detector_copies_have_the_cache_key_of_load():
    detector = drupe.load("litchi")
    with_limits, with_region = detector.copy_with_ripeness_limits("40,90"), detector.copy_with_region("0,0,.5,1")
    assert with_limits.get_cache_key() == drupe.load("litchi", ripeness_limits=(40, 90)).get_cache_key()
    assert with_region.get_cache_key() == drupe.load("litchi", region=(0, 0, 0.5, 1)).get_cache_key()
    assert len({variant.get_cache_key() for variant in (detector, with_limits, with_region)}) == 3
    assert detector.region is None


def test_detect_measures_color_only_on_request_and_decodes_no_more(tmp_path, monkeypatch):
    path = save_image(tmp_path / "tree.jpg", cv2.resize(draw_disks([RED] * 8)[0], None, fx=4, fy=4))
    scales, decode = [], ImageFile.decode
    monkeypatch.setattr(ImageFile, "decode", lambda file, scale: scales.append(scale) or decode(file, scale))
    detector = drupe.load("litchi")
    assert detector.detect(path).color_rgb is None
    detection_scales = scales.copy()
    assert detector.detect(path, ripeness=True).ripeness.tolist() == ["ripe"] * 8
    assert scales == 2 * detection_scales


def test_detections_keep_colors_through_indexing_concatenation_and_pandas():
    detections = measure(["litchi"], *draw_disks([GREEN, (90, 90, 90), RED], background=(0, 0, 0)))
    assert detections[detections.ripeness == "ripe"].color_rgb.tolist() == [list(RED)]
    joined = Detections.concatenate([detections[2], Detections.from_arrays(), detections[:2]])
    assert joined.ripeness.tolist() == ["ripe", "unripe", None]
    assert Detections.concatenate([detections, Detections.from_arrays([0, 0, 1, 1])]).ripeness is None
    assert Detections.from_pandas(joined.to_pandas()).serialize_colors() == joined.serialize_colors()

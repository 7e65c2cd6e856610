import importlib
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from drupe import Detections


def import_recipe(name):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(Path(__file__).parents[2] / "recipes")
        # pytest may have registered tests/synthetic under the name of recipes/synthetic.py.
        monkeypatch.delitem(sys.modules, "synthetic", raising=False)
        return importlib.import_module(name)


prepare, pasting = import_recipe("prepare"), import_recipe("pasting")
RED_IMAGE = np.full((100, 100, 3), (220, 30, 30), np.uint8)


def create_ellipse_polygon(center_xy, radii_xy):
    return cv2.ellipse2Poly(center_xy, radii_xy, 0, 0, 360, 20).astype(float)


def test_enlarge_boxes_scales_about_the_center():
    assert prepare.enlarge_boxes(Detections.from_arrays([10, 20, 30, 60]), 1.5).xyxy.tolist() == [[5, 10, 35, 70]]


def test_estimate_aspect_correction_restores_litchi_shape_and_keeps_area():
    boxes = Detections.from_arrays([0, 0, 20, 30])
    ((width, height),) = boxes.scale_and_translate(prepare.estimate_aspect_correction(boxes)).size_wh
    assert height / width == pytest.approx(1.06)
    assert height * width == pytest.approx(600)


def test_extract_cutout_masks_the_polygon():
    cutout = prepare.extract_cutout(RED_IMAGE, create_ellipse_polygon((50, 50), (20, 20)))
    assert cutout.shape == (41, 41, 4)
    assert cutout[20, 20].tolist() == [220, 30, 30, 255]
    assert cutout[0, 0, 3] == 0


@pytest.mark.parametrize(
    ("center_xy", "radii_xy"),
    [((50, 50), (10, 10)), ((20, 50), (20, 20)), ((50, 50), (30, 16))],
    ids=["small", "truncated", "elongated"],
)
def test_extract_cutout_rejects_unsuitable_polygon(center_xy, radii_xy):
    assert prepare.extract_cutout(RED_IMAGE, create_ellipse_polygon(center_xy, radii_xy)) is None


def test_paste_cutout_clips_to_image_and_returns_full_area():
    image, instance_map = np.zeros((10, 10, 3), np.uint8), np.full((10, 10), -1)
    assert pasting.paste_cutout(image, instance_map, 7, np.full((4, 4, 4), 255.0), x=8, y=0) == 16
    assert (instance_map == 7).sum() == 8
    assert np.array_equal(image[..., 0] == 255, instance_map == 7)


def test_generate_scene_has_boxes_around_pasted_fruit():
    cutout = prepare.extract_cutout(RED_IMAGE, create_ellipse_polygon((50, 50), (20, 20)))
    background = np.full((400, 400, 3), (0, 100, 0), np.uint8), Detections.from_arrays()
    generator = pasting.CopyPasteGenerator([cutout], [[background]], 4, pasting.LITCHI_COLORS_RGB)
    image, background_boxes, pasted_boxes = generator.generate_scene(0)
    assert len(background_boxes) == 0
    assert len(pasted_boxes) > 0
    for x1, y1, x2, y2 in pasted_boxes.xyxy.astype(int):
        assert (image[y1:y2, x1:x2, 0] > 10).mean() > 0.2
    assert np.array_equal(generator.generate_scene(0)[0], image)

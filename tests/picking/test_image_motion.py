import cv2
import numpy as np
import pytest

from drupe import Detections
from drupe.picking.image_motion import ImageMotionEstimator
from drupe.synthetic.canopy import draw_canopy

SIZE_WH = 320, 240
CANOPY, CANOPY_BOXES = draw_canopy("litchi", 30, (480, 240), 22)


def estimate_shifts_xy(offsets_px, *, has_texture=True, box_count=30):
    """Pan over the canopy, and return the estimated displacement of the image center in each frame after the first."""
    estimator, center_xy, shifts_xy = ImageMotionEstimator(SIZE_WH), np.divide([SIZE_WH], 2), []
    for offset_px in offsets_px:
        color = CANOPY[:, offset_px : offset_px + SIZE_WH[0]] * np.uint8(has_texture)
        boxes = CANOPY_BOXES[:box_count].scale_and_translate(1, (-offset_px, 0)).clip_and_drop_truncated(SIZE_WH)
        motion, inverse_depth = estimator.update(color, boxes)
        assert inverse_depth.shape == (len(boxes),)
        shifts_xy.append((motion.transform_points(center_xy, np.ones(1)) - center_xy)[0])
    return np.array(shifts_xy[1:])


def test_image_motion_follows_an_accelerating_pan_from_the_boxes_alone():
    expected_xy = np.array([(-3, 0), (-6, 0), (-9, 0), (-12, 0)])
    # The centers of truncated boxes move at half speed, which biases the fit by a fraction of a pixel.
    assert estimate_shifts_xy([0, 3, 9, 18, 30], has_texture=False) == pytest.approx(expected_xy, abs=0.5)


@pytest.mark.parametrize("box_count", [0, 3, 30])
def test_image_motion_measures_an_abrupt_pan_by_optical_flow(box_count):
    expected_xy = np.array([(-2, 0), (-2, 0), (-24, 0), (-24, 0), (0, 0)])
    assert estimate_shifts_xy([0, 2, 4, 28, 52, 52], box_count=box_count) == pytest.approx(expected_xy, abs=3)


def test_image_motion_recovers_zoom_and_roll_from_the_boxes():
    estimator, color = ImageMotionEstimator(SIZE_WH), np.zeros((240, 320, 3), np.uint8)
    matrix, previous_xy = cv2.getRotationMatrix2D((200, 100), 0.3, 1.01), CANOPY_BOXES.center_xy
    expected_xy = cv2.transform(previous_xy[None], matrix)[0]
    for center_xy in previous_xy, expected_xy:
        motion, _ = estimator.update(color, Detections.from_arrays(np.hstack([center_xy - 11, center_xy + 11])))
    assert motion.transform_points(previous_xy, np.ones(30)) == pytest.approx(expected_xy, abs=0.05)
    assert motion.zoom == pytest.approx(np.log(1.01), abs=1e-4)


def test_image_motion_is_zero_in_the_first_frame():
    motion, _ = ImageMotionEstimator(SIZE_WH).update(CANOPY[:, :320].copy(), Detections.from_arrays())
    assert not motion.translation_xy.any()

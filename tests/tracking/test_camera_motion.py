import cv2
import numpy as np
import pytest
from support import create_texture

from drupe.tracking.camera_motion import CameraMotion, CameraMotionEstimator, DepthCues

SIZE_WH = (320, 240)
PROBE_POINTS_XY = np.array([[40.0, 30.0], [280.0, 30.0], [160.0, 120.0], [40.0, 210.0]])
TEXTURE = cv2.cvtColor(create_texture(0, (800, 600)), cv2.COLOR_RGB2GRAY)


def render_view(shift_xy=(0, 0), angle_degrees=0.0):
    """Return a crop of the texture whose content is rotated about the frame center, and then shifted."""
    transform = cv2.getRotationMatrix2D((400, 300), angle_degrees, 1)
    transform[:, 2] += np.subtract(shift_xy, (240, 180))
    return cv2.warpAffine(TEXTURE, transform, SIZE_WH)


def estimate_motions(estimator, images):
    return [estimator.update(image) for image in images]


def test_transform_points_scales_only_translation_by_inverse_depth():
    motion = CameraMotion(np.array([10.0, 0.0]), np.array([[1.0, 0, 1], [0, 1, 2]]))
    assert motion.transform_points(np.zeros((2, 2)), np.array([1, 0.5])).tolist() == [[11, 2], [6, 2]]


def test_estimator_reports_no_motion_for_identical_frames():
    for motion in estimate_motions(CameraMotionEstimator(SIZE_WH), [render_view()] * 3):
        assert motion.translation_xy == pytest.approx([0, 0], abs=0.01)
        assert motion.rotation == pytest.approx(np.eye(2, 3), abs=0.01)


@pytest.mark.parametrize("step_xy", [(-6, 0), (0, 4), (2.5, -1.5)])
@pytest.mark.parametrize("downscale", [1, 4])
def test_estimator_recovers_translation_in_frame_pixels(step_xy, downscale):
    estimator = CameraMotionEstimator((320 * downscale, 240 * downscale), 320)
    assert estimator.working_wh == SIZE_WH
    motions = estimate_motions(estimator, [render_view(np.multiply(step_xy, index)) for index in range(6)])
    for motion in motions[1:]:
        assert motion.translation_xy / downscale == pytest.approx(step_xy, abs=0.1)


@pytest.mark.parametrize("angle_degrees", [-1.5, 0.5])
def test_estimator_recovers_rotation(angle_degrees):
    _, motion = estimate_motions(CameraMotionEstimator(SIZE_WH), [render_view(), render_view((0, 0), angle_degrees)])
    expected = cv2.getRotationMatrix2D((160, 120), angle_degrees, 1)
    expected_xy = PROBE_POINTS_XY @ expected[:, :2].T + expected[:, 2]
    assert motion.transform_points(PROBE_POINTS_XY, np.ones(4)) == pytest.approx(expected_xy, abs=0.2)
    assert motion.translation_xy == pytest.approx([0, 0], abs=0.1)


def test_estimator_separates_two_depth_layers_by_parallax():
    estimator = CameraMotionEstimator(SIZE_WH)
    for index in range(20):
        motion = estimator.update(np.vstack([render_view((-3 * index, 0))[:120], render_view((-6 * index, 0))[120:]]))
    points_xy = np.array([[160.0, 50.0], [160.0, 190.0]])
    far, near = inverse_depth = estimator.get_depth_cues().interpolate_inverse_depth(points_xy)
    assert near == pytest.approx(1, abs=0.1)
    assert far / near == pytest.approx(0.5, abs=0.1)
    assert (motion.transform_points(points_xy, inverse_depth) - points_xy)[:, 0] == pytest.approx([-3, -6], abs=0.2)


def test_estimator_bridges_a_covered_frame():
    images = [render_view((-shift_x, 0)) for shift_x in (0, 5, 10, 15, 26)]
    images[3][:] = 0
    motions = estimate_motions(CameraMotionEstimator(SIZE_WH, max_lost_frames=1), images)
    assert [motion.status.name for motion in motions[2:]] == ["TRACKED", "LOST", "TRACKED"]
    assert sum(motion.translation_xy for motion in motions) == pytest.approx([-26, 0], abs=0.3)


def test_estimator_reports_no_motion_without_texture():
    *_, motion = estimate_motions(CameraMotionEstimator(SIZE_WH), [np.zeros((240, 320), np.uint8)] * 3)
    assert motion.translation_xy.tolist() == [0, 0]


def test_depth_cues_default_to_one_with_too_few_corners():
    cues = DepthCues(np.zeros((3, 2)), np.full(3, 0.4))
    assert cues.interpolate_inverse_depth(PROBE_POINTS_XY).tolist() == [1, 1, 1, 1]

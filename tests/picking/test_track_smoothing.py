import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from picking.scenes import create_spheres

from drupe.picking.track_smoothing import TrackSmoother

POSITIONS_M = np.array([[0, 0, 1], [0.2, 0, 1], [0, 0.2, 1], [0.2, 0.2, 1]])


def smooth_frame(smoother, positions_m, diameters_mm=80, pose=None):
    """Measurement i is on track i + 1. Returns the smoothed spheres and their IDs."""
    spheres, indices = create_spheres(positions_m, diameters_mm), np.arange(len(positions_m))
    return spheres, smoother.smooth_measurements(spheres, indices, indices + 1, pose).tolist()


@given(offsets_m=st.lists(st.floats(-0.05, 0.05), min_size=2, max_size=6))
def test_smoothed_position_lags_its_measurement_by_at_most_4_6_mm(offsets_m):
    smoother = TrackSmoother()
    for offset_m in offsets_m:
        spheres, _ = smooth_frame(smoother, [(offset_m, 0, 1)])
        assert abs(spheres.position_m[0, 0] - offset_m) <= 0.0046


def test_size_is_an_exponential_moving_average():
    smoother = TrackSmoother()
    sizes_mm = [smooth_frame(smoother, [(0, 0, 1)], diameter_mm)[0].size_mm[0, 0] for diameter_mm in (80, 90, 90)]
    assert sizes_mm == pytest.approx([80, 82, 83.6])


@pytest.mark.parametrize("has_pose", [False, True])
def test_camera_motion_causes_no_lag_and_no_outliers(has_pose):
    smoother = TrackSmoother()
    for camera_z_m in (0, 0.01, 0.2):
        pose = np.eye(4)
        pose[2, 3] = camera_z_m
        spheres, _ = smooth_frame(smoother, POSITIONS_M - pose[:3, 3], pose=pose if has_pose else None)
        assert spheres.position_m == pytest.approx(POSITIONS_M - pose[:3, 3])
        assert spheres.is_localized.all()


def test_single_distance_jump_is_unsteady_and_keeps_the_id():
    smoother = TrackSmoother()
    smooth_frame(smoother, POSITIONS_M)
    spheres, _ = smooth_frame(smoother, POSITIONS_M * [[1.2], [1], [1], [1]])
    assert spheres.skip_reason.tolist() == ["unsteady", "", "", ""]
    spheres, fruit_ids = smooth_frame(smoother, POSITIONS_M)
    assert spheres.position_m == pytest.approx(POSITIONS_M)
    assert fruit_ids == [1, 2, 3, 4]


def test_track_is_removed_after_90_missed_frames():
    smoother = TrackSmoother()
    smooth_frame(smoother, POSITIONS_M[:2])
    for _ in range(90):
        smooth_frame(smoother, POSITIONS_M[:1])
        assert smoother.remove_stale_tracks().tolist() == []
    smooth_frame(smoother, POSITIONS_M[:1])
    assert smoother.remove_stale_tracks().tolist() == [2]

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drupe import Detections
from drupe.synthetic.row_video import simulate_camera_path
from drupe.tracking.camera_motion import CameraMotion
from drupe.tracking.config import TrackerConfig
from drupe.tracking.kalman_tracker import KalmanTracker
from drupe.tracking.reidentification import Reidentifier
from drupe.tracking.track_filters import classify_near_row, select_confirmed_tracks

SIZE_WH = (640, 480)


def track_frame(tracker, centers_xy=(), shift_x=0.0, confidence=0.8, class_id=0, seconds=0.0):
    """Predict a horizontal image motion of `shift_x`, update with boxes of 12 px, and return their track ids."""
    centers_xy = np.reshape(centers_xy, (-1, 2))
    detections = Detections.from_arrays(np.hstack([centers_xy - 6, centers_xy + 6]), confidence, class_id)
    tracker.predict(CameraMotion(np.array([shift_x, 0.0]), np.eye(2, 3)))
    return tracker.update(detections, np.ones(len(detections)), seconds).tolist()


def count_two_rows(camera_path, seed, occluded_frames=0, false_positives=0, odometry_scale=1.0):
    """Track noisy boxes of 120 near and 60 far fruit, and return the count of each row.

    The tracker is given the camera's backward steps multiplied by `odometry_scale`.
    """
    rng = np.random.default_rng(seed)
    inverse_depth = np.concatenate([rng.uniform(0.85, 1.15, 120), rng.uniform(0.4, 0.5, 60)])
    initial_x = 320 + inverse_depth * rng.uniform(0, camera_path.max(), 180)
    initial_xy = np.column_stack([initial_x, rng.uniform(10, 470, 180)])
    occlusion_start = rng.integers(len(camera_path), size=180)
    tracker, reidentifier = KalmanTracker(SIZE_WH), Reidentifier(SIZE_WH)
    for index, step in enumerate(np.diff(camera_path, prepend=0)):
        centers_xy = initial_xy - np.outer(inverse_depth * camera_path[index], (1, 0)) + rng.normal(0, 0.7, (180, 2))
        is_occluded = (index >= occlusion_start) & (index < occlusion_start + occluded_frames)
        is_visible = (np.abs(centers_xy[:, 0] - 320) < 320) & ~is_occluded
        centers_xy = np.vstack([centers_xy[is_visible], rng.random((false_positives, 2)) * SIZE_WH])
        track_frame(tracker, centers_xy, -step * (odometry_scale if step < 0 else 1))
        reidentifier.add_keyframe(tracker.tracks[tracker.is_visible()], tracker.camera_position_xy)
    tracks, _ = reidentifier.merge_tracks(tracker.get_all_tracks())
    is_near = classify_near_row(select_confirmed_tracks(tracks, 0.5, len(camera_path)))
    return is_near.sum(), (~is_near).sum()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("noise", [{}, {"occluded_frames": 10}, {"false_positives": 2}])
def test_tracker_counts_small_fast_fruit(seed, noise):
    assert count_two_rows(simulate_camera_path(150, 20), seed, **noise) == pytest.approx((120, 60), abs=2)


def test_tracker_reidentifies_fruit_when_the_camera_reverses():
    camera_path = np.concatenate([np.arange(0, 2000, 20), np.arange(2000, 900, -20), np.arange(900, 3000, 20)])
    assert count_two_rows(camera_path.astype(float), 0) == pytest.approx((120, 60), abs=2)


@pytest.mark.parametrize("odometry_scale", [0.9, 1.1])
def test_reidentifier_merges_a_long_walk_back_despite_drift(odometry_scale):
    camera_path = np.concatenate([np.arange(0, 6400, 40), np.arange(6400, 0, -40)]).astype(float)
    assert count_two_rows(camera_path, 0, odometry_scale=odometry_scale) == pytest.approx((120, 60), abs=2)


@given(st.permutations(range(6)), st.floats(-40, 40))
def test_tracker_ids_do_not_depend_on_detection_order(order, shift_x):
    tracker, centers_xy = KalmanTracker(SIZE_WH), np.array([[100 + 60 * index, 50 * index + 50] for index in range(6)])
    track_ids = track_frame(tracker, centers_xy)
    assert track_frame(tracker, centers_xy[order] + (shift_x, 0), shift_x) == [track_ids[index] for index in order]


def test_tracker_starts_a_track_outside_the_gate():
    tracker = KalmanTracker(SIZE_WH)
    assert track_frame(tracker, [100, 100]) == [1]
    assert track_frame(tracker, [[130, 100], [103, 100]]) == [2, 1]


def test_tracker_estimates_inverse_depth_from_parallax():
    tracker = KalmanTracker(SIZE_WH)
    for index in range(20):
        track_frame(tracker, [500 - 5 * index, 100], shift_x=-10 if index else 0, seconds=index)
    [track] = tracker.tracks
    assert track["state"] == pytest.approx([405, 100, 0.5], abs=0.3)
    assert track["state"][2] == pytest.approx(0.5, abs=0.02)
    assert track["parallax_numerator"] / track["parallax_denominator"] == pytest.approx(0.5)
    assert track["best_seconds"] == 19


def test_tracker_recovers_from_an_error_in_camera_translation():
    tracker, centers_xy = KalmanTracker(SIZE_WH), np.array([[400.0, 50 * index + 50] for index in range(6)])
    for index in range(10):
        track_ids = track_frame(tracker, centers_xy - (20 * index, 0), -20)
    assert track_frame(tracker, centers_xy - (200, 0), shift_x=-40) == track_ids


@pytest.mark.parametrize(("max_deviation", "expected_id"), [(np.inf, 1), (0.05, 2)])
def test_missed_false_track_takes_an_entering_fruit_only_at_a_plausible_depth(max_deviation, expected_id):
    tracker = KalmanTracker(SIZE_WH)
    tracker.update(Detections.from_arrays([[620, 94, 632, 106]], 0.2), np.ones(1), 0, max_deviation)
    track_frame(tracker, shift_x=-30)
    assert track_frame(tracker, [620, 100], shift_x=-30) == [expected_id]


def test_tracker_keeps_its_gates_when_detections_flicker():
    tracker, centers_xy = KalmanTracker(SIZE_WH), np.array([[400.0, 50 * index + 50] for index in range(6)])
    for index in range(10):
        track_frame(tracker, centers_xy - (20 * index, 0), -20)
    other_centers_xy = [[205, 50], [600, 100], [600, 200], [600, 300]]
    assert track_frame(tracker, other_centers_xy, shift_x=-40) == [7, 8, 9, 10]
    assert tracker.tracks["covariance"][:6, 2, 2].max() < 0.1**2


@pytest.mark.parametrize(("inverse_depth", "expected_ids"), [(1, [1]), (0.7, [1, 2])])
def test_remove_duplicate_tracks_keeps_fruit_at_another_depth(inverse_depth, expected_ids):
    tracker = KalmanTracker(SIZE_WH)
    track_frame(tracker, [100, 100])
    detections = Detections.from_arrays([[94, 94, 106, 106], [96, 94, 108, 106]])
    tracker.update(detections, np.array([1, inverse_depth]), 0)
    tracker.remove_duplicate_tracks()
    assert tracker.tracks["id"].tolist() == expected_ids


@pytest.mark.parametrize(("hit_pattern", "expected_count"), [("1111", 1), ("11000000011", 1), ("1010101", 0)])
def test_confirmation_rejects_a_weak_track_that_flickers(hit_pattern, expected_count):
    tracker = KalmanTracker(SIZE_WH, TrackerConfig(min_hits=2))
    for is_hit in map(int, hit_pattern):
        track_frame(tracker, [[100, 100]] * is_hit, confidence=0.4)
    assert len(select_confirmed_tracks(tracker.get_all_tracks(), 0.3, len(hit_pattern))) == expected_count


def test_tracker_votes_on_class_by_confidence():
    tracker = KalmanTracker(SIZE_WH)
    for class_id, confidence in [(1, 0.4), (2, 0.9), (1, 0.4)]:
        track_frame(tracker, [100, 100], confidence=confidence, class_id=class_id)
    assert tracker.tracks["class_id"].tolist() == [2]


@pytest.mark.parametrize(("hit_count", "miss_count", "expected_count"), [(2, 2, 1), (2, 3, 0), (3, 20, 1)])
def test_tracker_deletes_only_unconfirmed_tracks_after_misses(hit_count, miss_count, expected_count):
    tracker = KalmanTracker(SIZE_WH, TrackerConfig(max_missed_keyframes=2))
    for centers_xy in [[100, 100]] * hit_count + [[]] * miss_count:
        track_frame(tracker, centers_xy)
    assert len(tracker.get_all_tracks()) == expected_count


def test_tracker_retires_tracks_far_offscreen():
    tracker = KalmanTracker(SIZE_WH, TrackerConfig(max_offscreen_distance=3))
    track_frame(tracker, [100, 100])
    track_frame(tracker, shift_x=-3 * 640)
    assert len(tracker.tracks) == 1
    track_frame(tracker, shift_x=-200)
    assert len(tracker.tracks) == 0
    assert tracker.get_all_tracks()["id"].tolist() == [1]


def test_remove_tracks_also_deletes_retired_tracks():
    tracker = KalmanTracker(SIZE_WH)
    track_frame(tracker, [100, 100])
    track_frame(tracker, [[100, 100], [300, 300]], shift_x=-4 * 640)
    tracker.remove_tracks(np.array([2]))
    assert tracker.get_all_tracks()["id"].tolist() == [3]

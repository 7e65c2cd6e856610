import numpy as np
import pytest

from drupe.tracking.kalman_tracker import TRACK_DTYPE
from drupe.tracking.track_filters import classify_near_row, select_confirmed_tracks


def create_tracks(inverse_depth, size_px=20, hit_count=10, baseline_px=100, confidence=0.8):
    tracks = np.zeros(len(inverse_depth), TRACK_DTYPE)
    tracks["id"] = np.arange(len(tracks))
    tracks["hit_count"] = hit_count
    tracks["confidence_sum"] = np.multiply(confidence, hit_count)
    tracks["best_size_px"] = size_px
    tracks["parallax_denominator"] = baseline_px**2
    tracks["parallax_numerator"] = np.multiply(inverse_depth, baseline_px**2)
    return tracks


NEAR_ROW = create_tracks(np.linspace(0.9, 1.1, 30))
FAR_ROW = create_tracks(np.linspace(0.4, 0.5, 20), size_px=10)


@pytest.mark.parametrize(("keyframe_count", "expected_ids"), [(50, [1]), (2, [0, 1])])
def test_confirmation_needs_hits_and_mean_confidence(keyframe_count, expected_ids):
    tracks = create_tracks([1, 1, 1], hit_count=[2, 3, 30], confidence=[0.9, 0.5, 0.49])
    assert select_confirmed_tracks(tracks, 0.5, keyframe_count)["id"].tolist() == expected_ids


def test_classify_near_row_separates_two_modes():
    assert classify_near_row(np.concatenate([NEAR_ROW, FAR_ROW])).tolist() == [True] * 30 + [False] * 20


@pytest.mark.parametrize(
    "inverse_depth",
    [[], np.geomspace(0.4, 1.2, 100), [0.75] * 20 + [1] * 20, [0.5] * 40 + [1.5] * 2],
    ids=["no tracks", "one wide mode", "two close modes", "too few in front"],
)
def test_classify_near_row_keeps_all_without_a_clear_far_row(inverse_depth):
    assert classify_near_row(create_tracks(inverse_depth)).tolist() == [True] * len(inverse_depth)


def test_classify_near_row_ignores_parallax_over_a_short_baseline():
    assert classify_near_row(np.concatenate([create_tracks([0.4], baseline_px=10), NEAR_ROW, FAR_ROW]))[0]


def test_classify_near_row_classifies_short_tracks_by_size():
    tracks = create_tracks([1, 1, 1, 0.45, 0.45], size_px=[10, 10, 20, 20, 20], hit_count=[4, 5, 4, 4, 5])
    is_near = classify_near_row(np.concatenate([tracks, NEAR_ROW, FAR_ROW]))
    assert is_near[:5].tolist() == [False, True, True, True, False]


def test_classify_near_row_takes_no_far_row_from_a_few_stray_tracks():
    stray_tracks = create_tracks([0.3, 0.3], size_px=[9, 18])
    small_near_track = create_tracks([1], size_px=12, hit_count=3)
    is_near = classify_near_row(np.concatenate([stray_tracks, small_near_track, NEAR_ROW]))
    assert is_near.tolist() == [False] + [True] * 32


def test_soft_threshold_steadies_the_count_under_noise():
    rng, base_confidence = np.random.default_rng(0), np.linspace(0.15, 0.85, 100)
    trials = [create_tracks(np.ones(100), confidence=base_confidence + rng.normal(0, 0.03, 100)) for _ in range(200)]
    hard_counts, soft_counts = (
        [len(select_confirmed_tracks(tracks, 0.5, 50, is_threshold_soft=is_soft)) for tracks in trials]
        for is_soft in (False, True)
    )
    assert np.mean(soft_counts) == pytest.approx(50, abs=0.5)
    assert np.std(soft_counts) < 0.6 * np.std(hard_counts)


def test_soft_threshold_returns_the_most_confident_tracks():
    tracks = create_tracks(np.ones(6), confidence=[0.49, 1, 0.3, 0.495, 0.51, 0.505])
    assert select_confirmed_tracks(tracks, 0.5, 50, is_threshold_soft=True)["id"].tolist() == [1, 4, 5]

import numpy as np
import pytest
from picking.scenes import SMALL_INTRINSICS, create_frame, create_litchi_scene

import drupe
from drupe.picking.measurement import alignment
from drupe.picking.measurement.alignment import AlignmentMonitor, classify_alignment


def count_checks(monkeypatch, result, inlier_fractions):
    calls, monitor = [], AlignmentMonitor()
    monkeypatch.setattr(alignment, "classify_alignment", lambda *arguments: calls.append(arguments) or result)
    assert {monitor.classify_frame(None, None, 40, fraction) for fraction in inlier_fractions} == {result}
    return len(calls)


@pytest.mark.parametrize(
    ("result", "inlier_fractions", "expected_count"),
    [
        ("aligned", [0.9] * 17, 3),
        ("aligned", [0.9, 0.8], 2),
        ("aligned", [0.6, 0.9, 0.88, 0.86], 2),
        ("unconfirmed", [0.9] * 5, 5),
        ("shifted", [0.9] * 5, 5),
    ],
)
def test_alignment_monitor_skips_checks_only_while_aligned_fits_hold(
    monkeypatch, result, inlier_fractions, expected_count
):
    assert count_checks(monkeypatch, result, inlier_fractions) == expected_count


def test_follower_rejects_one_shifted_frame_between_checks(stub_detector):
    view, follower = create_litchi_scene()[1], drupe.Follower(drupe.Locator(stub_detector))
    shifted_frame = drupe.Frame(view.color, np.roll(view.depth_mm, 12, 1), SMALL_INTRINSICS)
    results = [follower(frame) for frame in (create_frame(view), create_frame(view), shifted_frame, create_frame(view))]
    assert [bool(result.targets) for result in results] == [True, True, False, True]


@pytest.mark.parametrize(
    ("peak_score", "peak_shift_px", "expected"), [(7, 30, "shifted"), (7, 90, "unconfirmed"), (10, 90, "shifted")]
)
def test_classify_alignment_requires_a_higher_peak_for_a_large_shift(monkeypatch, peak_score, peak_shift_px, expected):
    monkeypatch.setattr(alignment, "_correlate_edges", lambda *_: alignment._Correlation(1, peak_score, peak_shift_px))
    assert classify_alignment(np.zeros((200, 200, 3), np.uint8), np.zeros((200, 200), np.uint16), 60) == expected

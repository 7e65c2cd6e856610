import threading

import numpy as np
import pytest

import drupe
from drupe.detection.prefetch import PassPrefetcher
from drupe.synthetic.rgbd_scene import RgbdScene

BALANCED, OTHER, UNBALANCED = (0.25, 0.5, 0.625), (0.25, 0.5, 0.7), (0.25, 0.5, 1.0)


def run_search(prefetcher, scales, size_wh=(640, 480)):
    """Return whether each scale's result came from another thread."""

    def search(run_pass):
        return [run_pass(scale, False) for scale in scales]

    results = prefetcher.run_search(search, lambda scale, mirrored: (scale, threading.current_thread()), size_wh)
    assert tuple(scale for scale, _ in results) == scales
    return [thread is not threading.current_thread() for _, thread in results]


@pytest.mark.parametrize(
    ("schedules", "expects_prefetch"),
    [
        ([BALANCED] * 3, True),
        ([BALANCED] * 2, False),
        ([BALANCED, BALANCED, OTHER], False),
        ([OTHER, BALANCED, BALANCED], False),
        ([UNBALANCED] * 3, False),
    ],
)
def test_pass_prefetcher_starts_only_a_repeated_and_balanced_last_pass(schedules, expects_prefetch):
    prefetcher = PassPrefetcher()
    results = [run_search(prefetcher, scales) for scales in schedules]
    assert results[-1] == [False, False, expects_prefetch]


def test_pass_prefetcher_forgets_the_schedules_of_another_image_size():
    prefetcher = PassPrefetcher()
    for _ in range(2):
        run_search(prefetcher, BALANCED)
    assert not any(run_search(prefetcher, BALANCED, (4000, 3000)))


@pytest.mark.parametrize(("threads", "expects_prefetch"), [(1, False), (2, True)])
def test_copy_with_prefetch_gives_the_same_boxes(monkeypatch, threads, expects_prefetch):
    monkeypatch.setattr("cv2.setNumThreads", lambda count: None)
    detector, image = drupe.load("litchi", threads=threads), RgbdScene("litchi", 12, 0.6, 0).render().color
    expected, prefetched = detector.detect(image), []
    submit = drupe.detection.prefetch.run_in_background
    monkeypatch.setattr(
        "drupe.detection.prefetch.run_in_background", lambda *call: prefetched.append(call) or submit(*call)
    )
    for _ in range(4):
        np.testing.assert_array_equal(detector.copy_with_prefetch().detect(image).xyxy, expected.xyxy)
    assert len(expected)
    assert len(prefetched) == 2 * expects_prefetch

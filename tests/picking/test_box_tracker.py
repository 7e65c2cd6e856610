import numpy as np
import pytest

from drupe import Detections
from drupe.picking.box_tracker import BoxTracker

COLOR = np.zeros((240, 320, 3), np.uint8)
CENTERS_XY = np.array([(40, 50), (110, 90), (180, 40), (250, 120), (70, 170), (160, 190), (270, 200)], float)


def update_tracker(tracker, centers_xy):
    return tracker.update(COLOR, Detections.from_arrays(np.hstack([centers_xy - 15, centers_xy + 15]))).tolist()


@pytest.mark.parametrize(("shift_px", "zoom"), [(0, 1), (2, 1), (0, 1.01)])
def test_box_tracker_keeps_ids_of_shuffled_and_intermittent_detections(shift_px, zoom):
    rng, tracker = np.random.default_rng(0), BoxTracker((320, 240))
    expected = np.array(update_tracker(tracker, CENTERS_XY))
    for step in range(1, 20):
        indices = rng.permutation(len(CENTERS_XY))[: 6 if step % 5 == 0 else 7]
        centers_xy = (CENTERS_XY - (160, 120)) * zoom**step + (160 + shift_px * step, 120)
        assert update_tracker(tracker, centers_xy[indices]) == expected[indices].tolist()
    assert tracker.kalman_tracker.tracks["hit_count"].max() < 10


@pytest.mark.parametrize("new_center_xy", [(290, 30), (42, 50)], ids=["isolated", "overlapping"])
def test_box_tracker_gives_a_new_detection_its_own_id_between_corrections(new_center_xy):
    tracker = BoxTracker((320, 240))
    expected = [update_tracker(tracker, CENTERS_XY) for _ in range(4)][-1]
    *known_ids, new_id = update_tracker(tracker, np.vstack([CENTERS_XY, new_center_xy]))
    assert known_ids == expected
    assert new_id not in expected

from types import SimpleNamespace

import numpy as np
import pytest
from support import create_texture

from drupe.tracking.config import TrackerConfig
from drupe.tracking.motion_sampling import estimate_motion

SCENE = np.ascontiguousarray(create_texture(1, (1000, 160))[..., 0])
FRAME_COUNT = 31


def create_frame(left_px, seconds):
    return SimpleNamespace(
        seconds=seconds, size_wh=(240, 160), to_array=lambda *_: SCENE[:, left_px : left_px + 240].copy()
    )


@pytest.mark.parametrize(
    ("step_px", "frame_rate_hz", "expected_stride"),
    [(4, 30, 2), (1, 30, 3), (1, 60, 4), (0, 240, 4), (12, 30, 1), (1, 10, 1)],
)
def test_estimate_motion_skips_frames_only_while_steps_are_small(step_px, frame_rate_hz, expected_stride):
    frames = [create_frame(index * step_px, index / frame_rate_hz) for index in range(FRAME_COUNT)]
    results = list(estimate_motion(frames, TrackerConfig()))
    assert [result.frame for result in results] == frames
    measured_indices = [index for index, result in enumerate(results) if result.depth_cues]
    assert measured_indices == [0, 1, 2, *range(3, FRAME_COUNT - 3, expected_stride), 28, 29, 30]
    points_xy = [result.motion.transform_points(np.array([[120, 80]]), np.ones(1))[0] for result in results[1:]]
    np.testing.assert_allclose(points_xy, [[120 - step_px, 80]] * (FRAME_COUNT - 1), atol=0.3)

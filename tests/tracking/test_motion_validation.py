import cv2
import numpy as np
import pytest

import drupe
from drupe.media.video import write_video
from drupe.synthetic.canopy import draw_canopy
from drupe.synthetic.row_video import SyntheticRow, simulate_camera_path

FRUIT_COUNT = 40
WIDTH, HEIGHT = 240, 160
ROW = draw_canopy("litchi", FRUIT_COUNT, (960, HEIGHT), 16, seed=1)[0]
TREE = draw_canopy("litchi", 20, (WIDTH, WIDTH), 16, seed=2)[0]

pytestmark = pytest.mark.usefixtures("stub_runtime")


def render_walk(step_px=20, scene=ROW):
    scene = np.pad(scene, ((0, 0), (60, 60), (0, 0)))  # so that fruit at either end is in enough keyframes
    return [scene[:, x : x + WIDTH].copy() for x in range(0, scene.shape[1] - WIDTH + 1, step_px)]


def render_tree(scales=1, roll_degrees=0):
    center = (WIDTH / 2, WIDTH / 2)
    return [
        cv2.warpAffine(TREE, cv2.getRotationMatrix2D(center, angle, scale), (WIDTH, WIDTH))
        for scale, angle in np.broadcast(scales, roll_degrees)
    ]


def render_turn(degrees):
    """Pan on the spot, in the center of a cylinder that is lined with `ROW`."""
    focal_px = ROW.shape[1] / (2 * np.pi)
    x, y = np.meshgrid(np.arange(WIDTH) - WIDTH / 2, np.arange(HEIGHT) - HEIGHT / 2)
    map_xy = np.dstack([np.arctan(x / focal_px) * focal_px, HEIGHT / 2 + y * focal_px / np.hypot(x, focal_px)])
    return [
        cv2.remap(
            ROW, np.float32(map_xy + np.array([yaw * focal_px, 0])), None, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP
        )
        for yaw in np.radians(np.arange(0, degrees, 5))
    ]


def render_oblique_walk(yaw_degrees):
    row = SyntheticRow(simulate_camera_path(30, 8), (WIDTH, HEIGHT), 16, 20, 2)
    return [image for _, image in row.render_oblique_frames(yaw_degrees)]


def count_images(tmp_path, images):
    write_video(tmp_path / "row.mp4", ((index / 30, image) for index, image in enumerate(images)), crf=18)
    return drupe.count_video(drupe.load("litchi"), tmp_path / "row.mp4")


WALK = render_walk()
OTHER_WALK = render_walk(scene=ROW[::-1])
REJECTED_VIDEOS = {
    "approach": (lambda: render_tree(np.geomspace(1, 2.2, 20)), "moves towards or away"),
    "retreat": (lambda: render_tree(np.geomspace(2.2, 1, 20)), "moves towards or away"),
    "facing along the row": (lambda: render_oblique_walk(80), "faces along the row"),
    "steps of a third of a frame": (lambda: render_walk(WIDTH // 3), "too far from one frame to the next"),
    "unrelated frames": (lambda: render_walk(WIDTH), "too far from one frame to the next"),
    "cut": (lambda: WALK[:30] + WALK[5:], "has a cut"),
    "roll": (lambda: render_tree(roll_degrees=np.linspace(0, 90, 20)), "rotates on the spot"),
    "full turn": (lambda: render_turn(400), "rotates on the spot"),
}
ACCEPTED_VIDEOS = {
    "pause": lambda: WALK[:20] + [WALK[20]] * 40 + WALK[20:],
    "vertical travel": lambda: [image.transpose(1, 0, 2).copy() for image in WALK],
    "dropped frames": lambda: WALK[:20] + WALK[22:],
    "covered lens": lambda: WALK[:20] + [np.zeros_like(WALK[0])] * 3 + WALK[23:],
    "swing at the end": lambda: WALK + OTHER_WALK[::8],
    "long walk back": lambda: WALK + WALK[::-1],
}


@pytest.mark.parametrize(("render_images", "cause"), REJECTED_VIDEOS.values(), ids=REJECTED_VIDEOS)
def test_count_video_rejects_unsuitable_motion(tmp_path, render_images, cause):
    with pytest.raises(drupe.DrupeError, match=rf"row\.mp4: cannot be counted: .*{cause}.*Film in one take"):
        count_images(tmp_path, render_images())


@pytest.mark.parametrize("render_images", ACCEPTED_VIDEOS.values(), ids=ACCEPTED_VIDEOS)
def test_count_video_accepts_ordinary_motion(tmp_path, render_images):
    assert len(count_images(tmp_path, render_images())) == pytest.approx(FRUIT_COUNT, abs=1)


def test_count_video_accepts_a_short_approach(tmp_path):
    assert len(count_images(tmp_path, render_tree(np.geomspace(1, 1.3, 20)))) == 20


@pytest.mark.parametrize("yaw_degrees", [-15, 15])
def test_count_video_accepts_a_slightly_oblique_view(tmp_path, yaw_degrees):
    assert len(count_images(tmp_path, render_oblique_walk(yaw_degrees))) > 0


def test_count_video_rejects_a_walk_back_with_unrecognized_fruit(tmp_path, monkeypatch):
    monkeypatch.setattr("drupe.tracking.reidentification._MIN_MATCH_COUNT", 1000)
    with pytest.raises(drupe.DrupeError, match="returns along the row"):
        count_images(tmp_path, WALK + WALK[::-1])

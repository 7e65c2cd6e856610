import numpy as np
import pytest
from picking.scenes import LITCHI_COUNT, LITCHI_DISTANCE_M, SMALL_CAMERA, create_frame

import drupe
from drupe.picking.fruit_map import FruitMap
from drupe.synthetic.rgbd_scene import RgbdScene


@pytest.mark.parametrize("seed", range(5))
def test_map_matches_touching_fruit_despite_pose_noise(seed):
    rng, fruit_map = np.random.default_rng(seed), FruitMap()
    positions_m = 0.033 * np.indices((5, 4, 2)).reshape(3, -1).T + 500_000  # a packed bunch, in UTM coordinates
    fruit_ids, match_rates = np.arange(1, 41), []
    fruit_map.update(fruit_ids, positions_m + rng.normal(0, 0.005, 3))
    for _ in range(40):
        indices = rng.permutation(40)[:20]
        measured_m = positions_m[indices] + rng.normal(0, 0.005, 3) + rng.normal(0, 0.002, (20, 3))
        match_rates.append(np.mean(fruit_map.associate(measured_m, np.full(20, 0.02)) == fruit_ids[indices]))
    assert np.mean(match_rates) >= 0.95


def test_map_removes_the_least_recently_seen_fruit_at_its_limit():
    fruit_map = FruitMap(max_size=10)
    for fruit_id in range(2, 100):
        fruit_map.update(np.array([fruit_id, 1]), np.array([[fruit_id, 0.0, 0], [1, 0, 0]]))
    assert list(fruit_map.get_positions_m()) == [1, *range(91, 100)]


@pytest.mark.parametrize("seed", [1, 2])
def test_follower_keeps_ids_and_marks_while_the_camera_points_elsewhere(stub_detector, seed):
    rng, follower = np.random.default_rng(seed), drupe.Follower(drupe.Locator(stub_detector, cut_points=False))
    scene = RgbdScene("litchi", LITCHI_COUNT, LITCHI_DISTANCE_M, seed, 0, SMALL_CAMERA)
    view = scene.render()

    def track_view(camera_m, view=view):
        pose = np.column_stack([np.eye(3), camera_m + rng.normal(0, 0.005, 3)])
        result = follower(create_frame(view, transform=pose))
        return {
            np.linalg.norm(view.center_m - target.position_m, axis=1).argmin(): target.id for target in result.targets
        }

    ids_before = track_view((0, 0, 0))
    picked_index, *_, locked_index = ids_before
    picked_id = ids_before.pop(picked_index)
    follower.mark_picked(picked_id)
    follower.lock_target(ids_before[locked_index])
    ids_elsewhere = track_view((2, 0, 0))  # the same image from elsewhere is other fruit
    assert not {picked_id, *ids_before.values()} & set(ids_elsewhere.values())
    blank = drupe.Frame(np.zeros_like(view.color), transform=np.eye(4))
    for _ in range(92):  # until all 2-D tracks are removed
        follower(blank)
    assert follower.get_locked_position_m() == pytest.approx(scene.center_m[locked_index], abs=0.02)

    ids_after = track_view((0.01, 0, -0.04), scene.render((0.01, 0, -0.04)))
    assert ids_after == ids_before
    assert next(iter(ids_after)) == locked_index
    assert [fruit.id for fruit in follower.get_map() if fruit.mark == "picked"] == [picked_id]

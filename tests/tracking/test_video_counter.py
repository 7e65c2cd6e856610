import numpy as np
import pytest
from support import DATA_DIRECTORY, requires_data

import drupe
from drupe.media.image import ImageFile
from drupe.media.video import write_video
from drupe.synthetic.canopy import draw_canopy
from drupe.synthetic.row_video import SyntheticRow, render_pan, simulate_camera_path
from drupe.synthetic.sprites import FRUIT_STYLES, paint_fruit
from drupe.tracking.config import TrackerConfig
from drupe.tracking.results import PredictedTracks


def save_video(path, images, **options):
    write_video(path, ((index / 30, image) for index, image in enumerate(images)), **options)
    return path


@pytest.mark.parametrize(("frame_count", "step_back"), [(150, True), (800, False)])
def test_count_video_excludes_the_far_row(tmp_path, litchi_detector, frame_count, step_back):
    row = SyntheticRow(simulate_camera_path(frame_count, 14, step_back=step_back), (640, 360), 22, 60, seed=11)
    write_video(tmp_path / "row.mp4", row.render_frames(), crf=20)
    video_count = drupe.count_video(litchi_detector, tmp_path / "row.mp4")
    assert len(video_count) == pytest.approx(row.ground_truth_count, rel=0.05)
    assert video_count.far_row_count > 10


def test_count_video_tracks_small_fast_fruit_on_a_plain_background(tmp_path, litchi_detector):
    rng, scene = np.random.default_rng(0), np.full((360, 1900, 3), (40, 80, 40), np.uint8)
    for x in range(300, 1700, 100):
        paint_fruit(scene, (x, rng.uniform(40, 320)), 12, FRUIT_STYLES["litchi"], rng)
    path = save_video(tmp_path / "plain.mp4", (scene[:, x : x + 640].copy() for x in range(0, 1260, 20)), crf=18)
    assert len(drupe.count_video(litchi_detector, path)) == 14


@pytest.mark.parametrize("frame_count", [1, 30])
def test_count_video_matches_the_image_for_a_static_camera(tmp_path, stub_runtime, frame_count):
    path = save_video(tmp_path / "static.mp4", [draw_canopy("litchi", 20, (320, 240), 24)[0]] * frame_count)
    assert len(drupe.count_video(drupe.load("litchi"), path)) == 20


def test_count_video_marks_the_tracks_between_keyframes_as_predicted(tmp_path, stub_runtime):
    path = save_video(tmp_path / "static.mp4", [draw_canopy("litchi", 5, (320, 240), 24)[0]] * 9)
    frame_tracks = []
    drupe.count_video(drupe.load("litchi"), path, on_frame=lambda _, tracks: frame_tracks.append(tracks))
    assert [isinstance(tracks, PredictedTracks) for tracks in frame_tracks] == [False] + [True] * 5 + [False] * 3
    assert {len(tracks.ids) for tracks in frame_tracks} == {5}


def test_count_video_uses_the_config(tmp_path, stub_runtime):
    image, _ = draw_canopy("litchi", 5, (320, 240), 24)
    path = save_video(tmp_path / "glimpse.mp4", [np.zeros_like(image)] * 4 + [image] * 2)
    detector = drupe.load("litchi")
    assert len(drupe.count_video(detector, path)) == 0
    assert len(drupe.count_video(detector, path, config=TrackerConfig(min_hits=2))) == 5


def test_video_count_has_a_table_a_plot_and_html(tmp_path, stub_runtime):
    image, ground_truth = draw_canopy("litchi", 12, (640, 200), 26)
    scene = np.pad(image, ((0, 0), (64, 64), (0, 0)))  # so that fruit at either end is in enough keyframes
    path = save_video(tmp_path / "pan.mp4", (scene[:, x : x + 320].copy() for x in range(0, 449, 16)))
    video_count = drupe.count_video(drupe.load("litchi"), path)
    table = video_count.to_pandas()
    assert list(table.columns) == ["id", "row", "class", "position", "seconds", "size_px", "confidence"]
    expected_positions = (np.sort(ground_truth.center_xy[:, 0]) + 64 - 160) / 320
    assert table["position"].tolist() == pytest.approx(expected_positions.tolist(), abs=0.02)
    assert sum(bar.get_height() for bar in video_count.plot().axes[0].patches) == 12
    assert "12 fruit in 29 frames" in video_count._repr_html_()


@pytest.mark.parametrize("seed", range(3))
def test_count_video_finds_no_far_row_in_a_sparse_flat_scene(tmp_path, stub_runtime, seed):
    write_video(tmp_path / "pan.mp4", render_pan(draw_canopy("litchi", 4, (480, 240), 26, seed)[0], 30))
    video_count = drupe.count_video(drupe.load("litchi"), tmp_path / "pan.mp4")
    assert (len(video_count), video_count.far_row_count) == (4, 0)


def test_count_video_counts_chapters_as_one_recording(tmp_path, stub_runtime):
    scene = np.pad(draw_canopy("litchi", 12, (640, 200), 26)[0], ((0, 0), (64, 64), (0, 0)))
    images = [scene[:, x : x + 320].copy() for x in range(0, 449, 16)]
    paths = [
        save_video(tmp_path / "GX010007.MP4", images[:14]),
        str(save_video(tmp_path / "GX020007.MP4", images[14:])),
    ]
    video_count = drupe.count_video(drupe.load("litchi"), paths)
    assert (len(video_count), video_count.frame_count) == (12, 29)


@requires_data
def test_count_video_of_a_shaky_pan_matches_the_real_image(tmp_path, litchi_detector):
    image = ImageFile.open(DATA_DIRECTORY / "litchi-canopy/img/fruitgrowthperiod18.jpg").decode()[0]
    write_video(tmp_path / "pan.mp4", render_pan(image, 60), crf=18)
    expected = len(litchi_detector.detect(image))
    assert len(drupe.count_video(litchi_detector, tmp_path / "pan.mp4")) == pytest.approx(expected, rel=0.05)

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageEnhance
from support import create_texture, save_text

from drupe.media.captures import Capture, group_captures
from drupe.media.video import write_video
from drupe.synthetic.canopy import draw_canopy

pillow_heif.register_heif_opener()

SHOT, OTHER_SHOT = (Image.fromarray(draw_canopy("litchi", 8, (320, 240), 28, seed)[0]) for seed in (0, 1))
BAND = Image.fromarray(np.asarray(OTHER_SHOT)[..., 0] * np.uint16(200))


def save_shot(path, image=SHOT, second=None):
    exif = Image.Exif()
    if second is not None:
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"2026:06:01 10:00:{second:02}"}
    path.parent.mkdir(exist_ok=True)
    image.save(path, **({} if second is None else {"exif": exif.tobytes()}))
    return path


def save_clip(path, duration_seconds=1, seed=0):
    write_video(path, ((seconds, create_texture(seed, (96, 64))) for seconds in range(duration_seconds + 1)))
    return path


@pytest.mark.parametrize(
    ("name", "duplicate_name", "duplicate_image"),
    [
        ("IMG_0001.JPG", "IMG_0001.HEIC", SHOT),
        ("tree.png", "TREE.jpg", SHOT.resize((160, 120))),
        ("tree.jpg", "tree - Copy (2).jpg", SHOT),
        ("tree.jpg", "tree (1).jpg", SHOT.rotate(90, expand=True)),
        ("tree.jpg", "tree-edited.jpg", ImageEnhance.Color(ImageEnhance.Brightness(SHOT).enhance(1.4)).enhance(1.5)),
        ("IMG_0001.JPG", "IMG_E0001.JPG", SHOT.rotate(4, Image.Resampling.BICUBIC).crop((40, 30, 280, 210))),
    ],
)
def test_group_captures_folds_versions_of_one_shot_by_their_pixels(tmp_path, name, duplicate_name, duplicate_image):
    path, duplicate_path = save_shot(tmp_path / name), save_shot(tmp_path / duplicate_name, duplicate_image)
    for paths in ([path, duplicate_path], [duplicate_path, path]):
        assert group_captures(paths) == [Capture(path, (), (duplicate_path,))]


def test_group_captures_folds_an_edit_by_its_capture_time(tmp_path):
    paths = save_shot(tmp_path / "IMG_0001.JPG", second=1), save_shot(tmp_path / "IMG_E0001.JPG", SHOT.reduce(30), 1)
    assert group_captures(paths) == [Capture(paths[0], (), paths[1:])]


@pytest.mark.parametrize(
    ("other_name", "other_image", "seconds"),
    [
        ("tree.png", OTHER_SHOT, (None, None)),
        ("tree-edited.jpg", OTHER_SHOT, (None, None)),
        ("tree.png", Image.fromarray(draw_canopy("litchi", 9, (320, 240), 28, 0)[0]), (None, None)),  # a fixed camera
        ("tree.webp", SHOT, (1, 2)),
        ("tree (1).jpg", OTHER_SHOT, (1, 1)),  # a burst
        ("tree_1.tif", BAND, (None, None)),
        ("other/tree.jpg", SHOT, (1, 1)),
    ],
)
def test_group_captures_keeps_distinct_photos(tmp_path, other_name, other_image, seconds):
    paths = [
        save_shot(tmp_path / "tree.jpg", SHOT, seconds[0]),
        save_shot(tmp_path / other_name, other_image, seconds[1]),
    ]
    assert group_captures(paths) == list(map(Capture, paths))


@pytest.mark.parametrize(
    ("name", "band_names", "second"),
    [
        ("DJI_0010.JPG", ["DJI_0011.TIF", "DJI_0015.TIF"], None),
        (
            "DJI_20260601100000_0001_D.JPG",
            ["DJI_20260601100001_0001_MS_G.TIF", "DJI_20260601100001_0001_MS_NIR.TIF"],
            None,
        ),
        ("IMG_260601_100000_0000_RGB.JPG", ["IMG_260601_100000_0000_GRE.TIF", "IMG_260601_100000_0000_REG.TIF"], None),
        ("IMG_0001.JPG", ["IMG_0001_1.tif", "IMG_0001_2.tif"], None),
        ("tree.jpg", ["tree_1.tif", "tree_2.tif"], 5),
    ],
)
def test_group_captures_folds_bands_into_the_color_photo(tmp_path, name, band_names, second):
    band_paths = tuple(save_shot(tmp_path / band_name, BAND, second) for band_name in band_names)
    path = save_shot(tmp_path / name, SHOT, second)
    assert group_captures([*band_paths, path]) == [Capture(path, (), band_paths)]


def test_group_captures_keeps_equal_indices_of_two_flights_apart(tmp_path):
    paths = [save_shot(tmp_path / f"DJI_20260601{hour}0000_0001_D.JPG") for hour in (10, 11)]
    assert len(group_captures(paths)) == 2


def test_group_captures_folds_clips_raw_files_and_sidecars(tmp_path):
    path, long_video_path = save_shot(tmp_path / "IMG_1.JPG"), save_clip(tmp_path / "IMG_1.mp4", 9)
    duplicate_paths = (
        save_clip(tmp_path / "img_1.mov"),
        *(save_text(tmp_path / f"IMG_1.{s}", "x") for s in ("DNG", "AAE")),
    )
    assert group_captures([*duplicate_paths, path, long_video_path]) == [
        Capture(path, (), duplicate_paths),
        Capture(long_video_path),
    ]


def test_group_captures_folds_a_transcoded_video_only(tmp_path):
    paths = [save_clip(tmp_path / f"row.{suffix}", seed=seed) for suffix, seed in [("mov", 0), ("mp4", 0), ("m4v", 1)]]
    assert group_captures(paths) == [Capture(paths[0], (), (paths[1],)), Capture(paths[2])]


def test_group_captures_never_folds_into_an_unreadable_file(tmp_path):
    paths = [save_text(tmp_path / "tree.jpg", "damaged"), save_shot(tmp_path / "tree.png"), tmp_path / "tree.tif"]
    assert group_captures(paths) == list(map(Capture, paths))


def test_group_captures_joins_consecutive_chapters(tmp_path):
    stems = ["GX020007", "GX010007", "GX030007", "GX050007", "GX010008", "GP010001", "GOPR0001"]
    captures = group_captures([*(tmp_path / f"{stem}.MP4" for stem in stems), tmp_path / "GL020007.LRV"])
    assert [[path.stem for path in (capture.path, *capture.continuation_paths)] for capture in captures] == [
        ["GX010007", "GX020007", "GX030007"],
        ["GX050007"],
        ["GX010008"],
        ["GOPR0001", "GP010001"],
    ]
    assert captures[0].duplicate_paths == (tmp_path / "GL020007.LRV",)

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import save_image

from drupe import Detections
from drupe.datasets.dataset import LabeledImage
from drupe.datasets.grouping import find_connected_components, link_augmented_copies, link_equal_keys, link_tiles
from drupe.media.image import ImageFile


@pytest.fixture
def create_images(tmp_path):
    image_file = ImageFile.open(save_image(tmp_path / "image.jpg"))
    return lambda *stems: [
        LabeledImage(replace(image_file, path=Path(f"{stem}.jpg")), Detections.from_arrays()) for stem in stems
    ]


@given(keys=st.lists(st.integers(0, 4), max_size=12))
def test_find_connected_components_orders_groups_by_first_index(keys):
    expected = [[index for index, other in enumerate(keys) if other == key] for key in dict.fromkeys(keys)]
    assert find_connected_components(len(keys), link_equal_keys(keys)) == expected


def test_find_connected_components_is_transitive():
    assert find_connected_components(5, [(4, 2), (0, 2), (0, 2), (3, 1)]) == [[0, 2, 4], [1, 3]]


def test_link_augmented_copies_recognizes_drupe_and_roboflow_names(create_images):
    images = create_images("a", "a.aug1", f"b.rf.{'0' * 32}", f"b.rf.{'f' * 32}", "c", "c")
    assert link_augmented_copies(images) == [(0, 1), (2, 3)]


def test_link_tiles_ignores_prefix_of_most_images(create_images):
    assert link_tiles(create_images("IMG_7_0", "IMG_7_1", "IMG_8_0", "IMG_8_1")) == [(0, 1), (2, 3)]
    assert link_tiles(create_images("2024_1", "2024_2", "2024_3", "other")) == []

import cv2
import pytest
from support import DATA_DIRECTORY, create_texture, requires_data, save_image

from drupe import Detections
from drupe.datasets.audit import audit_dataset
from drupe.datasets.dataset import SPLITS, Dataset, LabeledImage
from drupe.datasets.file_index import FileIndex
from drupe.datasets.near_duplicates import find_near_duplicates
from drupe.datasets.splitting import assign_splits
from drupe.media.image import ImageFile

SOURCE = create_texture(100, (680, 400))
ORIGINAL = SOURCE[:, :400]
NEAR_DUPLICATES = {
    "copy": ORIGINAL,
    "horizontal flip": ORIGINAL[:, ::-1],
    "vertical flip": ORIGINAL[::-1],
    "brightened": cv2.convertScaleAbs(ORIGINAL, alpha=1.25, beta=10),
    "downscaled": cv2.resize(ORIGINAL, (250, 250), interpolation=cv2.INTER_AREA),
    "overlapping tile": SOURCE[:, 279:679],
}


def save_labeled_image(path, image, split):
    image_file = ImageFile.open(save_image(path, image, quality=85))
    return LabeledImage(image_file, Detections.from_arrays([100, 100, 140, 140]), split)


@pytest.fixture(scope="module")
def unrelated_images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unrelated")
    return [
        save_labeled_image(directory / f"other{seed}.jpg", create_texture(seed, (400, 400)), SPLITS[seed % 2])
        for seed in range(4)
    ]


@pytest.mark.parametrize("kind", NEAR_DUPLICATES)
def test_near_duplicate_is_a_leak_until_splits_are_reassigned(tmp_path, unrelated_images, kind):
    original = save_labeled_image(tmp_path / "original.jpg", ORIGINAL, "train")
    near_duplicate = save_labeled_image(tmp_path / "near-duplicate.jpg", NEAR_DUPLICATES[kind], "val")
    dataset = Dataset(tmp_path, "YOLO", ["fruit"], [original, near_duplicate, *unrelated_images])
    assert audit_dataset(dataset).leaks == [(original, near_duplicate)]

    splits = [image.split for image in assign_splits(dataset, (1, 1, 1)).images]
    assert splits[0] == splits[1]
    assert set(splits) == set(SPLITS)


def test_audit_reports_copies_but_not_tiles_within_a_split(tmp_path):
    original = save_labeled_image(tmp_path / "original.jpg", ORIGINAL, "train")
    copy = save_labeled_image(tmp_path / "copy.jpg", ORIGINAL, None)
    tile = save_labeled_image(tmp_path / "tile.jpg", NEAR_DUPLICATES["overlapping tile"], "train")
    audit = audit_dataset(Dataset(tmp_path, "YOLO", ["fruit"], [original, copy, tile]))
    assert audit.duplicates == [(original, copy)]
    assert audit.passed


def test_find_near_duplicates_ignores_common_watermark(tmp_path):
    image_files = []
    for seed in range(3):
        image = cv2.putText(create_texture(seed, (400, 400)), "2024.06.01 stock", (10, 350), 0, 1.4, (255, 255, 255), 4)
        image_files.append(ImageFile.open(save_image(tmp_path / f"{seed}.jpg", image)))
    assert find_near_duplicates(image_files) == []


@requires_data
def test_find_near_duplicates_pairs_real_tiles_only_within_their_source():
    file_index = FileIndex(DATA_DIRECTORY / "apple")
    image_files = [ImageFile.open(path) for path in file_index.image_paths if file_index.infer_split(path) == "val"]
    source_stems = [image_file.path.stem.rsplit("_", 1)[0] for image_file in image_files]
    pairs = find_near_duplicates(image_files)
    assert len(pairs) > len(image_files) / 2
    assert all(source_stems[pair.first_index] == source_stems[pair.second_index] for pair in pairs)
